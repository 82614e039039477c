"""The hosts' packages with all their dependencies, fetched by an apt that knows nothing of this machine's own."""

import http.client
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..node.provision import nvidia
from ..node.provision.packages import COMPANIONS, source_lines
from ..programs import output_of
from ..spec.problems import refusal
from . import progress
from .contents import Contents
from .platforms import HostSystem

_KEYRINGS = ("/usr/share/keyrings/debian-archive-keyring.gpg", "/usr/share/keyrings/ubuntu-archive-keyring.gpg")
_REMEDY = (
    "Check the network and packages.apt; --upstream passes over the stack's mirrors. "
    "If a key is missing, install debian-archive-keyring or ubuntu-keyring."
)
_NEVER_ON_A_HOST = re.compile(r".*-(dbg|dbgsym|doc|testsuite)")


@dataclass(frozen=True)
class Record:
    """One package's paragraph in an index."""

    text: str

    def __getitem__(self, key: str) -> str:
        found = re.search(rf"^{key}: (.*)$", self.text, re.MULTILINE)
        return found[1] if found else ""

    @property
    def source(self) -> str:
        return (self["Source"] or self["Package"]).split()[0]

    @property
    def exact(self) -> set[str]:
        """The packages that it needs at one very version."""
        return set(re.findall(r"([^\s,|:]+)(?::\w+)? \(= ", f"{self['Depends']}, {self['Pre-Depends']}"))


def add(
    contents: Contents, system: HostSystem, names: Sequence[str], mirrors: Sequence[str], nvidia_repository: str
) -> dict[str, list[str]]:
    """Return, for each name, the files of the bundle that a host needs to install it."""
    apt = _Apt(Path(tempfile.mkdtemp(dir=contents.scratch)), system)
    lines = source_lines(mirrors, _release(system)) if mirrors else official_sources(system)
    if nvidia.TOOLKIT in names:
        lines += apt.nvidia_source(nvidia_repository)
    records = apt.update(lines)
    if nvidia.TOOLKIT in names and nvidia.TOOLKIT not in records:
        message = f"{nvidia_repository} does not answer, and no other source has {nvidia.TOOLKIT}."
        raise refusal("target.packages.nvidia", message, "Name a mirror; or give --no-nvidia, if no host lacks it.")
    needed = {}
    for name in names:
        wanted = [name, *(each for each in COMPANIONS.get(name, ()) if each in records)]
        closure = apt.closure(wanted)
        needed[name] = sorted(closure | upgraded_along(wanted, closure, records))
    every = sorted({each for group in needed.values() for each in group})
    total = sum(int(records[each]["Size"]) for each in every)
    with progress.filling(f"Fetching {len(every)} packages for {system}", apt.folder / "debs", total):
        apt.run("apt-get", "download", *every, cwd=apt.folder / "debs")
    top, paths, paragraphs = f"packages/{system}", {}, []
    for each in every:
        [deb] = (apt.folder / "debs").glob(f"{each}_*.deb")
        paths[each] = f"{top}/{deb.name.replace('%', '_')}"
        moved = deb.rename(contents.place(paths[each]))
        paragraphs.append(re.sub("(?m)^Filename: .*$", f"Filename: ./{moved.name}", records[each].text))
    contents.place(f"{top}/Packages").write_text("\n\n".join(paragraphs) + "\n")
    shutil.rmtree(apt.folder)
    return {name: [f"{top}/Packages", *(paths[each] for each in group)] for name, group in needed.items()}


def upgraded_along(wanted: Iterable[str], closure: Iterable[str], records: Mapping[str, Record]) -> set[str]:
    """What a host may have, and must then upgrade too: python3-venv needs the newest Python, and so python3-dev."""
    # python3-venv leads to its python3.X-venv by no exact version.
    forced = [*wanted, *(name for name in closure if name.endswith("-venv"))]
    for name in forced:
        forced += [each for each in records[name].exact if each in records and each not in forced]
    sources, tied = {records[name].source for name in forced}, set(forced)
    siblings = {
        name: record.exact
        for name, record in records.items()
        if "(= " in record.text and record.source in sources and not _NEVER_ON_A_HOST.fullmatch(name)
    }
    while more := {name for name, exact in siblings.items() if exact & tied} - tied:
        tied |= more | {each for name in more for each in siblings[name] if each in records}
    return tied


