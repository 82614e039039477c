"""Whether the jobs that a run comes after are done, and which trial of a sweep is the best. Every target asks here."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Callable, Mapping, NamedTuple, Sequence

from ..errors import listing
from ..launch.recording.results import combined, numbers
from ..protocol import Earlier, Event, Json, Need

CLOSED = "closed"
"""The state of an execution that was stopped and then replaced or destroyed. No run goes on without it."""
_ENDS = {"failed": "failed", "stopped": "was stopped", CLOSED: "was replaced or removed"}


class Verdict(NamedTuple):
    met: list[Need] | None = None  # each with the one execution that it stands for
    text: str = ""
    is_blocked: bool = False


def outcome(state: str, metrics: Mapping[str, Any], only: str | None = None) -> Json:
    finite = {name: value for name, value in numbers(metrics) if math.isfinite(value) and only in (None, name)}
    return {"state": state, "metrics": finite}


def metrics_in(reported: Json | None, events: Sequence[Event]) -> Json:
    """The lowest node that has a metric speaks for all."""
    readings = sorted((each for each in events if each.kind == "readings" and each.value), key=lambda each: -each.rank)
    return combined(reported or {}, {name: value for each in readings for name, value in each.value["metrics"].items()})


def best(need: Need, outcomes: Mapping[str, Json | None]) -> Earlier | None:
    """Of the trials that have succeeded so far. Among equals the first wins."""
    metrics = {job: each["metrics"] for job, each in outcomes.items() if each and each["state"] == "succeeded"}
    scored = [run for run in need.runs if need.metric in metrics.get(run.job, ())]
    return (max if need.is_max else min)(scored, key=lambda run: metrics[run.job][need.metric]) if scored else None


def judge(needs: Sequence[Need], look: Callable[[Earlier], Json | None]) -> Verdict:
    """`look` gives the outcome of an execution that has ended."""
    verdicts = [_judge(need, {run.job: run.outcome or look(run) for run in need.runs}) for need in needs]
    if unmet := [each for each in verdicts if each.met is None]:
        waiting = Verdict(text=f"waits for {listing(each.text for each in unmet)}")
        return next((each for each in unmet if each.is_blocked), waiting)
    return Verdict([need for each in verdicts for need in each.met or ()])


def _judge(need: Need, outcomes: Mapping[str, Json | None]) -> Verdict:
    for job, each in outcomes.items():
        if each and each["state"] != "succeeded" and (not need.metric or each["state"] == CLOSED):
            remedy = f"Mend that and run `pulumi up`, or use `trainup rerun {job}`."
            return Verdict(None, f"it waits for {job}, which {_ENDS[each['state']]}.\n  {remedy}", True)
    if going := [job for job, each in outcomes.items() if not each]:
        return Verdict(text=f"{len(going)} trials of {need.name}" if going[1:] else going[0])
    if chosen := best(need, outcomes) if need.metric else need.runs[0]:
        return Verdict([replace(need, runs=[replace(chosen, outcome=outcome("succeeded", {}))], metric="")])
    known = sorted({name for each in outcomes.values() if each for name in each["metrics"]})
    text = f"it waits for the best trial of {need.name}, but none has succeeded with a finite {need.metric}."
    others = f" Its trials have reported {listing(known, 20)}." * bool(known)
    return Verdict(None, f"{text}\n  Mend the trials or the sweep's best, and run `pulumi up`.{others}", True)
