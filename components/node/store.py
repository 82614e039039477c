"""The files that an execution keeps on one machine: its record, and each node's events. Only this module knows them."""

from __future__ import annotations

import fcntl
import json
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Sequence

from . import system
from .errors import DamagedError, LaunchError
from .protocol import ENDED, Earlier, Event, EventKind, Json, LaunchRequest, RunRecord, from_json, to_json

# A running container reads all records with the trainup that started it, and ends if one has a later format.
FORMAT = 1


def read(path: Path, *needed: str) -> Json:
    """Empty if there is no such file. Its copy, if it has one, stands in for a file that is damaged or gone."""
    is_damaged = False
    for file in (path, path.with_suffix(".copy")):
        try:
            stored: Json = json.loads(file.read_bytes())
            if stored["format"] > FORMAT:
                raise LaunchError(f"{file} was written by a newer trainup.", "Upgrade trainup.")
            if all(key in stored for key in needed):
                return stored
            is_damaged = True
        except FileNotFoundError:
            pass
        except (OSError, ValueError, KeyError, TypeError):
            is_damaged = True
    if is_damaged:
        raise DamagedError(f"{path} is damaged.")
    return {}


def write(path: Path, content: Json, draft: Path | None = None, *, with_copy: bool = False) -> None:
    """Readers, and a machine that lost power, find the old content or the new.

    A `draft` is written over in place, which takes no further room on the disk. A copy is for what is final.
    """
    draft, mode = (draft, "r+") if draft else (path.with_suffix(".new"), "w")
    with draft.open(mode) as file:
        size = file.write(json.dumps({**content, "format": FORMAT}))
        file.flush()
        if os.fstat(file.fileno()).st_size > size:
            file.truncate(size)
        os.fsync(file.fileno())
    draft.replace(path)
    if with_copy:
        with suppress(OSError):
            write(path.with_suffix(".copy"), content)


def events_in(stored: Json, rank: int) -> list[Event]:
    """From a node's file of events, or from the file of its state that executions had before there were events."""
    try:
        if "events" in stored:
            return [from_json(Event, each) for each in stored["events"]]
        texts = {"silence": "silence", "log-gap": "logGap"}
        values = {"checked": "warnings", "metrics": "metrics", "stall": "stalledSince", "awaiting": "awaited"}
        began = {"kind": "started", "at": stored.get("startedAt"), "value": stored.get("worldSize")}
        state = {"kind": stored["state"], "at": stored.get("endedAt"), "text": stored.get("cause")}
        events = [
            *([began] if began["at"] else []),
            *({"kind": kind, "text": stored[key]} for kind, key in texts.items() if stored.get(key)),
            *({"kind": kind, "value": stored[key]} for kind, key in values.items() if stored.get(key)),
            {**state, "agreed": stored.get("isAgreed")},
        ]
        return [from_json(Event, {**each, "rank": rank, "attempt": stored.get("attempt")}) for each in events]
    except (AttributeError, KeyError, TypeError):
        raise DamagedError(f"The events of node {rank} are damaged.") from None


def numbers_in(folder: Path) -> list[int]:
    with suppress(FileNotFoundError, NotADirectoryError):
        return sorted(int(name) for name in os.listdir(folder) if name.isascii() and name.isdigit() and name[0] != "0")
    return []


def job_folder(root: str, job: str) -> Path:
    if job in ("", ".", "..") or "/" in job or "\0" in job:
        raise LaunchError(f"{job!r} cannot name a job.", "Use letters, digits and hyphens.")
    return Path(os.path.abspath(root), "runs", job)


def entries_folder(root: str | Path) -> Path:
    """It has a file for all that waits in the stack's queue on this machine."""
    return Path(root, "queue", "entries")


