"""The volumes of `local`, which are plain folders."""

import filecmp
import json
import shutil
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...node import system
from ...node.provision.files import stamps_of
from ...volumes import sources
from ...volumes.sources import Files
from ...volumes.sync import ByName, Transport

FORMAT = 1


@dataclass
class Folder(Transport):
    root: Path

    def __post_init__(self) -> None:
        self.path = self.root / "volumes" / self.volume
        self._ledger_file = self.root / "copied" / f"{self.volume}.json"
        self._ledger: ByName = {}

    def scan(self, places: Mapping[str, Path]) -> Files:
        """No source is read: sizes and times tell enough. The work folder may lie within one."""
        ours = (self.root.resolve(), self.root.parent.resolve())
        return sources.joined(sources.scan(self.volume, places, -1, skipped=ours, broken_links=True))

    def describe(self, name: str) -> str:
        return str(self.path / name)

    def look(self, names: list[str]) -> tuple[ByName, ByName]:
        with suppress(FileNotFoundError, ValueError, KeyError):
            self._ledger = json.loads(self._ledger_file.read_text())["files"]
        return self._ledger, stamps_of(str(self.path), names)

    def read(self, files: Files) -> ByName:
        return {name: file.mark for name, file in files.items() if filecmp.cmp(file.path, self.path / name, False)}

    def write(self, files: Files, entries: ByName) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._ledger_file.parent.mkdir(exist_ok=True)
        if files:
            self._ledger_file.with_suffix(".version").write_text(str(time.time_ns()))
        ledger = self._ledger | entries
        try:
            for name, file in files.items():
                (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(dir=self._ledger_file.parent) as scratch:
                    shutil.move(shutil.copy(file.path, Path(scratch, "part")), self.path / name)
                ledger[name] = file.mark + stamps_of(str(self.path), [name])[name]
        finally:
            system.write_text(self._ledger_file, json.dumps({"format": FORMAT, "files": ledger}))


def versions(root: Path) -> dict[str, str]:
    return {file.stem: file.read_text() for file in (root / "copied").glob("*.version")}
