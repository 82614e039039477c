"""The jobs' states as a table, or as JSON."""

import json
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import zip_longest
from math import isfinite
from typing import Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..node.errors import listing, size
from ..node.launch.recording.printed import is_well_known, lines_of, metrics_in
from ..node.launch.recording.results import numbers
from ..node.protocol import ENDED, Event
from ..runs.status import RunStatus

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
    by_cause: dict[str, list[str]] = {}
    for job, status in statuses.items():
        if status and status.state not in ("running", "succeeded") and (why := status.stuck or status.cause):
            by_cause.setdefault(why, []).append(job)
    for why, jobs in by_cause.items():
        from ..doctor.wording import advice

        print(f"\n{listing(jobs, 4)}: {why.rstrip()}\n{advice(why)}".rstrip())
    for job, status in statuses.items():
        for concern in status.concerns if status and status.open else ():
            print(f"\n{job}: warning: {concern}")
        if status and status.stale and status.open:
            print(f"\n{job}: stale: {status.stale}. `trainup rerun {job}` runs it again.")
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


def print_columns(rows: Sequence[Sequence[str]]) -> None:
    """For many rows, over which rich would take seconds."""
    cells = [[printable(cell.replace("\t", " ")) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def printable(text: str) -> str:
    """A job's text must not steer the terminal."""
    return text if text.isprintable() else "".join(each for each in text if each.isprintable() or each == "\t")


def agrees(question: str) -> bool:
    try:
        return typer.confirm(question)
    except typer.Abort:
        return False


def _data(statuses: Mapping[str, RunStatus | None]) -> dict[str, Any]:
    return {job: status and fields(status) for job, status in statuses.items()}


def fields(status: RunStatus) -> dict[str, Any]:
    return {
        **status.summary(),
        "execution": status.execution,
        "sweep": status.sweep or None,
        "best": status.is_best,
        "waitsFor": (status.progress or None) if status.state == "queued" else None,
        "open": status.open,
        "attempt": status.attempt,
        "startedAt": moment(status.started_at),
        "endedAt": moment(status.ended_at),
        "cause": status.stuck or status.cause or None,
        "warnings": list(status.warnings),
        "progress": _progress(status),
        "gpus": list(status.gpus),
        "heldBack": status.is_held_back,
        "stalled": status.stalled_since is not None,
        "stalledSince": moment(status.stalled_since),
        "stacks": (stacks := status.stacks)
        and {"summary": stacks.text, "file": stacks.value["file"], "attempt": stacks.attempt, "at": moment(stacks.at)},
    }


def moment(seconds: float | None) -> str | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


def _cells(status: RunStatus, is_earlier: bool = False) -> list[str | Text]:
    notes = [f"attempt {status.attempt}"] * (status.attempt > 1) + ["destroyed"] * (not status.open and not is_earlier)
    notes += ["best"] * status.is_best + ["stale"] * bool(status.stale) + ["edit held back"] * status.is_held_back
    if status.stalled_since:
        notes.append(f"stalled for {_span(time.time() - status.stalled_since)}")
    state = Text(", ".join([status.state, *notes]), _COLOURS.get(status.state, ""))
    run = f"{status.run_id} #{status.execution}" if status.execution else ""
    return [state, run, str(status.world_size or ""), elapsed(status), _latest(status)]


def seconds_of(status: RunStatus) -> float | None:
    if status.started_at is None or (status.ended and status.ended_at is None):
        return None
    return (status.ended_at or time.time()) - status.started_at


def elapsed(status: RunStatus) -> str:
    return "" if (seconds := seconds_of(status)) is None else _span(seconds)


def _span(length: float) -> str:
    minutes, seconds = divmod(max(0, round(length)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def _progress(status: RunStatus) -> dict[str, Any] | None:
    if not (counted := status.counted):
        return None
    left = max(0, round(counted["endsAt"] - time.time())) if counted["endsAt"] and not status.ended else None
    return {"done": counted["done"], "total": counted["total"], "secondsLeft": left}


def importance(metric: str) -> tuple[bool, bool, bool, str]:
    """Sorts losses first, then the other measures of a model, and GPUs last."""
    return "loss" not in metric.lower(), not is_well_known(metric), metric.startswith("gpu_"), metric


def number(value: float, digits: int = 4) -> str:
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e12 else f"{value:.{digits}g}"


def metrics_in_short(status: RunStatus, most: int, first: str | None = None) -> str:
    """One that is not finite comes before the others."""
    found = dict(numbers(status.metrics))

    def order(name: str) -> tuple[Any, ...]:
        is_whole = isinstance(found[name], int)
        return name != first, is_whole or isfinite(found[name]), *importance(name)[:-1], is_whole, name

    # Transformers prints eval_loss, and logs it as eval/loss.
    twins = {name for name in found if "/" in name and name.replace("/", "_") in found and name != first}
    return " ".join(f"{name}={number(found[name])}" for name in sorted(found.keys() - twins, key=order)[:most])


def _latest(status: RunStatus) -> str:
    parts = []
    if (progress := _progress(status)) and status.state != "succeeded":
        left = progress["secondsLeft"]
        parts.append(f"{progress['done']}/{progress['total']}" + (f", {_span(left)} left" if left else ""))
    parts.append(metrics_in_short(status, _METRICS_SHOWN))
    if status.gpus:
        uses = [each["use"] for each in status.gpus if each["use"] is not None]
        use = f"{sum(uses) / len(uses):.0f}%, " if uses else ""
        parts.append(f"GPU {use}{size(max(each['memory'] for each in status.gpus) << 20)}")
    # The last line tells no more than the metrics that were read from it.
    line = "".join(lines_of(status.progress)[-1:]) or status.stuck.partition("\n")[0]
    is_news = not (status.ended or (status.metrics and metrics_in(line)) or (progress and "%|" in line))
    return printable("  ".join(filter(None, [*parts, line * is_news])))[:120]
