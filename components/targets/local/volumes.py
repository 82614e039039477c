"""The volumes of `local`, which are plain folders."""

import filecmp
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from ...node import stamps, system
from ...node.provision.files import CHUNK, in_threads, put, write_all
from ...volumes import sources, sync
from ...volumes.sources import File, Files
from ...volumes.sync import ByName, Transport

FORMAT = 2
_MOST_LINES = 10
# Of a ledger. For a shorter one, a process takes longer to start than the work takes.
_WORTH_A_PROCESS = 500_000


@dataclass
class Folder(Transport):
    root: Path

    def __post_init__(self) -> None:
        self.path = self.root / "volumes" / self.volume
        self._ledger_file = self.root / "copied" / f"{self.volume}.json"
        self._due_file = self._ledger_file.with_suffix(".due")

    @cached_property
    def _ledger(self) -> ByName:
        return stamps.entries_in(str(self._ledger_file))

    def compare(self, places: Mapping[str, Path]) -> tuple[Files, sync.Difference]:
        """All the sources, and how the volume differs. The work folder may lie within a source."""
        ours = (self.root.resolve(), self.root.parent.resolve())
        with self._touched() as touched:
            files = sources.joined(sources.listed(self.volume, places, skipped=ours, broken_links=True))
            scanned, ledger = time.monotonic(), self._ledger
            news = {
                name: file
                for name, file in files.items()
                if not (entry := ledger.get(name)) or tuple(entry[:3]) != file[1:4]
            }
        sources.check_readable(self.volume, news.values())
        sources.outwait_tick(news.values(), scanned)
        for name in news.keys() & ledger.keys():
            if len(entry := ledger[name]) == 4 and entry[:2] == news[name].mark[:2]:  # Format 1 has one time less.
                ledger[name] = news[name].mark + entry[2:]
        return files, sync.compare(self, news | {name: files[name] for name in touched if name in files})

    @contextmanager
    def _touched(self) -> Iterator[list[str]]:
        """The list is filled when the block ends. Another process looks at the copies meanwhile."""
        found: list[str] = []
        if self._ledger_file.exists() and self._ledger_file.stat().st_size > _WORTH_A_PROCESS:
            command = [sys.executable, "-IS", stamps.__file__, str(self.path), str(self._ledger_file)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
                yield found
                printed = process.communicate()[0]
            if not process.returncode:
                found += json.loads(printed)
                return
        else:
            yield found
        found += stamps.touched(str(self.path), self._ledger)

    def hand_over(self, files: Files, difference: sync.Difference) -> None:
        """Leave what is to be copied for the provider, which then need not scan the sources again."""
        if difference.copies:
            due = {name: files[name] for name in (*difference.copies, *difference.entries)}
            self._due_file.parent.mkdir(parents=True, exist_ok=True)
            self._due_file.write_text(json.dumps({"format": FORMAT, "files": due, "entries": difference.entries}))
        else:
            system.delete(self._due_file)
            # Or else files that were only touched would be read at every `up`.
            if difference.entries.keys() - difference.left:
                self.write({}, difference.entries)

    def copy_due(self) -> None:
        """The volume is looked at again, since a job may have written to it in the meantime."""
        due = json.loads(self._due_file.read_text())
        self._ledger = due["entries"]
        sync.apply(sync.compare(self, {name: File(*values) for name, values in due["files"].items()}))
        self._due_file.unlink()

    def describe(self, name: str) -> str:
        return str(self.path / name)

    def look(self, names: list[str]) -> tuple[ByName, ByName]:
        return self._ledger, {name: stamp for name, stamp in stamps.stamps_of(str(self.path), names) if stamp}

    def read(self, files: Files) -> ByName:
        return {name: file.mark for name, file in files.items() if filecmp.cmp(file.path, self.path / name, False)}

    def write(self, files: Files, entries: ByName) -> None:
        self._ledger_file.parent.mkdir(parents=True, exist_ok=True)
        if files:
            self._ledger_file.with_suffix(".version").write_text(str(time.time_ns()))
        entries, top = dict(entries), str(self.path)

        def copy(name: str, file: File) -> None:
            entries[name] = file.mark + put(f"{top}/{name}", 0o600, partial(_copy, file))

        try:
            in_threads((file.size, partial(copy, name, file)) for name, file in files.items())
        finally:
            self._note(entries)

    def _note(self, entries: ByName) -> None:
        with open(self._ledger_file, "a+b") as ledger:
            ledger.write(b"\n" + json.dumps({"format": FORMAT, "files": entries}).encode())
            ledger.seek(0)
            lines = ledger.read().count(b"\n")
        if lines > _MOST_LINES:
            whole = {"format": FORMAT, "files": stamps.entries_in(str(self._ledger_file))}
            system.write_text(self._ledger_file, json.dumps(whole))


def _copy(file: File, to: int) -> None:
    source = os.open(file.path, os.O_RDONLY)
    try:
        # Where the kernel cannot do it, the loop below goes on from there, and meets any real error again.
        with suppress(OSError):
            while file.size > CHUNK and sys.platform == "linux" and os.sendfile(to, source, None, 1 << 30):
                pass
        while chunk := os.read(source, min(file.size + 4096, CHUNK)):
            write_all(to, chunk)
    finally:
        os.close(source)
    os.fchmod(to, file.mode & 0o7777)


def versions(root: Path) -> dict[str, str]:
    return {file.stem: file.read_text() for file in (root / "copied").glob("*.version")}
