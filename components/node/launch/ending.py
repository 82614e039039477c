"""Stopping and closing an execution from outside."""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress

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
