"""What an `up` does about each job, given what the target's records say."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum

from ..node.errors import listing
from ..node.protocol import Provenance
from ..node.system import fingerprint
from ..spec.problems import Problem
from ..spec.settings import Settings
from .edits import Edit
from .run import NOT_IN_ID, Run
from .status import RunStatus

TAKE_OVER = "TRAINUP_TAKE_OVER"


class Action(Enum):
    START = "a new execution starts"
    INTERRUPT = "the running or queued execution is stopped, and a new one starts"
    KEEP = "this run is on the target already, but perhaps for files that it has not used"
    HOLD_BACK = "the job has changed, but its earlier run is left to go on"
    SKIP = "this `up` was told to leave the job as it is"


@dataclass(frozen=True)
class Step:
    run: Run
    action: Action
    latest: RunStatus | None
    """The job's latest execution before this `up`, open or closed."""
    edit: Edit | None = None
    """Where that one is open, and of another run id."""
    is_asked_for: bool = False
    """By `trainup rerun`."""
    outdated: str = ""
    """Why its latest execution will not do, though its code and settings may be the same."""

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
    """Runs that are stopped, by leave of `interrupt` or as stragglers, before anything else changes."""
    undisturbed: Mapping[str, RunStatus]
    """Runs that are going, or may be, and that this `up` must not harm."""
    problems: tuple[Problem, ...]
    leaving: tuple[RunStatus, ...] = ()
    """Open trials that are no longer in the settings. They have no resources whose deletion would close them."""

    @property
    def groups(self) -> dict[str, list[Step]]:
        """By their names in the settings: a job's step, or those of a sweep's trials."""
        groups: dict[str, list[Step]] = {}
        for step in self.steps.values():
            groups.setdefault(step.run.group, []).append(step)
        return groups

    def with_runs(self, runs: Iterable[Run]) -> "Plan":
        return replace(self, steps={**self.steps, **{run.name: replace(self.steps[run.name], run=run) for run in runs}})


def decide(run: Run, latest: RunStatus | None, edit: Edit | None = None, *, again: bool = False) -> Step:
    outdated = _outdated(run, latest) if latest and latest.open and not latest.is_damaged else ""
    if latest is None or (latest.has_lost_a_host and run.job.resume):
        action = Action.START
    elif latest.open and (latest.run_id == run.id or (edit and not edit.matters)) and not (again or outdated):
        action = Action.KEEP
    elif latest.ended:
        action = Action.START
    elif latest.is_waiting or (run.job.interrupt and latest.state != "unknown"):
        action = Action.INTERRUPT
    else:
        action = Action.HOLD_BACK
    return Step(run, action, latest, edit, again, outdated)


def _outdated(run: Run, latest: RunStatus) -> str:
    then, now = latest.provenance or Provenance(), run.provenance
    others = [job for job in {**now.after, **then.after} if now.after.get(job) != then.after.get(job)]
    if then.inputs != now.inputs and then.inputs and now.inputs:
        return f"it reads from {listing(run.job.named_jobs)}, and {listing(others, 3) or 'best'} has changed"
    if not latest.is_waiting:
        return "an earlier update has taken it out of the queue" * latest.has_given_way
    old, new = latest.origin.settings if latest.origin else run.settings, run.settings
    own = [f"its {key}" for key in sorted(NOT_IN_ID) if old.get(key) != new.get(key)]
    changed = (others if then.after else []) or own or ["a secret"] * run.has_new_secrets
    return f"it had not begun, and {listing(changed, 3)} has changed" if changed else ""


def _in_the_queue(latest: RunStatus | None) -> Provenance:
    """Of the queued execution whose place a new one would take."""
    return (latest and (latest.is_waiting or latest.has_given_way) and latest.provenance) or Provenance()


def _provenance(
    run: Run, settings: Settings, steps: Mapping[str, Step], latest: RunStatus | None, owner: str
) -> Provenance:
    after = {earlier: steps[earlier].execution for earlier in settings.before(run.job)}
    inputs = [
        (
            name,
            repr(sweep.job.best) if (sweep := settings.sweeps.get(name)) else "",
            {job: after[job] for job in settings.members(name)},
        )
        for name in run.job.named_jobs
    ]
    place = _in_the_queue(latest).submitted_at or time.time()
    digest, sweep_name = fingerprint(inputs)[:12] if inputs else "", run.sweep.name if run.sweep else ""
    return Provenance(owner, after, inputs=digest, sweep=sweep_name, submitted_at=place, resumes_once=run.resumes_once)


