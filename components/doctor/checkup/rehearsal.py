"""Asks a target what `pulumi up` would refuse or warn of, by the very checks that `up` makes."""

from collections.abc import Mapping
from dataclasses import replace

from ...runs import lifecycle
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal
from ...targets.base import Target
from .findings import Finding, from_problems


def refusals(target: Target, runs: Mapping[str, Run], statuses: Mapping[str, RunStatus]) -> list[Problem]:
    """Raises Refusal where the target cannot go on looking. Pulumi's state is not read."""
    # A run that cannot start holds no change back.
    statuses = {
        job: replace(each, state="stopped", open=False) if each.stuck else each for job, each in statuses.items()
    }
    plan = lifecycle.plan(target.stack.settings.jobs, runs, statuses)
    return [*plan.problems, *target.check(plan, ())]


def findings(target: Target, runs: Mapping[str, Run]) -> list[Finding]:
    try:
        problems = refusals(target, runs, target.observer.statuses())
    except Refusal as refused:
        problems = list(refused.problems)
    return [*from_problems(problems, "problem"), *from_problems(target.warnings(), "warning")]
