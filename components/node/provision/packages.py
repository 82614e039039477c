"""Installs with apt. Mirrors apply to our own calls only; the host's sources stay as they are."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import time
import urllib.parse
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator, Sequence

from .. import system
from ..protocol import Json
from ..system import HostError, Result
from . import files

_ENVIRONMENT = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1"}
_REMEDY = "If the host cannot reach its package sources, name a mirror under packages.apt."
_BUNDLED_REMEDY = "They came from the bundle. If the host's own packages are newer than those, make a new bundle."
_LOCKED_FOR = 600
BUNDLED = "supplies"
COMPANIONS = {"docker.io": ("docker-cli", "apparmor")}
"""What may be installed along with a package, where the distribution has it."""


def require_supported(what: str) -> None:
    release = system.os_release()
    family = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()
    if not {"debian", "ubuntu"} & set(family) or not system.which("apt-get"):
        name = release.get("PRETTY_NAME", "this system")
        raise HostError(
            f"{what} is missing, and trainup installs only on Debian and Ubuntu, not on {name}.",
            "Install it with the host's own package manager, and try again.",
        )


def source_lines(mirrors: Sequence[str], release: dict[str, str]) -> list[str]:
    """A sources.list line stands as it is. A bare address is a mirror of the host's release."""
    lines = []
    for written in mirrors:
        # apt decodes a login twice: as a word of its list, and as a URL.
        mirror = re.sub(r"://[^/\s]*@", lambda login: login[0].replace("%", "%25"), written)
        if mirror.startswith("deb "):
            lines.append(mirror)
            continue
        ubuntu = release.get("UBUNTU_CODENAME")
        name = ubuntu or release.get("VERSION_CODENAME", "stable")
        suites = ["", "-updates", "-security"] if ubuntu else ["", "-updates"]
        components = "main universe" if ubuntu else "main"
        lines += [f"deb {mirror} {name}{suite} {components}" for suite in suites]
    return lines


@contextmanager
def _apt(mirrors: Sequence[str], extra_sources: Sequence[str]) -> Iterator[list[str]]:
    """Give the options under which apt sees those sources."""
    options = ["-q", "-y", "-o", f"DPkg::Lock::Timeout={_LOCKED_FOR}", "-o", "Dpkg::Options::=--force-confold"]
    if not mirrors and not extra_sources:
        yield options
        return
    with tempfile.TemporaryDirectory(prefix="trainup-apt-") as scratch:
        os.chmod(scratch, 0o755)
        lines = [*source_lines(mirrors, system.os_release()), *extra_sources]
        if not mirrors:
            lines.append(system.read_text("/etc/apt/sources.list") or "")
        system.write_text(Path(scratch, "sources.list"), "\n".join(lines) + "\n", 0o600)
        system.make_folders(Path(scratch, "lists/partial"))
        places = [f"Dir::Etc::SourceList={scratch}/sources.list", f"Dir::State::Lists={scratch}/lists"]
        places += ["Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache="]
        if mirrors:
            places.append("Dir::Etc::SourceParts=-")
        yield options + [word for place in places for word in ("-o", place)]


def bundled_folder(stack_folder: str, name: str) -> Path:
    """Where a bundle's files for one part, or one virtualenv, wait to be installed."""
    return Path(stack_folder, BUNDLED, name)


def receive(message: Json) -> None:
    """A bundle's files follow on standard input. They lie on the host only until they are installed."""
    folder = bundled_folder(message["folder"], message["name"])
    shutil.rmtree(folder, ignore_errors=True)
    try:
        system.make_folders(folder, 0o700)
        needed, free = sum(size for _, _, size in message["files"]), shutil.disk_usage(folder).free
        if needed > free:
            problem = f"The bundle's files take {needed >> 20} MiB, and {folder} has {free >> 20} MiB free."
            raise HostError(problem, "Make room, or set workDir to another disk.")
        for name, digest, size in message["files"]:
            files.store_input(folder / name, digest, size, 0o644)
    except BaseException:
        remove_bundled(folder)
        raise


def remove_bundled(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    system.remove_empty([folder.parent])


@contextmanager
def within_roots_reach(folder: Path) -> Iterator[str]:
    """A copy on the host's own disk, since a home folder on NFS is closed to root."""
    with tempfile.TemporaryDirectory(prefix="trainup-apt-", dir="/var/tmp") as scratch:
        yield shutil.copytree(folder, f"{scratch}/{BUNDLED}")


def are_bundled(request: Json) -> bool:
    return "bundled" in request


def _bundled_source(folder: Path) -> str:
    """The bundle's list names all its packages, and only some were sent. Their checksums were verified on arrival."""
    paragraphs = (system.read_text(folder / "Packages") or "").strip().split("\n\n")
    here = [each for each in paragraphs if (folder / re.findall("(?m)^Filename: (.*)", each)[0]).exists()]
    system.write_text(folder / "Packages", "\n\n".join(here) + "\n")
    return f"deb [trusted=yes] file:{urllib.parse.quote(str(folder))} ./"


def _in_turn(argv: Sequence[str], timeout: float) -> Result:
    """apt waits for dpkg's lock, but not for those of its lists and downloads, which its daily timer holds."""
    deadline = time.monotonic() + _LOCKED_FOR
    while True:
        result = system.attempt(argv, env=_ENVIRONMENT, timeout=timeout)
        if result.ok or "E: Could not get lock" not in result.errors:
            return result
        if time.monotonic() > deadline:
            raise HostError(f"apt is busy:\n{result.errors.strip()}", "Let that program finish, and try again.")
        time.sleep(1)


def install(
    request: Json,
    names: Sequence[str],
    if_offered: Sequence[str] = (),
    extra_sources: Sequence[str] = (),
) -> None:
    require_supported(" and ".join(names))
    bundled = are_bundled(request)
    mirrors = [_bundled_source(Path(request["bundled"]))] if bundled else request["secrets"].get("apt")
    with _apt(mirrors or request["apt"], extra_sources) as options:
        if bundled:
            # apt's own user may not enter the login's home.
            options += ["-o", "APT::Sandbox::User=root"]
        # One dead source fails the update, though the others may hold all that we need.
        update = _in_turn(["apt-get", *options, "update"], timeout=600)
        install = ["apt-get", *options, "--no-install-recommends", "--no-remove", "install"]
        offered = [name for name in if_offered if system.attempt([*install, "-s", name]).ok]
        result = _in_turn([*install, *names, *offered], timeout=3000)
    if not result.ok:
        complaints = "\n".join(update.errors.splitlines()[:6])
        details = f"{complaints}\n{result.last_words}".strip()
        raise HostError(f"apt could not install {' '.join(names)}:\n{details}", _BUNDLED_REMEDY if bundled else _REMEDY)
