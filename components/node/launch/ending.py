"""Stopping and closing an execution from outside."""

from __future__ import annotations

import fcntl
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

from .. import store
from ..errors import DamagedError, LaunchError
from ..protocol import GIVES_WAY, Event, RunRecord
from ..queue import entries
from ..store import Execution
from ..system import delete, wait_until
from . import report
from .workers import processes

# Beyond the grace: time to give up on a silent peer, and for killed processes to go.
_MARGIN = 90


def stop(execution: Execution, wait: bool, cause: str = "") -> None:
    """An execution whose record is damaged is closed too, since nothing else would show that it has ended."""
    record, original = None, None
    with suppress(DamagedError):
        record, original = execution.read_record()
    failure = "" if cause == GIVES_WAY else cause
    if record and execution.queued.exists():
        execution.ask_to_stop(failure)  # for a launcher that is starting just now
        entries.end(execution, cause)
    if execution.is_alive() or execution.saved.exists():
        execution.ask_to_stop(failure)
        if not wait:
            return
    wait_until(lambda: not execution.is_alive(), (record or RunRecord).stop_grace + _MARGIN, 0.02)
    # A copy has the tag of the original, whose processes are not its to end.
    if record and not original:
        _end_strays(execution, record)
    # A unit may have started the launcher just now, which then finds the stop.
    if not wait_until(lambda: not execution.is_alive(), 5):
        raise LaunchError(
            f"The launcher of job {execution.folder.parent.name} does not end.",
            f"Kill the processes that hold {execution.lock}, and try again.",
        )
    delete(execution.saved)
    if not record:
        delete(execution.queued)
        execution.closed.touch()


def _end_strays(execution: Execution, record: RunRecord) -> None:
    """If the supervisor and its launchers were killed together, nobody else has done this."""
    undecided = {each.rank for each in report.of(execution).events if each.kind == "unknown"}
    if (strays := processes.find(record.tag)) or execution.saved.exists():
        undecided = {rank for rank in record.ranks if not execution.ending(rank)}
        for pid in strays:
            processes.send(pid, signal.SIGTERM)
        wait_until(lambda: not processes.find(record.tag), record.stop_grace)
        processes.kill_all(record.tag)
    if record.exec_folder:
        shutil.rmtree(record.exec_folder, ignore_errors=True)
    end = execution.wanted_end() or {"state": "stopped", "cause": "", "isAgreed": False}
    for rank in undecided:
        with suppress(OSError):
            execution.add(Event(end["state"], rank, time.time(), text=end["cause"], agreed=end["isAgreed"]))


def close(execution: Execution) -> None:
    if not execution.closed.exists():
        stop(execution, wait=True)
    shutil.rmtree(execution.scratch, ignore_errors=True)
    execution.closed.touch()
    entries.await_waiter(execution.root)


def clear_broken_starts(job: Path) -> None:
    """A starter that was killed has left the packed code, and no record by which to close it."""
    with suppress(FileNotFoundError), (job / "start.lock").open("r+b") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        for execution in (Execution(job / str(number)) for number in store.numbers_in(job)):
            if not execution.exists() and not execution.is_alive():
                delete(execution.queued)
                shutil.rmtree(execution.scratch, ignore_errors=True)
