"""What an `up` does about each job, given what the target's records say."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum

from ..spec.job import Job
from ..spec.problems import Problem
from .run import Run
from .status import RunStatus


class Action(Enum):
    START = "a new execution starts"
    INTERRUPT = "the running execution is stopped, and a new one starts"
    KEEP = "this very run is on the target already"
    HOLD = "the job has changed, but its earlier run is left to go on"


@dataclass(frozen=True)
class Step:
    run: Run
    action: Action
    latest: RunStatus | None
    """The job's latest execution before this `up`, open or closed."""

    @property
    def starts(self) -> bool:
        return self.action in (Action.START, Action.INTERRUPT)

    @property
    def execution(self) -> int:
        """The number of the execution that the job has after this step."""
        return (self.latest.execution if self.latest else 0) + self.starts


@dataclass(frozen=True)
class Plan:
    steps: Mapping[str, Step]
    """For each enabled job; a job comes after those that it waits for."""
    stopping: tuple[RunStatus, ...]
    """Runs that are stopped, by leave of `interrupt`, before anything else changes."""
    undisturbed: Mapping[str, RunStatus]
    """Runs that are going, or may be, and that this `up` must not harm."""
    problems: tuple[Problem, ...]


def decide(run: Run, latest: RunStatus | None) -> Step:
    if latest is None:
        action = Action.START
    elif latest.open and latest.run_id == run.id:
        action = Action.KEEP
    elif latest.ended:
        action = Action.START
    elif run.job.interrupt and latest.state != "unknown":
        action = Action.INTERRUPT
    else:
        action = Action.HOLD
    return Step(run, action, latest)


def plan(jobs: Mapping[str, Job], runs: Mapping[str, Run], statuses: Mapping[str, RunStatus]) -> Plan:
    steps = {name: decide(run, statuses.get(name)) for name, run in runs.items()}
    stopping, undisturbed, problems = [], {}, []
    for name, status in statuses.items():
        if status.ended:
            continue
        if name in steps:
            # A run that is to be interrupted goes on for as long as its successor waits for other jobs.
            if steps[name].starts and all(_has_succeeded(steps[earlier]) for earlier in jobs[name].after):
                stopping.append(status)
            else:
                undisturbed[name] = status
        elif name in jobs and jobs[name].interrupt and status.state != "unknown":
            stopping.append(status)
        else:
            problems.append(_removal(status, disabled=name in jobs))
    return Plan(steps, tuple(stopping), undisturbed, tuple(problems))


def _has_succeeded(step: Step) -> bool:
    return step.action is Action.KEEP and step.latest is not None and step.latest.state == "succeeded"


def without_changes(plan: Plan, statuses: Mapping[str, RunStatus]) -> Plan:
    """The plan of an `up` that only reports."""
    steps = {name: replace(step, action=Action.HOLD) if step.starts else step for name, step in plan.steps.items()}
    return Plan(steps, (), {name: status for name, status in statuses.items() if not status.ended}, plan.problems)


def held_back(step: Step) -> Problem:
    name = step.run.name
    if step.latest and step.latest.state == "unknown":
        message = f"the change is held back, since its earlier run may still be going: {step.latest.cause}"
        return Problem(f"jobs.{name}", message, "Run `pulumi up` again when the target answers.")
    return Problem(
        f"jobs.{name}",
        "its settings or code have changed while it runs. The run is left alone, and the change is held back.",
        f"Run `pulumi up` again when it has ended or after `trainup stop {name}`, or set interrupt: true.",
    )


def _removal(status: RunStatus, *, disabled: bool) -> Problem:
    path, how = f"jobs.{status.job}", "disabled" if disabled else "removed"
    if status.state == "unknown":
        message = f"it was {how}, but may still be running: {status.cause}"
        return Problem(path, message, "Try again when the target answers. For a lost host, set abandon: true on it.")
    keep = "add interrupt: true to it" if disabled else "put it back with enabled: false and interrupt: true"
    return Problem(path, f"it was {how}, but is still {status.state}.", f"Run `trainup stop {status.job}`, or {keep}.")
