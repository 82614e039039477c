"""Reads and stops the runs on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...node.launch import verbs
from ...node.launch.errors import LaunchError
from ...runs.status import RunStatus
from ...spec.problems import refusal
from ..base import LogBatch, Observer, Stack


def root_of(stack: Stack) -> Path:
    return Path(os.path.abspath(stack.path(stack.settings.target.work_dir) / stack.project / stack.name))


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
