"""The jobs' states as a table, or as JSON."""

import json
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from math import isfinite
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..node.protocol import ENDED, Event
from ..runs.status import RunStatus, numbers

_COLOURS = {"succeeded": "green", "running": "cyan", "failed": "red", "stopped": "yellow", "unknown": "magenta"}
_COLUMNS = ("STATE", "RUN", "RANKS", "TIME", "LATEST")
_METRICS_SHOWN = 3
_EVENTS_SHOWN = {
    "started": "Attempt {} began.",
    "restarted": "Attempt {} failed.",
    **{state: f"The run {state}." for state in ENDED},
}


def show(statuses: Mapping[str, RunStatus | None], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(_data(statuses), indent=2))
        return
    if not statuses:
        print("There are no jobs.")
        return
    table = Table("JOB", *_COLUMNS, box=None, pad_edge=False)
    for job, status in statuses.items():
        table.add_row(job, *(_cells(status, ":" in job) if status else ["not started"]))
    print_table(table)
    for job, status in statuses.items():
        why = status and status.state not in ("running", "succeeded") and (status.stuck or status.cause)
        if why:
            from ..doctor.wording import advice

            print(f"\n{job}: {why.rstrip()}\n{advice(why)}".rstrip())
        for concern in status.concerns if status and status.open else ():
            print(f"\n{job}: warning: {concern}")
        if status and status.stale and status.open:
            print(f"\n{job}: stale: {status.stale}. To run it again, change jobs.{job}.run.")
        if status and status.is_held_back:
            when = "" if status.ended else " once this run has ended, or at once with interrupt: true"
            print(f"\n{job}: the last `up` held an edit of it back. `pulumi up` starts that{when}.")


def show_events(name: str, events: Sequence[Event]) -> None:
    """What all nodes have said alike is told once."""
    told = {(each.kind, each.attempt, each.text): each for each in events if each.kind in _EVENTS_SHOWN}
    print(f"\n{name}:")
    for each in sorted(told.values(), key=lambda each: each.at or 0):
        what = f"{_EVENTS_SHOWN[each.kind].format(each.attempt)} {each.text}".splitlines()[0].rstrip()
        print(f"  {datetime.fromtimestamp(each.at or 0):%Y-%m-%d %H:%M:%S}  {what}")


def show_stacks(by_stack: Mapping[str, Mapping[str, RunStatus | None]], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps({stack: _data(statuses) for stack, statuses in by_stack.items()}, indent=2))
        return
    table = Table("JOB", "STACK", "RELEASE", *_COLUMNS, box=None, pad_edge=False)
    for job in dict.fromkeys(job for statuses in by_stack.values() for job in statuses):
        for stack, statuses in by_stack.items():
            if status := statuses.get(job):
                table.add_row(job, stack, status.release or "", *_cells(status))
            elif job in statuses:
                table.add_row(job, stack, "", "not started")
    print_table(table)


def print_table(table: Table) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000
    with console.capture() as drawn:
        console.print(table)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def _data(statuses: Mapping[str, RunStatus | None]) -> dict[str, Any]:
    return {job: status and _fields(status) for job, status in statuses.items()}


def _fields(status: RunStatus) -> dict[str, Any]:
    return {
        **status.summary(),
        "execution": status.execution,
        "open": status.open,
        "attempt": status.attempt,
        "startedAt": _moment(status.started_at),
        "endedAt": _moment(status.ended_at),
        "cause": status.stuck or status.cause or None,
        "warnings": list(status.warnings),
        "heldBack": status.is_held_back,
        "stalled": status.stalled_since is not None,
        "stalledSince": _moment(status.stalled_since),
        "stacks": (stacks := status.stacks)
        and {"summary": stacks.text, "file": stacks.value["file"], "attempt": stacks.attempt, "at": _moment(stacks.at)},
    }


def _moment(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _cells(status: RunStatus, is_earlier: bool = False) -> list[str | Text]:
    notes = [f"attempt {status.attempt}"] * (status.attempt > 1) + ["destroyed"] * (not status.open and not is_earlier)
    notes += ["stale"] * bool(status.stale) + ["edit held back"] * status.is_held_back
    if status.stalled_since:
        notes.append(f"stalled for {_span(time.time() - status.stalled_since)}")
    state = Text(", ".join([status.state, *notes]), _COLOURS.get(status.state, ""))
    run = f"{status.run_id} #{status.execution}"
    return [state, run, str(status.world_size or ""), _elapsed(status), _latest(status)]


def _elapsed(status: RunStatus) -> str:
    if status.started_at is None or (status.ended and status.ended_at is None):
        return ""
    return _span((status.ended_at or time.time()) - status.started_at)


def _span(length: float) -> str:
    minutes, seconds = divmod(max(0, round(length)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def _latest(status: RunStatus) -> str:
    """A metric that is not finite comes first, and shows while the run goes on too."""
    broken = [
        (key, value) for key, value in numbers(status.metrics) if isinstance(value, float) and not isfinite(value)
    ]
    sound = [(key, value) for key, value in status.metrics.items() if isinstance(value, float) and status.ended]
    shown = [f"{key}={value:.4g}" for key, value in [*broken, *sound[:_METRICS_SHOWN]]]
    text = " ".join(shown if status.ended else [*shown, status.progress])
    return "".join(filter(str.isprintable, text))[:100]
