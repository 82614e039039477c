"""Keeps a volume's `files` copied into its folder. Nothing there is ever deleted."""

import filecmp
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...runs import volume_files
from ...spec.problems import FROM_PROJECT

MAX_FILES = 2_000_000
FORMAT = 1


class CopyError(Exception):
    def __init__(self, message: str, remedy: str) -> None:
        super().__init__(f"{message} {remedy}")
        self.message, self.remedy = message, remedy


@dataclass(frozen=True)
class Copy:
    name: str
    source: Path
    replaces: bool


class VolumeFolder:
    """The ledger lists the files that we copied, with sizes and times, so that no `up` has to read them again."""

    def __init__(self, root: Path, name: str, files: Mapping[str, Path]) -> None:
        self.path = root / "volumes" / name
        self._ledger_file = root / "copied" / f"{name}.json"
        self._files = files
        self.changed_in_place: list[str] = []
        """Copies that a job or a person has written to since. They are data now, and `pending` leaves them."""
        self._ledger: dict[str, list[int]] = {}
        with suppress(FileNotFoundError, ValueError, KeyError):
            self._ledger = json.loads(self._ledger_file.read_text())["files"]

    def pending(self) -> list[Copy]:
        """Changes nothing. Raises CopyError where a copy would replace a file that is not ours."""
        copies, sources = [], dict[str, Path]()
        try:
            for name, source in self._wanted():
                if len(sources) >= MAX_FILES:
                    raise CopyError(f"it has more than {MAX_FILES:,} files.", volume_files.TOO_MANY)
                if sources.setdefault(name, source) != source:
                    raise CopyError(f"{sources[name]} and {source} would both be {name}.", "Give one another place.")
                if copy := self._needed(name, source):
                    copies.append(copy)
        except NotADirectoryError as error:
            raise CopyError(f"a file stands where {error.filename} needs a folder.", "Move it away.") from None
        except OSError as error:
            message = f"{error.filename} cannot be read: {error.strerror}."
            raise CopyError(message, FROM_PROJECT) from None
        return copies

    def fill(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._ledger_file.parent.mkdir(exist_ok=True)
        try:
            if copies := self.pending():
                self._ledger_file.with_suffix(".version").write_text(str(time.time_ns()))
            for copy in copies:
                destination = self.path / copy.name
                destination.parent.mkdir(parents=True, exist_ok=True)
                stamp = _stamp(copy.source)
                with tempfile.TemporaryDirectory(dir=self._ledger_file.parent) as scratch:
                    shutil.move(shutil.copy(copy.source, Path(scratch, "part")), destination)
                self._ledger[copy.name] = stamp + _stamp(destination)
        finally:
            draft = self._ledger_file.with_suffix(".part")
            draft.write_text(json.dumps({"format": FORMAT, "files": self._ledger}))
            draft.replace(self._ledger_file)

    def _needed(self, name: str, source: Path) -> Copy | None:
        destination = self.path / name
        try:
            stamps = _stamp(source) + _stamp(destination)
        except FileNotFoundError:
            return Copy(name, source, replaces=False)
        if self._ledger.get(name) == stamps or filecmp.cmp(source, destination, shallow=False):
            self._ledger[name] = stamps
            return None
        if name not in self._ledger or destination.is_dir():
            raise CopyError(f"{destination} is there already, and trainup did not copy it.", "Move it away first.")
        if self._ledger[name][2:] == stamps[2:]:
            return Copy(name, source, replaces=True)
        if self._ledger[name][:2] != stamps[:2]:
            message = f"{destination} has changed on the volume, and so has {source}."
            raise CopyError(message, "Move the one on the volume away, or undo the other change.")
        self.changed_in_place.append(name)
        return None

    def _wanted(self) -> Iterator[tuple[str, Path]]:
        ours = tuple(folder.resolve() for folder in self.path.parents[1:3])
        for place, top in sorted(self._files.items()):
            for name, source in volume_files.named(place, top, ours, broken_links=True):
                if not os.access(source, os.R_OK):
                    raise PermissionError(0, "Permission denied", str(source))
                yield name, source


def versions(root: Path) -> dict[str, str]:
    return {file.stem: file.read_text() for file in (root / "copied").glob("*.version")}


def _stamp(path: Path) -> list[int]:
    about = path.stat()
    return [about.st_size, about.st_mtime_ns]
