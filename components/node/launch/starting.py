"""Numbering an execution, choosing its folders and handing it to a supervisor."""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from .. import protocol, store
from ..errors import LaunchError
from ..store import Execution, Json
from . import ending, report
from .workers import environment

# Loads `node` alone, from a folder or a zip, under whatever name it was installed.
_BOOT = (
    "import sys, types; node = sys.modules['node'] = types.ModuleType('node'); "
    "node.__path__ = [sys.argv[1]]; import node.launch.detached; node.launch.detached.main()"
)


def start(request: Json, code: bytes | None) -> Execution:
    request = protocol.with_connection(request)
    protocol.from_request(request)
    job = store.job_folder(request["root"], request["job"])
    try:
        job.mkdir(parents=True, exist_ok=True)
        with (job / "start.lock").open("wb") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            return _adopt(request, job) or _start_next(request, code, job, turn.fileno())
    except OSError as error:
        problem = f"The run cannot be set up in {error.filename or job}: {error.strerror}."
        raise LaunchError(problem, "Make room there, or allow this user to write.") from None


def _adopt(request: Json, job: Path) -> Execution | None:
    for execution in store.executions(job)[-1:]:
        found = report.of(execution)
        is_meant = found["runId"] == request["runId"] and request.get("execution") in (None, found["execution"])
        if is_meant and found["open"]:
            return execution
    return None


def _start_next(request: Json, code: bytes | None, job: Path, turn: int) -> Execution:
    earlier = store.executions(job)
    outputs, cwds = (job.parent.parent / kind / job.name for kind in ("outputs", "cwd"))
    latest = int(earlier[-1].folder.name) if earlier else 0
    number = request.get("execution") or max([latest, *store.numbers_in(outputs)]) + 1
    if number <= latest:
        raise LaunchError(f"Job {job.name} already has an execution {latest} here.", "Run `pulumi up` again.")
    still_open = [execution for execution in earlier if not execution.closed.exists()]
    for execution in still_open:
        if report.of(execution)["state"] not in store.ENDED:
            raise LaunchError(
                f"Execution {execution.folder.name} of job {job.name} is still running.",
                f"Wait for it, or end it with `trainup stop {job.name}`.",
            )

    resumed = _resumed(earlier, outputs) if request.get("resume") else {}
    name = Path(resumed["output"]).name if resumed else str(number)
    name += "" if resumed else unused_suffix(outputs / name, cwds / name)
    folders = {"output": request.get("output") or str(outputs / name), "cwd": request.get("cwd") or str(cwds / name)}
    carried = {resumed[key]: path for key, path in folders.items() if resumed.get(key) not in (None, path)}
    # An execution that never began may not have got what it was to go on from.
    if resumed.get("carried") and not resumed["attempt"]:
        carried.update({source: carried.get(path, path) for source, path in resumed["carried"].items()})
    execution = Execution(job / str(number))
    shutil.rmtree(execution.folder, ignore_errors=True)
    execution.scratch.mkdir(parents=True)
    if code:
        execution.archive.write_bytes(code)
    for older in still_open:
        ending.close(older)
    _detach({**request, **folders, "execution": number, "carried": carried}, execution, turn)
    return execution


def _resumed(earlier: list[Execution], outputs: Path) -> Json:
    """The folders to go on in. They may have outlived their record."""
    if earlier and (latest := report.of(earlier[-1]))["output"]:
        return latest
    numbered = [path for path in outputs.glob("*") if re.fullmatch(r"[0-9]+(-[0-9]+)?", path.name)]
    return {"output": str(max(numbered, key=lambda path: [*map(int, path.name.split("-"))]))} if numbered else {}


def unused_suffix(*folders: str | Path) -> str:
    """What makes all these names new. Folders may have outlived the records of their executions."""
    suffixes = itertools.chain([""], (f"-{count}" for count in itertools.count(2)))
    return next(each for each in suffixes if not any(os.path.exists(f"{folder}{each}") for folder in folders))


def _detach(request: Json, execution: Execution, turn: int) -> None:
    here = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    with execution.hold() as alive:
        answer = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _BOOT, here, "trainup-launcher", str(execution.folder)],
            input=json.dumps({"request": request, "folder": str(execution.folder), "turn": turn}).encode(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd="/",
            env=environment.inherited(),
            pass_fds=[alive.fileno(), turn],
            start_new_session=True,
            check=False,
        )
    if not execution.record.exists():
        last_line = answer.stdout.decode(errors="replace").strip().rpartition("\n")[2]
        raise LaunchError(f"The run's supervisor did not start: {last_line or 'it was killed'}")
