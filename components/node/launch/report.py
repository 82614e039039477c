"""An execution's report on one machine: what its launchers have written, and what shows of them from outside."""

from __future__ import annotations

import time
from dataclasses import replace

from .. import system
from ..errors import DamagedError
from ..protocol import ENDED, Event, Report, RunRecord
from ..queue import entries
from ..store import Execution
from .group import watchdog
from .output import logs
from .workers import processes

# A node that has stood still since it last tried may have done so before node 0 was up.
_CUT_OFF_COUNTS_FOR = 4
_TRIES_AGAIN_WITHIN = 60


def of(execution: Execution) -> Report:
    # In this order: what a launcher writes before it ends must not be missed.
    is_queued, is_alive = execution.queued.exists(), execution.is_alive()
    try:
        record, original = execution.read_record()
    except DamagedError as error:
        return _of_damaged(execution, is_alive, error)
    if is_queued and not original:
        return Report(record, entries.events_of(execution, record))
    events = []
    for rank in record.ranks:
        events += _written(execution, record, rank, is_alive)
        if record.refusal:
            events.append(Event("failed", rank, record.created_at, text=record.refusal, agreed=True))
        elif not is_alive and not any(each.rank == rank and each.kind in (*ENDED, "unknown") for each in events):
            events += _without_launcher(execution, record, rank, original)
    events.append(Event("progress", record.ranks[0], text=logs.last_line(execution.log(record.ranks[0]))))
    return Report(record, events, not execution.closed.exists())


def is_going(execution: Execution) -> bool:
    """Or may be, for all that is known. A launcher that has refused to start only stays to tell the others."""
    is_alive, found = execution.is_alive(), of(execution)
    is_in_doubt = any(each.kind in ("orphaned", "unknown") for each in found.events)
    return not found.record.refusal and (is_alive or is_in_doubt or execution.queued.exists())


def damaged(job: str, cause: str, rank: int = 0) -> Event:
    """It counts as going on until it is stopped, so that no second run starts beside it."""
    return Event("unknown", rank, text=f"{cause}\n  After `trainup stop {job}` it can run again. Its files all stay.")


def _of_damaged(execution: Execution, is_alive: bool, error: DamagedError) -> Report:
    job, number, is_open = execution.folder.parent.name, int(execution.folder.name), not execution.closed.exists()
    ranks = sorted(int(log.stem.partition("-")[2]) for log in execution.logs.glob("node-*.log")) or [0]
    cause = f"{error.message} The run {'goes on' if is_alive else 'is over'}, but nothing more is known of it."
    event = damaged(job, cause) if is_open else Event("stopped", at=execution.closed.stat().st_mtime)
    record = RunRecord(job, "", number, nodes=len(ranks), ranks=ranks, logs=str(execution.logs))
    return Report(record, [replace(event, rank=ranks[0])], is_open)


def _written(execution: Execution, record: RunRecord, rank: int, is_alive: bool) -> list[Event]:
    try:
        events = execution.read_events(rank)
    except DamagedError as error:
        return [Event("running", rank) if is_alive else damaged(record.job, error.message, rank)]

    def counts(event: Event) -> bool:
        if event.kind == "cut-off":
            return time.time() - (event.value or 0) < _CUT_OFF_COUNTS_FOR
        # A run has ended only once its processes have gone and its GPUs are free.
        return not (is_alive and event.kind in ENDED)

    return [Event("queued", rank, record.created_at), *filter(counts, events)]


def _without_launcher(execution: Execution, record: RunRecord, rank: int, original: object) -> list[Event]:
    signs_of_life = [path.stat().st_mtime for path in (execution.record, execution.log(rank)) if path.exists()]
    at = max(signs_of_life, default=0)
    if original:
        return [Event("stopped", rank, at, text=f"It is a copy of the run in {original}.")]
    if processes.find(f"{record.tag}/{rank}/"):
        text = (
            f"The launcher on {record.host} was killed, and the job's processes go on without it: their output "
            f"and their end are not recorded. `trainup stop {record.job}` ends them."
        )
        return [Event("orphaned", rank, at, text=text)]
    if execution.saved.exists():
        if time.time() - (execution.latest(rank, "waiting").at or 0) < _TRIES_AGAIN_WITHIN:
            return []
        text = (
            f"The launcher on {record.host} is down, and systemd or Docker is yet to start it again.\n"
            f"  If that takes minutes, see the run's unit or service there. `trainup stop {record.job}` ends the run."
        )
        return [Event("unknown", rank, at, text=text)]
    text = f"The launcher on {record.host} has vanished: it was killed, or the machine restarted."
    if record.boot and record.boot != system.boot():
        text = f"A reboot of {record.host} has ended the run."
    return [Event("failed", rank, at, text=f"{text}\n  {watchdog.go_on(record.job)}")]
