"""Numbering an execution, choosing its folders and handing it to a supervisor."""

from __future__ import annotations

import fcntl
import itertools
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterable, Mapping

from .. import store, system
from ..errors import LaunchError
from ..protocol import LaunchRequest
from ..store import Execution
from . import ending, report, validation
from .detaching import Detached

HandOver = Callable[[LaunchRequest, Execution], None]


def start(
    request: LaunchRequest,
    code: Iterable[bytes] | None,
    hand_over: HandOver | None = None,
    package: Path | None = None,
    early: Detached | None = None,
) -> Execution:
    """By default the supervisor is a process in the background. `hand_over` starts it in another way, or queues it."""
    validation.completed(request)
    job = store.job_folder(request.root, request.job)
    try:
        job.mkdir(parents=True, exist_ok=True)
        with (job / "start.lock").open("wb") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)

            def detach(placed: LaunchRequest, execution: Execution) -> None:
                (early or Detached(execution.folder, package)).hand_over(turn.fileno(), placed, execution)

            hand_over = hand_over or detach
            if not request.is_due:
                return _adopt(request, job) or _start_next(request, code, job, hand_over)
            if (execution := Execution(job / str(request.execution))).queued.exists():
                hand_over(request, execution)
            return execution
    except OSError as error:
        problem = f"The run cannot be set up in {error.filename or job}: {error.strerror}."
        raise LaunchError(problem, "Make room there, or allow this user to write.") from None


def _adopt(request: LaunchRequest, job: Path) -> Execution | None:
    if execution := store.latest(job):
        found = report.of(execution)
        if found.open and found.record.run_id == request.run_id and request.execution in (None, found.record.execution):
            return execution
    return None


def _start_next(request: LaunchRequest, code: Iterable[bytes] | None, job: Path, hand_over: HandOver) -> Execution:
    earlier = store.executions(job)
    outputs, cwds = (job.parent.parent / kind / job.name for kind in ("outputs", "cwd"))
    latest = int(earlier[-1].folder.name) if earlier else 0
    number = request.execution or max([latest, *store.numbers_in(outputs)]) + 1
    if number <= latest:
        raise LaunchError(f"Job {job.name} already has an execution {latest} here.", "Run `pulumi up` again.")
    still_open = [execution for execution in earlier if not execution.closed.exists()]
    for execution in filter(report.is_going, still_open):
        raise LaunchError(
            f"Execution {execution.folder.name} of job {job.name} is still running.",
            f"Wait for it, or end it with `trainup stop {job.name}`.",
        )
    old_output, old_cwd, uncopied = _resumed(earlier, outputs) if request.resume else (None, None, {})
    unused = f"{number}{unused_suffix(outputs / str(number), cwds / str(number))}"
    name = Path(old_output).name if old_output else unused
    output, cwd = request.output or str(outputs / name), request.cwd or str(cwds / name)
    carried = {old: new for old, new in ((old_output, output), (old_cwd, cwd)) if old and old != new}
    carried.update({source: carried.get(path, path) for source, path in uncopied.items()})
    execution = Execution(job / str(number))
    shutil.rmtree(execution.folder, ignore_errors=True)
    execution.scratch.mkdir(parents=True)
    execution.write_request(request)
    if request.code_of:
        system.link_or_copy(Execution(job.parent / request.code_of).code, execution.archive)
    elif code:
        with execution.archive.open("wb") as archive:
            archive.writelines(code)
        if not execution.archive.stat().st_size:
            execution.archive.unlink()
    for older in still_open:
        ending.close(older)
    request = replace(request, execution=number, output=output, cwd=cwd, carried=carried)
    hand_over(request, execution)
    return execution


def _resumed(earlier: list[Execution], outputs: Path) -> tuple[str | None, str | None, Mapping[str, str]]:
    """The two folders to go on in, which may have outlived their record; and what is yet to be copied there."""
    if earlier and (latest := report.of(earlier[-1])).record.output:
        # An execution that never began may not have got what it was to go on from.
        has_begun = any(event.kind == "started" for event in latest.events)
        return latest.record.output, latest.record.cwd, {} if has_begun else latest.record.carried
    numbered = [path for path in outputs.glob("*") if re.fullmatch(r"[0-9]+(-[0-9]+)?", path.name)]
    return str(max(numbered, key=lambda path: [*map(int, path.name.split("-"))])) if numbered else None, None, {}


def unused_suffix(*folders: str | Path) -> str:
    """What makes all these names new. Folders may have outlived the records of their executions."""
    suffixes = itertools.chain([""], (f"-{count}" for count in itertools.count(2)))
    return next(each for each in suffixes if not any(os.path.exists(f"{folder}{each}") for folder in folders))
