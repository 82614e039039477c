"""The files that executions have left on a target, behind one interface for all that reads or deletes them."""

import base64
import posixpath
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from ..node.protocol import Json
from ..node.store import Execution

MAX_FILES = 1_000_000
PIECE = 8 << 20
Piece = tuple[str, int, int]
"""A path, an offset and a length."""


class File(NamedTuple):
    name: str
    mode: int
    size: int
    changed_at: int
    """In nanoseconds."""

    @property
    def stamp(self) -> list[int]:
        return [self.size, self.changed_at]

    @property
    def is_plain(self) -> bool:
        return stat.S_ISREG(self.mode)


class Disk(ABC):
    """Paths are absolute. What cannot be done is raised as a Refusal."""

    @abstractmethod
    def walk(self, folder: str) -> list[File] | None:
        """All below it but folders, up to one more than MAX_FILES; None if it is not there. No link is followed."""

    @abstractmethod
    def stamps(self, paths: Sequence[str]) -> dict[str, list[int]]:
        """Of those that exist."""

    @abstractmethod
    def read(self, pieces: Sequence[Piece]) -> list[bytes]:
        """A file that is missing is empty."""

    @abstractmethod
    def digests(self, paths: Sequence[str]) -> dict[str, str]: ...

    @abstractmethod
    def targets(self, links: Sequence[str]) -> dict[str, str]: ...

    @abstractmethod
    def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        """Of those that exist, with all that is below them."""

    @abstractmethod
    def remove(self, paths: Sequence[str]) -> None: ...

    def stream(self, path: str, offset: int = 0) -> Iterator[bytes]:
        while True:
            [piece] = self.read([(path, offset, PIECE)])
            yield piece
            if len(piece) < PIECE:
                return
            offset += PIECE


@dataclass(frozen=True)
class Place:
    """One of an execution's folders, or the archive of its code."""

    kind: Literal["output", "cwd", "code", "logs", "record"]
    disk: Disk
    path: str
    node: int = 0
    """The lowest of the nodes that have it."""


def folders(disk: Disk, output: str | None, cwd: str | None, node: int = 0) -> list[Place]:
    return [
        each for each in (Place("output", disk, output or "", node), Place("cwd", disk, cwd or "", node)) if each.path
    ]


def beside_the_logs(disk: Disk, logs: str | None, node: int = 0) -> list[Place]:
    """On a machine whose launcher keeps a folder for each execution."""
    home = posixpath.dirname(logs or "")
    code = Place("code", disk, str(Execution(Path(home)).code), node)
    return [code, Place("logs", disk, logs, node), Place("record", disk, home, node)] if logs else []


@dataclass(frozen=True)
class MachineDisk(Disk):
    """Of a machine that runs node/provision/disk.py."""

    call: Callable[[str, Json], Json]

    def walk(self, folder: str) -> list[File] | None:
        found = self.call("walk", {"path": folder, "most": MAX_FILES + 1})["files"]
        return found and [File(*each) for each in found]

    def stamps(self, paths: Sequence[str]) -> dict[str, list[int]]:
        return self.call("stamps", {"paths": paths})

    def read(self, pieces: Sequence[Piece]) -> list[bytes]:
        return [base64.b64decode(each) for each in self.call("read", {"pieces": pieces})["pieces"]]

    def digests(self, paths: Sequence[str]) -> dict[str, str]:
        return self.call("digests", {"paths": paths})

    def targets(self, links: Sequence[str]) -> dict[str, str]:
        return self.call("targets", {"paths": links})

    def sizes(self, paths: Sequence[str]) -> dict[str, int]:
        return self.call("sizes", {"paths": paths})

    def remove(self, paths: Sequence[str]) -> None:
        self.call("remove", {"paths": paths})
