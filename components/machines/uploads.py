"""The way to a volume through our program on one of its hosts."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ..node.protocol import Json
from ..node.provision.files import CHUNK
from ..node.system import fingerprint
from ..volumes import sync
from ..volumes.sources import Files
from ..volumes.sync import ByName
from . import parts
from .errors import HostError
from .reach import Remote


@dataclass
class Upload(sync.Transport):
    """One entry of `files`. Each has a ledger of its own."""

    host: Remote
    mount: str
    place: str
    files: Files = field(default_factory=dict)
    _found: Json = field(default_factory=dict, init=False)
    _suspects: Files | None = field(default=None, init=False)
    _dropped: list[str] = field(default_factory=list, init=False)
    """What the ledger has, and the source no longer."""
    _marks: ByName = field(default_factory=dict, init=False)
    """Of the copies that the last look found as the ledger has them."""

    @cached_property
    def part(self) -> parts.Part:
        digest = fingerprint({name: file.digest for name, file in self.files.items()})
        request = {"root": self.mount, "name": self.place, "digest": digest}
        return parts.Part(f"files.{self.volume}.{fingerprint(self.place)[:8]}", "files", request)

    @property
    def is_due(self) -> bool:
        return not parts.verdict(self.host, self.part).token

    def survey(self) -> None:
        """Have the host check its copies against its ledger. That does not need `files`."""
        self._found, self._suspects = self._call("files.survey"), None

    def compare(self) -> sync.Difference:
        """Looks only at the files that differed from the ledger at the survey, here or on the volume."""
        if not self._found:
            self.survey()
        if self._suspects is None:
            self._suspects = {name: self.files[name] for name in self._found["touched"] if name in self.files}
            if self._found["digest"] != self.part.request["digest"]:
                copied = self._call("files.copied")
                self._suspects |= {name: file for name, file in self.files.items() if copied.get(name) != file.digest}
                self._dropped = list(copied.keys() - self.files.keys())
        return sync.compare(self, self._suspects)

    def describe(self, name: str) -> str:
        return f"{self.mount}/{name} on {self.host.name}"

    def look(self, names: list[str]) -> tuple[ByName, ByName]:
        found = self._call("files.look", names=names)
        ledger, stamps = found["ledger"], found["stamps"]
        self._marks = {name: entry[:1] for name, entry in ledger.items() if entry[1:] == stamps[name]}
        return ledger, stamps

    def read(self, files: Files) -> ByName:
        unknown = [name for name in files if name not in self._marks]
        return self._marks | (self._call("files.read", names=unknown) if unknown else {})

    def write(self, files: Files, entries: ByName) -> None:
        listing = [[name, file.digest, file.size, file.executable] for name, file in files.items()]
        data = chunks((file.path, file.size) for file in files.values())
        self._call("files.receive", data, files=listing, entries=entries, forget=self._dropped)

    def _call(self, verb: str, data: Iterable[bytes] = (), **fields: Any) -> Json:
        with self.host.apart() as call:
            return call(verb, data, root=self.mount, name=self.place, **fields)


def chunks(sizes: Iterable[tuple[str | Path, int]]) -> Iterator[bytes]:
    """The files' bytes, with those of small files joined."""
    pieces, room = [], CHUNK
    for path, left in sizes:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while left:
                if not (piece := os.read(descriptor, min(left, room))):
                    raise HostError(f"{path} shrank while it was being sent.", "Try again.")
                pieces.append(piece)
                left, room = left - len(piece), room - len(piece)
                if not room:
                    yield b"".join(pieces)
                    pieces, room = [], CHUNK
        finally:
            os.close(descriptor)
    yield b"".join(pieces)
