"""`trainup status`, `wait` and `stop`."""

import math
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from pydantic import TypeAdapter, ValidationError

from ..runs import ordering
from ..runs.status import PATIENCE_SECONDS, RunStatus
from ..spec.base import Duration
from ..spec.problems import Refusal, refusal, refuse_any
from . import report, stacks
from .exits import Exit
from .stacks import Observed

_STOPPED_AT_ONCE = 64


def status(observed: Observed, jobs: Sequence[str], *, as_json: bool) -> Exit:
    selected = observed.select(jobs)
    report.show(selected, as_json=as_json)
    for name, each in selected.items():
        if each and ":" in name and not as_json:
            report.show_events(name, observed.backend.events(each))
    for warning in (*observed.warnings, *observed.foreign(selected.values())):
        print(warning, file=sys.stderr)
    return Exit.of(status for status in selected.values() if status and status.open)


def status_of_all(*, as_json: bool) -> Exit:
    """A stack that cannot be read does not hide the others."""
    by_stack, unreadable = {}, False
    for name in stacks.every_stack():
        try:
            by_stack[name] = stacks.observed(name).select([])
        except Refusal as refused:
            unreadable = True
            print(f"{name}: {refused}", file=sys.stderr)
    report.show_stacks(by_stack, as_json=as_json)
    outcome = Exit.of(each for statuses in by_stack.values() for each in statuses.values() if each and each.open)
    return outcome or (Exit.UNKNOWN if unreadable else Exit.OK)


def wait(observed: Observed, jobs: Sequence[str], timeout: str | None, *, keep_going: bool, as_json: bool) -> Exit:
    deadline = time.monotonic() + (math.inf if timeout is None else _seconds(timeout))
    statuses = observed.started(jobs)
    if not statuses:
        raise refusal("", f"No job has run in the stack {observed.stack.name}.", "`pulumi up` starts them.")
    began = heard_at = time.monotonic()
    while True:
        outcome, now = Exit.of(statuses.values()), time.monotonic()
        heard_at = heard_at if any(each.state == "unknown" for each in statuses.values()) else now
        over = _blocked(statuses)
        outcome = Exit.FAILED if over else outcome
        if all(each.ended or each.job in over for each in statuses.values()) or now - heard_at > PATIENCE_SECONDS:
            break
        if outcome is Exit.FAILED and not keep_going:
            break
        if now >= deadline:
            outcome = Exit.TIMED_OUT
            print(f"Still not ended after {timeout}.", file=sys.stderr)
            break
        time.sleep(min(observed.backend.pause(now - began), deadline - now))
        try:
            statuses |= observed.started(jobs)
        except Refusal as refused:
            statuses = {job: status.out_of_sight(str(refused)) for job, status in statuses.items()}
    waiting = [] if jobs else [job for job in observed.enabled if job not in statuses]
    report.show(statuses | dict.fromkeys(waiting), as_json=as_json)
    if waiting and outcome is Exit.OK:
        print(f"Not started: {', '.join(waiting)}. Only `pulumi up` starts a job.", file=sys.stderr)
        return Exit.FAILED
    return outcome


def _blocked(statuses: Mapping[str, RunStatus]) -> set[str]:
    """The runs that will not start without help, and those that wait for them. An earlier job comes first."""
    found = set[str]()
    for each in statuses.values():
        # Nodes that cannot reach each other go on trying, and give up by themselves.
        needs_help = each.stuck and any(event.kind == "blocked" for event in each.events)
        if needs_help or (each.is_waiting and each.provenance and not found.isdisjoint(each.provenance.after)):
            found.add(each.job)
    return found


def stop(observed: Observed, jobs: Sequence[str], *, as_json: bool) -> Exit:
    statuses = observed.started(jobs)
    going = {name: status for name, status in statuses.items() if not status.ended or status.has_stragglers}
    refuse_any(observed.foreign(going.values()))
    for status in (each for each in going.values() if not each.is_waiting):
        print(f"Stopping {status.job}; it has its stopGrace to end by itself.", file=sys.stderr)
    names = {each.name: name for name, each in going.items()}
    with ThreadPoolExecutor(_STOPPED_AT_ONCE) as threads:
        for some in ordering.in_stopping_order(going.values()):
            statuses |= zip((names[each.name] for each in some), threads.map(observed.backend.stop, some), strict=True)
    report.show(statuses, as_json=as_json)
    return Exit.OK if all(status.ended for status in statuses.values()) else Exit.UNKNOWN


def _seconds(written: str) -> float:
    try:
        return TypeAdapter(Duration).validate_python(written)
    except ValidationError:
        raise refusal("--timeout", f"{written!r} is not a duration.", "Use one such as 90s, 15m or 2h.") from None