class _File:
    """Of an execution, wherever its folder is now."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, execution: Execution, _: object) -> Path:
        return execution.folder / self._name


class Execution:
    record = _File("record.json")
    request = _File("request.json")
    closed = _File("closed")
    stop = _File("stop")
    lock = _File("alive.lock")
    logs = _File("logs")
    nodes = _File("nodes")
    scratch = _File("scratch")
    archive = _File("scratch/code.tar.gz")
    code = _File("code.tar.gz")  # the same, for good
    file_notes = _File("scratch/file-notes")
    saved = _File("scratch/saved.json")  # all that a launcher needs after a reboot, the secrets too
    leave = _File("scratch/leave")  # asks the launcher to go, and to come back later
    stacks = _File("scratch/stacks")

    def __init__(self, folder: Path) -> None:
        self._folder, self._is_followed = folder, False

    @property
    def folder(self) -> Path:
        if self._is_followed:
            with suppress(OSError):
                self._folder = Path.cwd()
        return self._folder

    @property
    def root(self) -> Path:
        return self.folder.parent.parent.parent

    @property
    def queued(self) -> Path:
        """Its entry in the queue, which is there until it has a launcher or is stopped."""
        return entries_folder(self.root) / f"{self.folder.parent.name}@{self.folder.name}.json"

    def has_had_a_launcher(self) -> bool:
        return self.exists() and not self.queued.exists()

    def keep_code(self) -> None:
        if self.archive.exists() and not self.code.exists():
            with suppress(OSError):
                system.link_or_copy(self.archive, self.code)

    def follow(self) -> None:
        """From now on this process finds the folder even if it is moved."""
        os.chdir(self._folder)
        self._is_followed = True

    def exists(self) -> bool:
        """A folder with no sign of a launcher is a start that was cut short."""
        return self.record.exists() or self.record.with_suffix(".copy").exists() or any(self.nodes.glob("*.json"))

    def write_request(self, request: LaunchRequest) -> None:
        """As it was sent, but for its secrets."""
        write(self.request, to_json(replace(request.with_secrets({}), token="")))

    def save(self, request: LaunchRequest, **more: object) -> None:
        system.store(self.saved, {**more, "request": to_json(request)}, mode=0o600)

    def read_saved(self) -> tuple[LaunchRequest, Json] | None:
        saved = system.load(self.saved)
        return (from_json(LaunchRequest, saved.pop("request")), saved) if saved else None

    def ask_to_stop(self, cause: str = "") -> None:
        """With a cause, the run has failed. Without one, this needs no room on the disk."""
        if cause and not self.stop.exists():
            system.write_text(self.stop, cause)
        self.stop.touch()

    def wanted_end(self) -> Json | None:
        """Whoever asks one node to stop asks all that can be reached."""
        if (cause := system.read_text(self.stop)) is None:
            return None
        return {"state": "failed" if cause else "stopped", "cause": cause, "isAgreed": True}

    def write_record(self, record: RunRecord) -> None:
        # Format 1 always has these keys. A container that is still running from an earlier release reads them.
        write(self.record, {"release": None, "worldSize": None, "output": None, **to_json(record)}, with_copy=True)

    def read_record(self) -> tuple[RunRecord, Path | None]:
        """With its paths as they are now; and the original work folder, if this is a copy. Raises DamagedError."""
        stored = read(self.record, "job", "runId", "execution", "ranks", "output", "tag", "stopGrace")
        if not stored:
            raise DamagedError(f"{self.record} is gone.")
        root, output = self.root, Path(stored["output"])
        if "cwd" in stored:
            then = Path(stored["root"])
            is_copy = then != root and self.lock.exists() and self.lock.stat().st_ino != stored["inode"]
        else:
            # Its job worked in the snapshot, and only its output tells where the work folder was.
            then = output.parents[2] if output.match(f"{root.name}/outputs/*/*") else root
            original = then / self.folder.relative_to(root)
            stored["cwd"], is_copy = str(original / "code"), original.exists() and not original.samefile(self.folder)
        for key in ("output", "cwd"):
            with suppress(ValueError):
                stored[key] = str(root / Path(stored[key]).relative_to(then))
        return from_json(RunRecord, {**stored, "logs": str(self.logs)}), then if is_copy else None

    def read_events(self, rank: int) -> list[Event]:
        """Raises DamagedError."""
        stored = read(self.nodes / f"events-{rank}.json", "events") or read(self.nodes / f"{rank}.json", "state")
        return events_in(stored, rank) if stored else []

    def write_events(self, rank: int, events: Sequence[Event], draft: Path | None = None) -> None:
        """With a `draft` they are final."""
        write(self.nodes / f"events-{rank}.json", {"events": to_json(events)}, draft, with_copy=draft is not None)

    def ending(self, rank: int) -> Event | None:
        """How the node has ended, if its events say so."""
        with suppress(DamagedError):
            return next((each for each in self.read_events(rank) if each.kind in ENDED), None)
        return None

    def latest(self, rank: int, kind: EventKind) -> Event:
        """An empty one if there is none."""
        with suppress(DamagedError):
            return next((each for each in reversed(self.read_events(rank)) if each.kind == kind), Event(kind))
        return Event(kind)

    def add(self, event: Event) -> None:
        """For a node that has no launcher to say so. It takes the place of the last one of its kind."""
        earlier: list[Event] = []
        with suppress(DamagedError):
            earlier = [each for each in self.read_events(event.rank) if each.kind != event.kind]
        self.write_events(event.rank, [*earlier, event])

    def log(self, rank: int) -> Path:
        return self.logs / f"node-{rank}.log"

    def keep_alive(self) -> BinaryIO:
        """The execution is alive until every copy of the returned file is closed."""
        lock = self.lock.open("wb")
        fcntl.flock(lock, fcntl.LOCK_EX)
        return lock

    def is_alive(self) -> bool:
        """The kernel drops the lock with the last of the launcher's processes, however they end."""
        try:
            with self.lock.open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False


def execution_in(root: str, job: str, number: int | None) -> Execution:
    return Execution(job_folder(root, job) / str(number))


def record_of(root: str, earlier: Earlier) -> RunRecord | None:
    """If this machine has one of its nodes."""
    with suppress(DamagedError):
        record = execution_in(root, earlier.job, earlier.execution).read_record()[0]
        return record if record.notes.launch_id == earlier.launch_id else None
    return None


def latest(job: Path) -> Execution | None:
    found = (Execution(job / str(number)) for number in reversed(numbers_in(job)))
    return next((execution for execution in found if execution.exists()), None)


def executions(job: Path) -> list[Execution]:
    """Oldest first."""
    found = [Execution(job / str(number)) for number in numbers_in(job)]
    return [execution for execution in found if execution.exists()]