def plan(
    settings: Settings,
    runs: Mapping[str, Run],
    statuses: Mapping[str, RunStatus],
    skipped: Collection[str] = (),
    owner: str = "",
    edits: Mapping[str, Edit] | None = None,
    again: Collection[str] = (),
) -> Plan:
    """Nothing of the `skipped` jobs is started or stopped. New runs are marked as `owner`'s.

    A job with no entry in `edits` runs again after any change, and those in `again` even after none. With `again`,
    the only other jobs that start are those that must follow them.
    """
    steps: dict[str, Step] = {}
    for name, written in runs.items():
        run = written.resuming() if _in_the_queue(statuses.get(name)).resumes_once and name not in again else written
        marked = replace(run, provenance=_provenance(run, settings, steps, statuses.get(name), owner))
        step = decide(marked, statuses.get(name), (edits or {}).get(name), again=name in again)
        new = [earlier for earlier in marked.provenance.after if steps[earlier].starts]
        if new and step.action is Action.KEEP and step.latest and step.latest.is_waiting:
            # An execution whose host was abandoned leaves its number to the next.
            step = replace(step, action=Action.INTERRUPT, outdated=f"{listing(new, 3)} runs again")
        follows = new and (step.outdated or (not step.latest and run.job.named_jobs))
        is_left_out = name in skipped or (again and name not in again and not follows)
        steps[name] = replace(step, action=Action.SKIP) if step.starts and is_left_out else step
    stopping, undisturbed, problems, leaving = list[RunStatus](), {}, [], list[RunStatus]()
    jobs = {**settings.jobs, **{name: sweep.job for name, sweep in settings.sweeps.items()}}
    for name, status in statuses.items():
        is_left_out = name in skipped or status.sweep in skipped
        leaving += [status] * bool(status.open and status.sweep and name not in steps and not is_left_out)
        job = jobs.get(name) or jobs.get(status.sweep)
        if status.ended:
            stopping += [status] * (status.has_stragglers and name not in skipped)
            continue
        if name in steps:
            # A run that is to be interrupted goes on for as long as `up` waits with its successor for other jobs.
            earlier = (steps[each] for each in steps[name].run.provenance.after)
            if steps[name].starts and (status.is_waiting or all(map(_has_succeeded, earlier))):
                stopping.append(status)
            else:
                undisturbed[name] = status
        elif is_left_out:
            undisturbed[name] = status
        elif status.is_waiting or (job and job.interrupt and status.state != "unknown"):
            stopping.append(status)
        else:
            problems.append(_removal(status, disabled=name in jobs))
    return Plan(steps, tuple(stopping), undisturbed, tuple(problems), tuple(leaving))


def _has_succeeded(step: Step) -> bool:
    return step.action is Action.KEEP and step.latest is not None and step.latest.state == "succeeded"


def held_back(step: Step, changed: Sequence[str] = ()) -> Problem:
    name = step.run.name
    if step.action is Action.SKIP:
        return Problem(f"jobs.{name}", "it is left as it is, since this update does not include it.")
    if step.latest and step.latest.is_damaged:
        return Problem(f"jobs.{name}", f"it is left as it is: {step.latest.cause}")
    if step.latest and step.latest.state == "unknown":
        message = f"the change is held back, since its earlier run may still be going: {step.latest.cause}"
        return Problem(f"jobs.{name}", message, "Run `pulumi up` again when the target answers.")
    which = f" ({listing(changed)})" if changed else ""
    what = (
        f"{step.outdated} while it runs" if step.outdated else f"its settings or code have changed while it runs{which}"
    )
    return Problem(
        f"jobs.{name}",
        f"{what}. The run is left alone, and the change is held back.",
        f"Run `pulumi up` again when it has ended or after `trainup stop {name}`, or set interrupt: true.",
    )


def stale(status: RunStatus) -> Problem:
    remedy = f"`trainup rerun {status.job}` runs it again."
    return Problem(f"jobs.{status.job}", f"its result is stale: {status.stale}.", remedy)


def foreign(plan: Plan, statuses: Mapping[str, RunStatus], owner: str, *, is_new: bool) -> Iterator[Problem]:
    """Runs that this `up` would take for its own, or whose checkpoints it would write over."""
    for name, status in statuses.items():
        resumes = name in plan.steps and plan.steps[name].starts and plan.steps[name].run.job.resume
        if (status.open or resumes) and status.is_foreign(owner, is_new):
            yield of_another_copy(status)


def owner_of(statuses: Mapping[str, RunStatus]) -> str | None:
    """Who has started the runs on the target, the open ones before all."""
    open_first = sorted(statuses.values(), key=lambda each: not each.open)
    return next((each.provenance.owner for each in open_first if each.provenance), None)


def of_another_copy(status: RunStatus) -> Problem:
    where = f", {status.provenance.owner}" if status.provenance else ""
    return Problem(
        f"jobs.{status.job}",
        f"the target has a run of it ({status.state}) from another copy of this project{where}.",
        "Use another stack name here, or one back end in both. "
        f"If that copy is gone for good, take its runs over with `{TAKE_OVER}=true pulumi up`.",
    )


def _removal(status: RunStatus, *, disabled: bool) -> Problem:
    path, how = f"jobs.{status.job}", "disabled" if disabled else "removed"
    if status.state == "unknown":
        message = f"it was {how}, but may still be running: {status.cause}"
        return Problem(path, message, "Try again when the target answers. For a lost host, set abandon: true on it.")
    keep = "add interrupt: true to it" if disabled else "put it back with enabled: false and interrupt: true"
    keep = f"set interrupt: true on the sweep {status.sweep}" if status.sweep else keep
    return Problem(path, f"it was {how}, but is still {status.state}.", f"Run `trainup stop {status.job}`, or {keep}.")
