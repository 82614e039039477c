"""Numbering an execution, unpacking its code and handing it to a supervisor."""

from __future__ import annotations

import fcntl
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path, PurePosixPath

from . import ending, environment, plan, records, report
from .errors import LaunchError
from .records import Execution, Json

# Loads this package alone, from a folder or a zip, under whatever name it was installed.
_BOOT = (
    "import sys, types; launch = sys.modules['launch'] = types.ModuleType('launch'); "
    "launch.__path__ = [sys.argv[1]]; import launch.detached; launch.detached.main()"
)


def start(request: Json, code: bytes | None) -> Execution:
    request = plan.with_connection(request)
    plan.from_request(request)
    job = records.job_folder(request["root"], request["job"])
    try:
        job.mkdir(parents=True, exist_ok=True)
        with (job / "start.lock").open("wb") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            return _adopt(request, job) or _start_next(request, code, job, turn.fileno())
    except OSError as error:
        problem = f"The run cannot be set up in {error.filename or job}: {error.strerror}."
        raise LaunchError(problem, "Make room there, or allow this user to write.") from None


def _adopt(request: Json, job: Path) -> Execution | None:
    for execution in records.executions(job)[-1:]:
        record = records.read(execution.record)
        is_meant = record["runId"] == request["runId"] and request.get("execution") in (None, record["execution"])
        if is_meant and not execution.closed.exists():
            return execution
    return None


def _start_next(request: Json, code: bytes | None, job: Path, turn: int) -> Execution:
    earlier = records.executions(job)
    outputs = job.parent.parent / "outputs" / job.name
    latest = int(earlier[-1].folder.name) if earlier else 0
    number = request.get("execution") or max([latest, *records.numbers_in(outputs)]) + 1
    if number <= latest:
        raise LaunchError(f"Job {job.name} already has an execution {latest} here.", "Run `pulumi up` again.")
    still_open = [execution for execution in earlier if not execution.closed.exists()]
    for execution in still_open:
        if report.of(execution)["state"] not in records.ENDED:
            raise LaunchError(
                f"Execution {execution.folder.name} of job {job.name} is still running.",
                f"Wait for it, or end it with `trainup stop {job.name}`.",
            )

    output = request.get("output") or (request.get("resume") and _latest_output(earlier, outputs))
    execution = Execution(job / str(number))
    shutil.rmtree(execution.folder, ignore_errors=True)
    execution.code.mkdir(parents=True)
    if code:
        _unpack(code, execution.code)
    for older in still_open:
        ending.close(older)
    chosen = {
        "execution": number,
        "output": str(output or _new_output(outputs, number)),
        "workdir": str(execution.code),
    }
    _detach({**request, **chosen, "workdir": request.get("workdir") or chosen["workdir"]}, execution, turn)
    return execution


def _latest_output(earlier: list[Execution], outputs: Path) -> str | None:
    if earlier:
        return str(records.read(earlier[-1].record)["output"])
    numbered = [path for path in outputs.glob("*") if re.fullmatch(r"[0-9]+(-[0-9]+)?", path.name)]
    return str(max(numbered, key=lambda path: [*map(int, path.name.split("-"))])) if numbered else None


def _new_output(outputs: Path, number: int) -> Path:
    """Outputs may have outlived the records of their executions."""
    names = itertools.chain([str(number)], (f"{number}-{count}" for count in itertools.count(2)))
    return next(outputs / name for name in names if not (outputs / name).exists())


def _unpack(code: bytes, folder: Path) -> None:
    """By hand, since Python 3.8 has no safe extraction. Links come last, so that nothing is written through one."""
    try:
        with tarfile.open(fileobj=io.BytesIO(code)) as archive:
            members = archive.getmembers()
            links = {PurePosixPath(member.name) for member in members if member.issym()}
            for member in sorted(members, key=tarfile.TarInfo.issym):
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts or links.intersection(name.parents):
                    raise LaunchError(f"The job's code has a file outside its folder: {member.name}.")
                path = folder / name
                (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
                if member.issym():
                    path.symlink_to(member.linkname)
                elif content := archive.extractfile(member):
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    path.chmod(0o755 if member.mode & 0o100 else 0o644)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise LaunchError(f"The job's code arrived damaged: {error}.", "Run `pulumi up` again.") from None


def _detach(request: Json, execution: Execution, turn: int) -> None:
    here = os.path.dirname(os.path.abspath(__file__))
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
