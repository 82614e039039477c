"""The Python that a job's processes run under: the user's own, or a virtualenv kept for reuse."""

from __future__ import annotations

import os
import re
import shutil
import sys
import urllib.parse
from pathlib import Path

from . import system
from .system import HostError, Json

_TORCH = re.compile(r"^\s*torch\s*($|[\[<>=!~@;#])", re.MULTILINE | re.IGNORECASE)
_FINDS_TORCH = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('torch'))"
_LONGEST_INSTALL = 3 * 3600


def with_torch(requirements: str | None) -> str:
    """Every job needs torch, and torch complains without numpy."""
    if requirements is None:
        return "torch\nnumpy\n"
    return requirements if _TORCH.search(requirements) else f"{requirements}\ntorch\n"


def named(python: str, needs_torch: bool) -> str:
    found = system.which(os.path.expanduser(python))
    if not found or (needs_torch and not system.attempt([found, "-c", _FINDS_TORCH]).ok):
        raise HostError(
            f"{python} has no torch." if found else f"There is no Python at {python}.",
            "Install torch for it, or leave the python setting out to have a virtualenv made.",
        )
    return found


def virtualenv(cache: Path, requirements: str | None, indexes: Json) -> str:
    """Jobs with the same requirements share one, and none is ever changed once it is made."""
    text = with_torch(requirements)
    sources = [_without_login(url) for url in (indexes["main"] or "", *indexes["extra"])]
    # Hosts may share a home, where no lock keeps them apart.
    interpreter = [os.path.realpath(sys.executable), sys.version_info[:2], os.uname().nodename]
    folder = cache / system.fingerprint([text, sources, interpreter])[:16]
    python, done = folder / "env/bin/python", folder / "requirements.txt"
    system.make_folders(folder, 0o700)
    with system.locked(folder):
        if not (done.exists() and python.exists()):
            shutil.rmtree(folder / "env", ignore_errors=True)
            system.run([sys.executable, "-m", "venv", str(folder / "env")], timeout=600)
            system.write_text(folder / "wanted.txt", text)
            _install(python, folder / "wanted.txt", indexes)
            os.replace(folder / "wanted.txt", done)
    return str(python)


def _without_login(url: str) -> str:
    return re.sub("//[^/]*@", "//", url)


def _install(python: Path, requirements: Path, indexes: Json) -> None:
    # By the environment, since an index's address may hold a password.
    env = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_INPUT": "1"}
    # /tmp is often a small memory disk, and torch's wheels are gigabytes.
    env["TMPDIR"] = str(requirements.parent)
    if indexes["main"]:
        env["PIP_INDEX_URL"] = indexes["main"]
    if indexes["extra"]:
        env["PIP_EXTRA_INDEX_URL"] = " ".join(indexes["extra"])
    urls = map(urllib.parse.urlsplit, filter(None, [indexes["main"], *indexes["extra"]]))
    plain = [str(url.hostname) for url in urls if url.scheme == "http"]
    if plain:
        env["PIP_TRUSTED_HOST"] = " ".join(plain)
    system.run(
        [str(python), "-m", "pip", "install", "--no-cache-dir", "-q", "-r", str(requirements)],
        env=env,
        timeout=_LONGEST_INSTALL,
        remedy="Check the job's requirements. If PyPI is out of reach, set packages.pipIndex.",
    )
