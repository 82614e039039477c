"""The runs on this machine."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ... import store
from ...node.errors import LaunchError
from ...node.launch import verbs
from ...node.protocol import Json, LaunchRequest, Notes, to_json
from ...runs.events import fold
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import refusal
from ..backend import Backend, Listing, LogBatch, Stack
from ..disks import MachineDisk, Place, beside_the_logs, folders
from .volumes import versions


def written_root(stack: Stack) -> Path:
    return Path(os.path.abspath(stack.path(stack.settings.target.work_dir) / stack.home))


def root_of(stack: Stack) -> Path:
    return store.place_of(stack.folder, written_root(stack))


@contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except LaunchError as error:
        raise refusal(path, error.message, error.remedy) from None
    except OSError as error:
        remedy = "Check the permissions and the free space of target.workDir."
        raise refusal(path, f"{error.filename or 'a file'}: {error.strerror}.", remedy) from None


def python_of(stack: Stack) -> str | None:
    """None if the one that the settings name is not there."""
    written = stack.settings.target.python
    if written is None:
        return sys.executable
    # Not resolved: a virtualenv's python is a link, and only works through it.
    found = shutil.which(stack.path(written) if "/" in written else written)
    return found and os.path.abspath(found)


def statuses_in(root: Path, job: str | None = None) -> list[RunStatus]:
    with explained("target"):
        return [fold(report) for report in verbs.reports(str(root), job)]


def _on_disk(verb: str, message: Json) -> Json:
    from ...node.provision import disk

    with explained("target"):
        return getattr(disk, verb)(message) or {}


_DISK = MachineDisk(_on_disk)


class LocalBackend(Backend):
    poll_seconds = 0.1

    def __init__(self, stack: Stack) -> None:
        super().__init__(stack)
        self.root = root_of(stack)

    def request(self, run: Run, execution: int) -> LaunchRequest:
        return replace(
            run.launch_request(),
            execution=execution,
            root=str(self.root),
            owner=f"{self.stack.project}/{self.stack.name}",
            release=run.release(),
            python=python_of(self.stack) or "",
            host="this machine",
            slots=run.job.parallel,
            source=str(run.snapshot.folder) if run.snapshot else "",
            notes=Notes(volumes=sorted(run.job.named_volumes)),
        )

    def render(self, runs: Mapping[str, Run]) -> str:
        volumes = [
            {"volume": name, "path": str(self.root / "volumes" / name), "files": volume.files}
            for name, volume in self.stack.settings.volumes.items()
        ]
        jobs = [{**to_json(self.request(run, 1)), "secretEnv": sorted(run.secret_env)} for run in runs.values()]
        return yaml.safe_dump_all([*volumes, *jobs], sort_keys=False, allow_unicode=True)

    def list(self, job: str | None = None) -> Listing:
        return Listing(statuses_in(self.root, job), versions(self.root))

    def logs(self, status: RunStatus, cursor: Any = None, tail: int | None = None) -> LogBatch:
        with explained(f"jobs.{status.job}"):
            return LogBatch.of_launchers(verbs.logs(*self._about(status), cursor or {}, tail), cursor or {})

    def exec(self, status: RunStatus, rank: int, command: Sequence[str]) -> int:
        with explained(f"jobs.{status.job}"):
            return subprocess.run([*verbs.shell_command(*self._about(status)), *command]).returncode

    def inspect(self, status: RunStatus) -> str:
        with explained(f"jobs.{status.job}"):
            return verbs.inspect(*self._about(status))

    def stop(self, status: RunStatus) -> RunStatus:
        with explained(f"jobs.{status.job}"):
            return fold(verbs.stop(*self._about(status), cause=status.cause * status.is_waiting))

    def places(self, status: RunStatus) -> Sequence[Place]:
        return [*folders(_DISK, status.output, status.cwd), *beside_the_logs(_DISK, status.logs)]

    def _about(self, status: RunStatus) -> tuple[str, str, int]:
        return str(self.root), status.job, status.execution
