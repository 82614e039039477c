"""The files of a stack's queue on one machine. An entry has the run's secrets, so only its user may read it."""

from __future__ import annotations

import fcntl
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Mapping, Sequence

from .. import store, system
from ..errors import LaunchError
from ..protocol import GIVES_WAY, Event, Json, LaunchRequest, RunRecord, from_json, to_json
from ..store import Execution

TELL = "tell"
"""The errand of writing on the board how an execution has ended."""
_COMES_BACK_WITHIN = 10
_LEAVES_WITHIN = 5


@dataclass(frozen=True)
class Peer:
    """Another waiter that has a part in a run's start."""

    name: str
    address: str
    ports: Sequence[int]
    token: str = field(repr=False)
    errand: str = ""


@dataclass(frozen=True)
class Entry:
    request: LaunchRequest = field(metadata={"shape": LaunchRequest})
    command: Sequence[str] = ()  # starts it, and reads `message` with the request in it
    message: Mapping[str, object] = field(default_factory=dict, repr=False)
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    demand: Json | None = None  # of GPUs
    peers: Sequence[Peer] = field(default=(), metadata={"shape": Peer})
    address: str = ""  # at which they reach this machine
    errand: str = ""  # it is no node of the run, but work that this machine has to do before those start
    undo: Sequence[str] = ()  # the command that takes that work back
    mounts: Mapping[str, str] = field(default_factory=dict)
    board: str = ""  # a folder that all hosts share, in which they tell each other how runs have ended

    @property
    def execution(self) -> Execution:
        return store.execution_in(self.request.root, self.request.job, self.request.execution)

    def key(self, errand: str) -> str:
        return f"{self.request.job}@{self.request.execution}" + f"+{errand}" * bool(errand)

    @property
    def file(self) -> Path:
        return store.entries_folder(self.request.root) / f"{self.key(self.errand)}.json"


def folder(root: str | Path) -> Path:
    return store.entries_folder(root).parent


def keys(root: str | Path) -> set[str]:
    with suppress(FileNotFoundError):
        return {name[:-5] for name in os.listdir(store.entries_folder(root)) if name.endswith(".json")}
    return set()


def add(entry: Entry) -> None:
    system.make_folders(entry.file.parent, 0o700)
    system.store(entry.file, to_json(entry))


def load(root: str, key: str) -> Entry | None:
    stored = system.load(store.entries_folder(root) / f"{key}.json")
    # The folder may have been moved.
    return from_json(Entry, {**stored, "request": {**stored["request"], "root": root}}) if stored else None


def end(execution: Execution, cause: str) -> None:
    """Take a run out of the queue. With any other cause than GIVES_WAY, it has failed."""
    for rank in execution.read_record()[0].ranks:
        execution.add(
            Event("stopped" if cause in ("", GIVES_WAY) else "failed", rank, time.time(), text=cause, agreed=True)
        )
    system.delete(execution.queued)
    if not execution.is_alive() and not execution.saved.exists():
        shutil.rmtree(execution.scratch, ignore_errors=True)


def waiter_lock(root: str | Path) -> Path:
    return folder(root) / "waiter.lock"


def has_waiter(root: str | Path) -> bool:
    try:
        with waiter_lock(root).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def await_waiter(root: str | Path) -> None:
    """It goes when nothing waits."""
    system.wait_until(lambda: keys(root) or not has_waiter(root), _LEAVES_WITHIN, 0.02)


def lives(root: str | Path) -> list[Execution]:
    """A folder for each waiter that has had a unit. It is laid out as a run's, so that the unit can be like a run's."""
    return [Execution(each) for each in folder(root).glob("waiter-*")]


def status_file(root: str | Path) -> Path:
    """What each entry waits for. One file for all, since the end of one run may change every text."""
    return folder(root) / "status.json"


@lru_cache(maxsize=1)
def _texts(file: Path, _version: object) -> Json:
    with suppress(LaunchError):
        return dict(store.read(file).get("entries", {}))
    return {}


def events_of(execution: Execution, record: RunRecord) -> list[Event]:
    """Of one that is queued."""
    root, rank, text, is_blocked, seen_at = execution.root, record.ranks[0], "", False, record.created_at
    with suppress(OSError):
        about = status_file(root).stat()
        text, is_blocked = _texts(status_file(root), (about.st_ino, about.st_mtime_ns)).get(
            execution.queued.stem, (text, is_blocked)
        )
        seen_at = max(seen_at, about.st_mtime)
    if time.time() - seen_at > _COMES_BACK_WITHIN and not has_waiter(root):
        if any(each.saved.exists() for each in lives(root)):
            text, is_blocked = f"waits for systemd on {record.host} to start the queue again", False
        else:
            text = f"the queue on {record.host} was killed, or the machine restarted.\n  `pulumi up` starts it again."
            is_blocked = True
    return [Event("queued", rank, record.created_at), Event("blocked" if is_blocked else "progress", rank, text=text)]
