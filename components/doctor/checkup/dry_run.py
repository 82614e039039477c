"""Asks a target what `pulumi up` would refuse or warn of, by the very checks that `up` makes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...runs import lifecycle
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal
from ...targets.base import Target
from .findings import STACK, Finding, Place, from_problems


def refusals(target: Target, runs: Mapping[str, Run], statuses: Mapping[str, RunStatus]) -> list[Problem]:
    """Raises Refusal where the target cannot go on looking. Pulumi's state is not read."""
    jobs = target.stack.settings.jobs
    # A run that cannot start holds no change back.
    known = {
        job: replace(status, state="stopped", open=False) if status.stuck else status
        for job, status in statuses.items()
        if job in jobs
    }
    plan = lifecycle.plan(jobs, runs, known)
    return [*plan.problems, *target.check(plan, ())]


def strays(target: Target, statuses: Mapping[str, RunStatus]) -> Iterator[Finding]:
    """Only warnings, since the settings do not show the jobs that a program of the user's own declares."""
    for job, status in statuses.items():
        if job not in target.stack.settings.jobs and not status.ended:
            remedy = "If your own program declares it, all is well. If it was removed, `up` refuses until it has ended."
            yield Place(STACK).warning("jobs", f"{job} is {status.state}, but is not in the settings.", remedy)


def findings(target: Target, runs: Mapping[str, Run]) -> Iterator[Finding]:
    try:
        statuses = target.observer.statuses()
        yield from strays(target, statuses)
        yield from from_problems(refusals(target, runs, statuses), "problem")
    except Refusal as refused:
        yield from from_problems(refused.problems, "problem")
    yield from from_problems(target.warnings(), "warning")
