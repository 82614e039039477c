"""What a target does about runs with no Pulumi and no lock. tests/contract holds every back end to this."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

from ..node.protocol import Event, Json
from ..runs.run import Run
from ..runs.status import RunStatus
from ..spec.problems import Problem
from ..spec.settings import Settings
from .disks import Place

Resources = Sequence[Mapping[str, Any]]
"""The resources that `pulumi stack export` lists, with secrets still encrypted."""


@dataclass(frozen=True)
class Stack:
    project: str
    name: str
    folder: Path
    """Holds Pulumi.yaml. Relative paths in the settings start here."""
    settings: Settings
    former: str | None = None
    """Its `home`, where that may not be its name."""

    @property
    def home(self) -> str:
        """PROJECT/STACK in all that it has on the target. No renaming changes it."""
        return self.former or f"{self.project}/{self.name}"

    def path(self, written: str) -> Path:
        return self.folder / os.path.expanduser(written)


@dataclass(frozen=True)
class Listing:
    """What one look at a target has shown."""

    executions: Sequence[RunStatus]
    """Each job's from old to new."""
    files: Mapping[str, str] = field(default_factory=dict)
    """By volume, a version that changes whenever an `up` copies files there."""
    warnings: Sequence[Problem] = ()
    """What concerns no run, such as an idle host that does not answer."""

    @property
    def latest(self) -> dict[str, RunStatus]:
        return {each.job: each for each in self.executions}


@dataclass(frozen=True)
class LogBatch:
    texts: Mapping[int, str] = field(default_factory=dict)
    """New output, by node rank."""
    cursor: Any = None
    """Given back to read on from here."""
    more: bool = False

    @classmethod
    def of_launchers(cls, logs: Json, offsets: Mapping[str, int]) -> "LogBatch":
        """`logs` is what launchers have answered when they were given `offsets`."""
        return cls(
            texts={int(rank): log["text"] for rank, log in logs.items() if log["text"]},
            cursor={**offsets, **{rank: log["offset"] for rank, log in logs.items()}},
            more=any(log["more"] for log in logs.values()),
        )


class Backend(ABC):
    """Its methods may be called in any order, and from several threads. Only `exec`, `stop`, `forget` and a
    disk's `remove` change anything. Use `places` and `code` within `with backend:`, which ends what they have started.
    """

    poll_seconds: ClassVar[float] = 1.0

    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self._started = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """The next `places` starts afresh."""
        self._started.close()

    @abstractmethod
    def render(self, runs: Mapping[str, Run]) -> str:
        """What an `up` would send to an empty target, in the target's own form. It reaches no target."""

    @abstractmethod
    def list(self, job: str | None = None) -> Listing:
        """The latest execution of every job that has a record, open or closed; or all executions of one job.

        Each status is made by `runs.events.fold`.
        """

    def histories(self, jobs: Sequence[str]) -> Mapping[str, Listing]:
        """As `list` for each."""
        with ThreadPoolExecutor(8) as threads:
            return dict(zip(jobs, threads.map(self.list, jobs), strict=True))

    def events(self, status: RunStatus) -> Sequence[Event]:
        """Those of that execution by now, from old to new."""
        found = (each for each in self.list(status.job).executions if each.execution == status.execution)
        return sorted((event for event in next(found, status).events if event.at), key=lambda event: event.at or 0)

    @abstractmethod
    def logs(self, status: RunStatus, cursor: Any = None, tail: int | None = None) -> LogBatch:
        """`tail` is the number of last lines of each node to begin with, when there is no cursor."""

    def whole_logs(self, status: RunStatus, cursor: Any = None) -> LogBatch:
        """As `logs`, but from their very first line, where that takes a slower way. Use it as `places`."""
        return self.logs(status, cursor)

    @abstractmethod
    def exec(self, status: RunStatus, rank: int, command: Sequence[str]) -> int:
        """Run the command, or else a shell, in the working folder of a running node. Return its exit code."""

    @abstractmethod
    def inspect(self, status: RunStatus) -> str:
        """Where the ranks of a running execution stand. Empty if the launcher of node 0 does not answer."""

    @abstractmethod
    def stop(self, status: RunStatus) -> RunStatus:
        """Send SIGTERM, and return when the run has ended. Its record stays open. A queued run's gets `cause`."""

    @abstractmethod
    def places(self, status: RunStatus) -> Sequence[Place]:
        """Where the execution keeps its files, in the order of the nodes. A folder that they share is there once."""

    def code(self, status: RunStatus) -> bytes:
        """The archive that it was given. Empty if there is none, as for an execution of an earlier release."""
        archives = (b"".join(each.disk.stream(each.path)) for each in self.places(status) if each.kind == "code")
        return next(filter(None, archives), b"")

    def completed(self, status: RunStatus) -> RunStatus:
        """Of a run that has ended, with the last events of its nodes, where `list` would be too slow to get them."""
        return status

    def forget(self, statuses: Sequence[RunStatus]) -> None:  # noqa: B027
        """Drop what is still known of closed executions once all their places have been removed."""

    def pause(self, waited: float) -> float:
        """Seconds until the next look. Each takes a little from the ranks, and after a while nobody minds a second."""
        return max(self.poll_seconds, min(1, waited / 30))

    def rest(self, seconds: float) -> None:
        """Between two looks. A target that tells of its changes may cut it short."""
        time.sleep(seconds)
