"""The way to a claim through a helper pod, and the version of the files that it is to have."""

import hashlib
import json
import os
import tarfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO

from ...node.stamps import FOLDER, NO_FILE
from ...spec.kubernetes import Volume
from ...volumes import sources
from ...volumes.sources import Files
from ...volumes.sync import ByName, Transport
from .helper import ROOT, Helper
from .scripts import script
from .site import Site

FORMAT = 2
# Every `up` looks at every file, so large ones are told apart by size and time alone.
HASHED_BYTES = 4 << 20


def scan(site: Site, name: str, volume: Volume) -> dict[str, Files]:
    if name not in site.scans:
        site.scans[name] = sources.scan(name, sources.places(volume, site.root), HASHED_BYTES)
    return site.scans[name]


def fingerprint(site: Site, volume_name: str, volume: Volume) -> str:
    if volume_name not in site.fingerprints:
        digest = hashlib.sha256()
        for files in scan(site, volume_name, volume).values():
            for name, file in files.items():
                digest.update(os.fsencode(f"{name}\0{file.size}\0{file.digest or file.time}\0"))
        site.fingerprints[volume_name] = digest.hexdigest()[:16]
    return site.fingerprints[volume_name]


@dataclass
class Claim(Transport):
    """Times are in seconds here, and a copy keeps that of its source."""

    helper: Helper
    owner: str
    _ledger: ByName = field(default_factory=dict, init=False)

    @property
    def _ledger_name(self) -> str:
        return f"trainup/copied-{self.owner}.json"

    def look(self, names: list[str]) -> tuple[ByName, ByName]:
        stored = json.loads(self.helper.run(*script("read"), f"{ROOT}/{self._ledger_name}") or '{"files": {}}')["files"]
        self._ledger = self._from_format_1(stored) if isinstance(stored, list) else stored
        return self._ledger, self._stamps(names)

    def _from_format_1(self, names: list[str]) -> ByName:
        """It has only names. A newer copy may be a later upload or a change on the volume, so it is not replaced."""
        stamps = self._stamps([*names, self._ledger_name])
        _, written = stamps.pop(self._ledger_name)
        return {name: ["", *(stamp if 0 <= stamp[1] <= written else NO_FILE)] for name, stamp in stamps.items()}

    def _stamps(self, names: list[str]) -> ByName:
        kinds = dict(zip(names, self._each(names, *script("kinds")), strict=True))
        plain = [name for name, kind in kinds.items() if kind == "file"]
        lines = zip(plain, self._each(plain, "stat", "-L", "-c", "%s %Y"), strict=True)
        others = {name: FOLDER if kind == "folder" else NO_FILE for name, kind in kinds.items() if kind != "none"}
        return others | {name: [int(word) for word in line.split()] for name, line in lines}

    def read(self, files: Files) -> ByName:
        return {name: [line[:64]] for name, line in zip(files, self._each(files, *script("digests")), strict=True)}

    def _each(self, names: Iterable[str], *command: str) -> list[str]:
        """The line that the command prints for each name."""
        listed = b"".join(os.fsencode(f"{ROOT}/{name}\0") for name in names)
        return self.helper.feed(lambda to: to.write(listed), "xargs", "-0", "-r", *command).decode().splitlines()

    def write(self, files: Files, entries: ByName) -> None:
        ledger = self._ledger | entries

        def pack(stream: IO[bytes]) -> None:
            with tarfile.open(fileobj=stream, mode="w|", bufsize=1 << 20) as archive:
                for name, file in files.items():
                    entry = tarfile.TarInfo(name)
                    # The job's image decides which user reads them.
                    entry.mode = 0o755 if file.executable else 0o644
                    entry.size, entry.mtime = file.size, file.time // 10**9
                    with open(file.path, "rb") as content:
                        archive.addfile(entry, content)
                    ledger[name] = [*file.mark, entry.size, entry.mtime]

        if files:
            self.helper.feed(pack, *script("unpack"), ROOT, f"{ROOT}/trainup/arriving-{self.owner}")
        self.helper.write(f"{ROOT}/{self._ledger_name}", json.dumps({"format": FORMAT, "files": ledger}).encode())
