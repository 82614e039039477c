"""Asks a target what `pulumi up` would refuse or warn of, by the very checks that `up` makes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...runs import lifecycle
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Refusal
from .. import infrastructure_for
from ..backend import Backend
from ..infrastructure import Changes
from .findings import STACK, Finding, Place, from_problems


def changes(backend: Backend, runs: Mapping[str, Run], statuses: Mapping[str, RunStatus]) -> Changes:
    """Raises Refusal where the target cannot go on looking. Pulumi's state is not read."""
    settings = backend.stack.settings
    # A run that cannot start holds no change back.
    known = {
        job: replace(status, state="stopped", open=False) if status.stuck else status
        for job, status in statuses.items()
        if job in settings.jobs
    }
    plan = lifecycle.plan(settings, runs, known)
    found: Changes = infrastructure_for(settings.kind)(backend, ()).plan(plan)
    return Changes(problems=[*plan.problems, *found.problems], warnings=found.warnings)


def strays(backend: Backend, statuses: Mapping[str, RunStatus]) -> Iterator[Finding]:
    """Only warnings, since the settings do not show the jobs that a program of the user's own declares."""
    for job, status in statuses.items():
        if job not in backend.stack.settings.jobs and not status.ended:
            remedy = "If your own program declares it, all is well. If it was removed, `up` refuses until it has ended."
            yield Place(STACK).warning("jobs", f"{job} is {status.state}, but is not in the settings.", remedy)


def findings(backend: Backend, runs: Mapping[str, Run]) -> Iterator[Finding]:
    try:
        statuses = backend.list().latest
        yield from strays(backend, statuses)
        found = changes(backend, runs, statuses)
        yield from (*from_problems(found.problems, "problem"), *from_problems(found.warnings, "warning"))
    except Refusal as refused:
        yield from from_problems(refused.problems, "problem")