def _release(system: HostSystem) -> dict[str, str]:
    return {"UBUNTU_CODENAME" if system.distribution.startswith("ubuntu") else "VERSION_CODENAME": system.codename}


def official_sources(system: HostSystem) -> list[str]:
    if system.distribution.startswith("debian"):
        security = f"deb http://deb.debian.org/debian-security {system.codename}-security main"
        return source_lines(["http://deb.debian.org/debian", security], _release(system))
    archive = "archive.ubuntu.com/ubuntu" if system.architecture == "amd64" else "ports.ubuntu.com/ubuntu-ports"
    return source_lines([f"http://{archive}"], _release(system))


class _Apt:
    def __init__(self, folder: Path, system: HostSystem) -> None:
        if not shutil.which("apt-get"):
            remedy = "Make the bundle on Debian or Ubuntu, or in a container of one."
            raise refusal("--distribution", "fetching the hosts' packages takes apt, which is not here.", remedy)
        self.folder, self._system = folder, system
        for name in ("lists/partial", "cache/archives/partial", "keys", "none"):
            (folder / name).mkdir(parents=True)
        (folder / "status").touch()
        for key in filter(Path.is_file, [*map(Path, _KEYRINGS), *Path("/etc/apt/trusted.gpg.d").glob("*")]):
            shutil.copyfile(key, folder / "keys" / key.name)
        # This machine's settings stay, for its proxy, but not the commands that they would run.
        cleared = ("APT::Update", "APT::Architectures", "APT::Default-Release", "Acquire::IndexTargets::deb::DEP-11")
        (folder / "apt.conf").write_text("".join(f"#clear {name};\n" for name in cleared))
        settings = {
            "Dir::Etc::SourceList": folder / "sources.list",
            "Dir::Etc::SourceParts": folder / "none",
            "Dir::Etc::Preferences": folder / "none/preferences",
            "Dir::Etc::PreferencesParts": folder / "none",
            "Dir::Etc::TrustedParts": folder / "keys",
            "Dir::State": folder,
            "Dir::State::Lists": folder / "lists",
            "Dir::State::status": folder / "status",
            "Dir::Cache": folder / "cache",
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "APT::Architecture": system.architecture,
            "APT::Architectures::": system.architecture,
            "APT::Get::Always-Include-Phased-Updates": "true",
            "APT::Sandbox::User": "root",
            "APT::Update::Error-Mode": "any",
            "Acquire::Languages": "none",
            "Acquire::GzipIndexes": "false",
        }
        self._options = ["-c", str(folder / "apt.conf"), *(f"-o{name}={value}" for name, value in settings.items())]

    def run(self, program: str, *words: str, cwd: Path | None = None) -> str:
        failure, env = f"apt cannot fetch the packages for {self._system}", {**os.environ, "LC_ALL": "C.UTF-8"}
        return output_of([program, *self._options, "-q", *words], failure, _REMEDY, cwd=cwd, env=env)

    def nvidia_source(self, repository: str) -> list[str]:
        """None if it does not answer: a site's own mirror may have the toolkit."""
        try:
            key = nvidia.signing_key(repository)
        except (OSError, http.client.HTTPException):
            return []
        (self.folder / "keys/nvidia.asc").write_bytes(key)
        return [f"deb {repository.rstrip('/')}/stable/deb/$(ARCH) /"]

    def update(self, lines: Sequence[str]) -> dict[str, Record]:
        """The newest version of every package."""
        (self.folder / "sources.list").touch(0o600)
        (self.folder / "sources.list").write_text("\n".join(lines) + "\n")
        with progress.filling(f"Reading the package lists of {self._system}", self.folder / "lists"):
            self.run("apt-get", "update")
        records = (Record(text.strip("\n")) for text in self.run("apt-cache", "dumpavail").split("\n\n"))
        return {record["Package"]: record for record in records if record.text}

    def closure(self, names: Sequence[str]) -> set[str]:
        """All that a system with nothing on it would install."""
        plan = self.run("apt-get", "--simulate", "--no-install-recommends", "install", *names)
        return set(re.findall(r"^Inst ([^\s:]+)", plan, re.MULTILINE))
