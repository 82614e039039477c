"""What a target can ask of the launcher on one machine. Plain JSON goes in and comes out."""

from __future__ import annotations

from pathlib import Path

from .. import store
from ..errors import LaunchError
from ..store import Execution, Json
from . import report
from .output import logs as log_files


def _find(message: Json) -> Execution | None:
    found = store.executions(store.job_folder(message["root"], message["job"]))
    if message.get("execution") is not None:
        found = [execution for execution in found if execution.folder.name == str(message["execution"])]
    return found[-1] if found else None


def _require(message: Json) -> Execution:
    execution = _find(message)
    if execution is None:
        which = "run" if message.get("execution") is None else f"execution {message['execution']}"
        raise LaunchError(f"Job {message['job']} has no {which} in {message['root']}.", "`pulumi up` starts one.")
    return execution


def start(request: Json, code_tar_gz: bytes | None) -> Json:
    """Return once the run has a supervisor, without waiting for its workers."""
    from . import starting  # here, so that the reading verbs load fast

    return report.of(starting.start(request, code_tar_gz))


def status(message: Json) -> Json:
    latest = {job.name: _find({**message, "job": job.name, "execution": None}) for job in _jobs(message["root"])}
    return {"jobs": {job: report.of(execution) for job, execution in latest.items() if execution}}


def _jobs(root: str) -> list[Path]:
    return sorted(path for path in Path(root, "runs").glob("*") if path.is_dir())


def logs(message: Json) -> Json:
    execution, offsets = _require(message), message.get("offsets") or {}
    return {
        "logs": {
            str(rank): log_files.read(execution.log(rank), offsets.get(str(rank)), message.get("tail"))
            for rank in report.of(execution)["ranks"]
        }
    }


def stop(message: Json) -> Json:
    from . import ending

    execution = _require(message)
    ending.stop(execution, message.get("wait", True))
    return report.of(execution)


def close(message: Json) -> Json:
    """Stop the run for good. Its record, logs, outputs and working folder stay."""
    from . import ending

    ending.clear_broken_starts(store.job_folder(message["root"], message["job"]))
    execution = _find(message)
    if execution:
        ending.close(execution)
    return {}
