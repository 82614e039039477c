"""Reads and stops the runs on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ... import store
from ...node.errors import LaunchError
from ...node.launch import verbs
from ...runs.status import RunStatus
from ...spec.problems import refusal
from ..base import LogBatch, Observer, Stack
from . import copying


def written_root(stack: Stack) -> Path:
    return Path(os.path.abspath(stack.path(stack.settings.target.work_dir) / stack.home))


def root_of(stack: Stack) -> Path:
    return store.place_of(stack.folder, written_root(stack))


def real_root(stored: str) -> Path:
    """Of a root as the state has it. A deletion runs with no settings, somewhere in the project."""
    root, here = Path(os.path.abspath(stored)), Path.cwd()
    project = next((each for each in (here, *here.parents) if any(each.glob("Pulumi.y*ml"))), here)
    return store.place_of(project, root)


@contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except LaunchError as error:
        raise refusal(path, error.message, error.remedy) from None
    except OSError as error:
        remedy = "Check the permissions and the free space of target.workDir."
        raise refusal(path, f"{error.filename or 'a file'}: {error.strerror}.", remedy) from None


class LocalObserver(Observer):
    poll_seconds = 0.1

    def __init__(self, root: Path) -> None:
        self.root = root

    def statuses(self) -> dict[str, RunStatus]:
        with explained("target"):
            reports = verbs.status({"root": str(self.root)})["jobs"]
        return {job: RunStatus.from_report(report) for job, report in reports.items()}

    def files(self) -> dict[str, str]:
        return copying.versions(self.root)

    def logs(self, status: RunStatus, cursor: Any = None, tail: int | None = None) -> LogBatch:
        with explained(f"jobs.{status.job}"):
            logs = verbs.logs({**self._about(status), "offsets": cursor, "tail": tail})["logs"]
        return LogBatch(
            texts={int(node): log["text"] for node, log in logs.items()},
            cursor={node: log["offset"] for node, log in logs.items()},
            more=any(log["more"] for log in logs.values()),
        )

    def stop(self, status: RunStatus) -> RunStatus:
        with explained(f"jobs.{status.job}"):
            return RunStatus.from_report(verbs.stop({**self._about(status), "wait": True}))

    def _about(self, status: RunStatus) -> dict[str, Any]:
        return {"root": str(self.root), "job": status.job, "execution": status.execution}
