"""What a back end can ask of the launcher on one machine. `root` is the folder of the stack's records."""

from __future__ import annotations

from pathlib import Path
from typing import Mapping, Sequence

from .. import store
from ..errors import LaunchError
from ..protocol import Json, LaunchRequest, Report
from ..store import Execution
from . import ending, report
from .hangs import questions
from .output import logs as log_files


def find(root: str, job: str, execution: int | None = None) -> Execution | None:
    """By default the latest."""
    if execution is None:
        return store.latest(store.job_folder(root, job))
    found = Execution(store.job_folder(root, job) / str(execution))
    return found if found.exists() else None


def _require(root: str, job: str, execution: int | None) -> Execution:
    if found := find(root, job, execution):
        return found
    which = "run" if execution is None else f"execution {execution}"
    raise LaunchError(f"Job {job} has no {which} in {root}.", "`pulumi up` starts one.")


def start(request: LaunchRequest, code_tar_gz: bytes | None) -> Report:
    """Return once the run has a supervisor, without waiting for its workers."""
    from . import starting  # here, so that the reading verbs load fast

    return report.of(starting.start(request, [code_tar_gz or b""]))


def reports(root: str, job: str | None = None) -> list[Report]:
    """Of the latest execution of every job, or of all executions of one."""
    if job:
        return [report.of(each) for each in store.executions(store.job_folder(root, job))]
    latest = (find(root, path.name) for path in sorted(Path(root, "runs").glob("*")) if path.is_dir())
    return [report.of(each) for each in latest if each]


def trials(root: str, sweep: str) -> list[Report]:
    """Those that are open."""
    found = (each for each in reports(root) if each.open)
    return [each for each in found if each.record.provenance and each.record.provenance.sweep == sweep]


def logs(root: str, job: str, execution: int | None, offsets: Mapping[str, int], tail: int | None = None) -> Json:
    found = _require(root, job, execution)
    ranks = report.of(found).record.ranks
    return {str(rank): log_files.read(found.log(rank), offsets.get(str(rank)), tail) for rank in ranks}


def inspect(root: str, job: str, execution: int | None = None) -> str:
    """On the machine of node 0. Empty if its launcher does not answer."""
    return questions.ask(_require(root, job, execution))


def stop(root: str, job: str, execution: int | None = None, *, wait: bool = True, cause: str = "") -> Report:
    """With a cause, the run has failed."""
    found = _require(root, job, execution)
    ending.stop(found, wait, cause)
    return report.of(found)


def close(root: str, job: str, execution: int | None = None) -> None:
    """Stop the run for good. Its record, logs, outputs and working folder stay."""
    ending.clear_broken_starts(store.job_folder(root, job))
    if found := find(root, job, execution):
        ending.close(found)


def close_all(root: str, found: Sequence[Report]) -> None:
    """The queued ones first, or they would take the others' places. Those all get their grace at the same time."""
    executions = [store.execution_in(root, each.record.job, each.record.execution) for each in found]
    for execution in sorted(executions, key=lambda each: not each.queued.exists()):
        if execution.queued.exists():
            ending.close(execution)
        elif execution.is_alive():
            execution.ask_to_stop()
    for execution in executions:
        ending.close(execution)


def shell_command(root: str, job: str, execution: int | None = None) -> list[str]:
    """What a user runs on this machine to be where the job's node is. Their own command may follow."""
    record = report.of(_require(root, job, execution)).record
    if record.exec_folder:
        return ["/bin/sh", f"{record.exec_folder}/login"]
    return shell_in(record.cwd or ".")


def shell_in(folder: str) -> list[str]:
    import pkgutil

    return ["/bin/sh", "-c", (pkgutil.get_data(__package__, "shell.sh") or b"").decode(), "sh", folder]
