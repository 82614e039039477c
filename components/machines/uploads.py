"""The way to a volume through our program on one of its hosts."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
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
    files: Files

    @cached_property
    def part(self) -> parts.Part:
        digest = fingerprint({name: file.digest for name, file in self.files.items()})
        request = {"root": self.mount, "name": self.place, "digest": digest}
        return parts.Part(f"files.{self.volume}.{fingerprint(self.place)[:8]}", "files", request)

    @property
    def is_due(self) -> bool:
        return not parts.verdict(self.host, self.part).token

    def compare(self) -> sync.Difference:
        """If the host has found the upload done, only the copies that were touched since need a look."""
        names = self.files if self.is_due else self._call("files.look")["touched"]
        return sync.compare(self, {name: self.files[name] for name in names}) if names else sync.Difference(self)

    def describe(self, name: str) -> str:
        return f"{self.mount}/{name} on {self.host.name}"

    def look(self, names: list[str]) -> tuple[ByName, ByName]:
        found = self._call("files.look", names=names)
        return found["ledger"], found["stamps"]

    def read(self, files: Files) -> ByName:
        return self._call("files.look", read=list(files))

    def write(self, files: Files, entries: ByName) -> None:
        listing = [[name, file.digest, file.size, file.executable] for name, file in files.items()]
        data = chunks((file.path, file.size) for file in files.values())
        self._call("files.receive", data, files=listing, entries=entries)

    def _call(self, verb: str, data: Iterable[bytes] = (), **fields: Any) -> Json:
        with self.host.apart() as call:
            return call(verb, data, root=self.mount, name=self.place, **fields)


def chunks(sizes: Iterable[tuple[Path, int]]) -> Iterator[bytes]:
    for path, left in sizes:
        with open(path, "rb") as stream:
            while left:
                if not (chunk := stream.read(min(left, CHUNK))):
                    raise HostError(f"{path} shrank while it was being sent.", "Try again.")
                left -= len(chunk)
                yield chunk
