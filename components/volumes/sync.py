"""Compares our files with a volume's, and copies what is missing or out of date.

Nothing there is ever deleted, and a file that was changed there is never overwritten or moved. A ledger beside the
copies tells who changed what: for each, the source's mark and then the copy's stamp, which is its size and time.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..node.errors import listing
from ..node.stamps import FOLDER
from ..runs.status import RunStatus
from ..spec.problems import Problem, refuse_any
from .sources import Files

ByName = dict[str, list[Any]]


@dataclass
class Transport(ABC):
    """The way to one volume. It decides nothing."""

    volume: str

    def describe(self, name: str) -> str:
        return name

    @abstractmethod
    def look(self, names: list[str]) -> tuple[ByName, ByName]:
        """The ledger, and the stamp of each name that exists."""

    @abstractmethod
    def read(self, files: Files) -> ByName:
        """The marks that the volume's copies of these would have as sources."""

    @abstractmethod
    def write(self, files: Files, entries: ByName) -> None:
        """Copy each file whole or not at all, and put it in the ledger, along with `entries`. Other entries stay."""


@dataclass
class Difference:
    transport: Transport
    copies: Files = field(default_factory=dict)
    replaced: list[str] = field(default_factory=list)
    """Those of the copies that take the place of an earlier one."""
    entries: ByName = field(default_factory=dict)
    """The ledger's, for the files that are there."""
    left: list[str] = field(default_factory=list)
    """Those that were changed on the volume alone."""
    conflicts: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def obstacles(self, users: Iterable[RunStatus]) -> list[Problem]:
        """`users` are the running jobs that use the volume."""
        first = [self.transport.describe(name) for name in self.replaced[:1]]
        return self.conflicts + [harm(status, f"replace {file}") for status in users for file in first]


def harm(status: RunStatus, change: str) -> Problem:
    message = f"it is {status.state}, and this `up` would {change}."
    return Problem(f"jobs.{status.job}", message, f"Wait for it to end, or run `trainup stop {status.job}`.")


def compare(transport: Transport, files: Files) -> Difference:
    """Changes nothing, and reads only those copies of which the ledger cannot tell."""
    if not files:
        return Difference(transport)
    inner = {name.rpartition("/")[0] for name in files} - {""}
    folders = sorted({name.rsplit("/", up)[0] for name in inner for up in range(name.count("/") + 1)})
    ledger, stamps = transport.look([*files, *folders])
    doubtful = {
        name: file
        for name, file in files.items()
        if (stamp := stamps.get(name)) and ledger.get(name) != file.mark + stamp
        if stamp[0] in (file.size, *ledger.get(name, [])[-2:-1])
    }
    marks = transport.read(doubtful) if doubtful else {}
    found, edited_twice = Difference(transport), []
    foreign = [name for name in folders if stamps.get(name, FOLDER) != FOLDER]
    for name, file in files.items():
        entry, stamp = ledger.get(name), stamps.get(name)
        if stamp is None:
            found.copies[name] = file
        elif entry == file.mark + stamp or marks.get(name) == file.mark:
            found.entries[name] = file.mark + stamp
        elif entry is None:
            foreign.append(name)
        elif entry[-2:] == stamp or entry[:-2] == marks.get(name):
            found.copies[name], found.entries[name] = file, entry
            found.replaced.append(name)
        elif entry[:-2][:2] == file.mark[:2]:  # A source whose mode or links have changed is still the same.
            found.entries[name] = entry
            found.left.append(name)
        else:
            edited_twice.append(name)

    def problem(names: list[str], message: str, remedy: str) -> list[Problem]:
        listed = listing(map(transport.describe, names), 5)
        return [Problem(f"volumes.{transport.volume}.files", message.format(listed), remedy)] if names else []

    found.conflicts += problem(
        foreign,
        "the upload would overwrite {}, which this stack did not put there.",
        "Move that away, or choose another place under files.",
    )
    found.conflicts += problem(
        edited_twice,
        "changed both on the volume and here: {}.",
        "Move the volume's copy away to get yours, or copy it over yours to keep it.",
    )
    found.warnings += problem(found.left, "left as changed on the volume: {}.", "Delete one to have it copied again.")
    return found


def apply(*differences: Difference) -> list[Problem]:
    """Returns the warnings. Raises Refusal, before anything is copied, if any has a conflict."""
    refuse_any(problem for each in differences for problem in each.conflicts)
    for each in differences:
        each.transport.write(each.copies, each.entries)
    return [warning for each in differences for warning in each.warnings]
