"""Stopping and closing an execution from outside."""

from __future__ import annotations

import fcntl
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from . import processes, records
from .errors import LaunchError
from .records import Execution

# Beyond the grace: time to give up on a silent peer, and for killed processes to go.
_MARGIN = 90


def stop(execution: Execution, wait: bool) -> None:
    record = records.read(execution.record)
    if execution.is_alive():
        execution.stop.touch()
    deadline = time.monotonic() + record["stopGrace"] + _MARGIN
    while wait and execution.is_alive() and time.monotonic() < deadline:
        time.sleep(0.02)
    if wait or not execution.is_alive():
        # If the supervisor and its launchers were killed together, nobody else has done this.
        processes.kill_all(record["tag"])
        if record.get("door"):
            shutil.rmtree(record["door"], ignore_errors=True)
    if wait and execution.is_alive():
        raise LaunchError(
            f"The launcher of job {record['job']} on {record['host']} does not end.",
            f"Kill the processes that hold {execution.lock}, and try again.",
        )


def close(execution: Execution) -> None:
    if not execution.closed.exists():
        stop(execution, wait=True)
    for folder in (execution.code, execution.scratch):
        # A job may have made folders of its own read-only.
        for path, _, _ in os.walk(folder):
            with suppress(OSError):
                os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
    execution.closed.touch()


def clear_broken_starts(job: Path) -> None:
    """A starter that was killed has left the code that it had unpacked, and no record by which to close it."""
    with suppress(FileNotFoundError), (job / "start.lock").open("r+b") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        for execution in (Execution(job / str(number)) for number in records.numbers_in(job)):
            if not execution.record.exists() and not execution.is_alive():
                for folder in (execution.code, execution.scratch):
                    shutil.rmtree(folder, ignore_errors=True)
