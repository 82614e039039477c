"""One job or sweep through one `up`: hand it to the target or keep it, and wait for it."""

import asyncio
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pulumi

from ..doctor.wording import advice
from ..node.errors import listing
from ..runs import edits, lifecycle, ordering
from ..runs.lifecycle import Action, Step
from ..runs.status import PATIENCE_SECONDS, RunStatus
from ..spec.problems import Problem, Refusal
from ..targets.infrastructure import Deployment, Trials
from . import job_diff, notices
from .state import JOB_TYPE
from .watch import Progress, Watch


@dataclass(frozen=True)
class TrainingJobArgs:
    deployment: Deployment
    steps: Sequence[Step]
    """The job's, or those of a sweep's trials."""
    watch: Watch
    after: Mapping[str, "TrainingJob"] = field(default_factory=dict)
    """By the name of each job or trial that it comes after."""
    waits: bool = True
    stored: Mapping[str, Any] = field(default_factory=dict)
    """Its inputs in the state."""
    details: Mapping[str, Any] = field(default_factory=dict)
    leaving: Sequence[RunStatus] = ()
    waits_on_target: bool = True
    """For earlier jobs. Otherwise `up` keeps it back until those have ended."""

    @property
    def inputs(self) -> dict[str, Any]:
        return job_diff.inputs(self.steps, self.stored, self.details)


class TrainingJob(pulumi.ComponentResource):
    def __init__(self, name: str, args: TrainingJobArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(JOB_TYPE, name, args.inputs, opts)
        self._begin(name, args)

    def _begin(self, name: str, args: TrainingJobArgs) -> None:
        self._job, self._args, self._watch = name, args, args.watch
        self._steps, run = {step.run.name: step for step in args.steps}, args.steps[0].run
        self._is_sweep, self._wait_for, self._starts = bool(run.sweep), run.job.wait, any(s.starts for s in args.steps)
        self._progress = Progress(self)
        job_diff.declare_secrets(self, run)
        self._told_of_failure, self._told_of_edit = set[str](), set[str]()
        self._on_target = asyncio.ensure_future(self._hand_over())
        self._ending: asyncio.Future[None] | None = None
        self.settled = asyncio.ensure_future(self._settle())
        """Done when this `up` has no more to do for the job."""

    def summary(self, name: str) -> dict[str, Any]:
        """A run that is held back shows the one that goes on. One that has yet to start shows as queued.

        A sweep shows a trial that has not ended, else its best, else one that has not succeeded.
        """
        if name not in self._steps:
            best = ordering.best_trial(name, self._watch.settings, self._watch.statuses)
            order, entries = ["queued", "unknown", "running", "best", "failed", "stopped", "succeeded"], self._steps
            ranked = ((order.index("best" if job == best else self.summary(job)["state"]), job) for job in entries)
            return self.summary(min(ranked)[1])
        status, step = self._watch.statuses.get(name), self._steps[name]
        if status is None or (status.ended and (status.execution < step.execution or not status.open)):
            status = RunStatus(name, step.run.id, step.execution, "queued")
        return status.summary()

    async def _ended(self) -> None:
        async def wait() -> None:
            await self.settled
            await self._wait("finished", await self._on_target)

        self._ending = self._ending or asyncio.ensure_future(wait())
        await self._ending

    def _has_used_an_edit(self, name: str) -> bool:
        """A run that was kept while it went on may have come to an edited file since."""
        step, status = self._steps[name], self._watch.statuses[name]
        if not (_may_use_an_edit(step) and step.edit and status.ended):
            return False
        if (edit := edits.between(step.run, status, step.edit.before)).matters and name not in self._told_of_edit:
            self._told_of_edit.add(name)
            self._warn(Problem(f"jobs.{name}", f"its result is out of date: {edit.why}.", "Run `pulumi up` again."))
        return edit.matters

    async def _settle(self) -> None:
        names = await self._on_target
        if names and self._args.waits and not pulumi.runtime.is_dry_run():
            if self._wait_for != "queued":
                self._watch.listeners.append(lambda: self._notice_failures(names))
            await self._wait(self._wait_for, names)
            for name in names:
                self._has_used_an_edit(name)
        self.register_outputs({})

    def _notice_failures(self, names: Collection[str]) -> None:
        """Also of a run that is no longer waited for, while others are."""
        for status in (self._watch.statuses[name] for name in names):
            if status.state == "failed":
                self._fail(status)

    def _fail(self, status: RunStatus) -> None:
        if status.job not in self._told_of_failure:
            self._told_of_failure.add(status.job)
            self._watch.fail(_failure(status), self, at_once=not self._is_sweep)

    async def _hand_over(self) -> set[str]:
        """Those whose run, as the settings describe it, is on the target now. In a preview, whose would be."""
        steps, stored = self._args.steps, self._args.stored
        for reason in notices.reasons(steps, lambda step: job_diff.changed(step, stored)):
            pulumi.log.info(reason, self)
        starting = [step for step in steps if step.starts]
        started = await self._declare(starting and await self._that_may_start(starting))
        for step in (each for each in steps if not each.starts):
            if step.action in (Action.HOLD_BACK, Action.SKIP):
                self._warn(lifecycle.held_back(step, job_diff.changed(step, stored)))
            elif step.latest and (step.latest.state in ("failed", "stopped", "unknown") or self._is_blocked(step)):
                self._told_of_failure.add(step.run.name)
                self._warn(_as_found(step.latest))
        return started | {step.run.name for step in steps if step.action is Action.KEEP}

    def _is_blocked(self, step: Step) -> bool:
        """By a job before it, whose failure an earlier `up` may have reported."""
        return bool(step.latest and step.latest.stuck and step.run.provenance.after)

    async def _that_may_start(self, steps: Sequence[Step]) -> list[Step]:
        """The trials of a sweep may each come after another job."""
        missing = await self._missing(steps)
        ready = [step for step in steps if missing.isdisjoint([*step.run.provenance.after, *step.run.job.earlier])]
        if missing:
            left = sorted({step.run.name for step in steps} - {step.run.name for step in ready})
            which = f"{listing(left)}: " * bool(ready)
            message = f"{which}not started, since {listing(sorted(missing))} must succeed first."
            self._warn(Problem(f"jobs.{self._job}", message, "A `pulumi up` after that starts it."))
        interrupted = [self._watch.statuses[step.run.name] for step in ready if step.action is Action.INTERRUPT]
        for problem in await self._watch.stop_all(interrupted):
            self._watch.fail(problem, self)
            return []
        return ready

    async def _missing(self, steps: Sequence[Step]) -> set[str]:
        """The earlier jobs and sweeps that there is no use in waiting for on the target."""
        after, is_preview = self._args.after, pulumi.runtime.is_dry_run()
        missing = [name for name, job in after.items() if name not in await job._on_target]
        if self._wait_for == "queued":
            # Nobody may be there to run `up` again. If the earlier job comes to the edit, the next `up` reruns both.
            missing = [name for name in missing if not _is_held_back_in_doubt(after[name]._steps[name])]
        is_kept_back = self._is_kept_back(steps)
        if (
            after
            and is_kept_back
            and not is_preview
            and any(set(missing).isdisjoint(s.run.provenance.after) for s in steps)
        ):
            self._progress.say(f"waiting for {listing(job._job for job in after.values())}")
            await asyncio.gather(*(job._ended() for job in set(after.values())))
            there = [name for name in after if name not in missing]
            missing += [
                name for name in there if after[name]._has_used_an_edit(name) or not self._watch.statuses[name].ended
            ]
        # In a preview, how a new run of an earlier job goes is not known.
        known = {
            name: self._watch.statuses[name]
            for name, job in after.items()
            if name not in missing and not (is_preview and job._steps[name].starts)
        }
        needs = ordering.needs_of((step.run.job for step in steps), self._watch.settings, known)
        # One that waits behind a failure starts again with what has failed, and so needs no place in the queue.
        for need in (each for each in needs if ordering.verdict([each]).is_blocked):
            members = self._watch.settings.members(need.name)
            if is_kept_back or not any(after[name]._steps[name].starts for name in members):
                missing.append(need.name)
        return set(missing)

    def _is_kept_back(self, steps: Sequence[Step]) -> bool:
        """Whether `up` itself waits for the earlier jobs."""
        going = (step.latest for step in steps if step.action is Action.INTERRUPT and step.latest)
        is_in_doubt = any(_may_use_an_edit(job._steps[name]) for name, job in self._args.after.items())
        has_a_reason = is_in_doubt or any(not each.is_waiting for each in going)
        return not self._args.waits_on_target or (has_a_reason and self._wait_for != "queued")

    async def _declare(self, starting: Sequence[Step]) -> set[str]:
        """Returns those of `starting` that have reached the target."""
        deployment, steps, is_preview = self._args.deployment, self._args.steps, pulumi.runtime.is_dry_run()
        if self._args.after and not is_preview:
            known = ordering.needs_of((step.run.job for step in starting), self._watch.settings, self._watch.statuses)
            own = ([need for need in known if need.name in step.run.job.earlier] for step in starting)
            starting = [
                replace(step, run=replace(step.run, needs=each)) for step, each in zip(starting, own, strict=True)
            ]
        names = {step.run.name for step in starting}
        try:
            if self._is_sweep:
                kept = [
                    each.latest for each in steps if each.run.name not in names and each.latest and each.latest.open
                ]
                trials = Trials(self._job, starting, kept, self._args.leaving, steps[0].run.secrets)
                started = deployment.sweep(trials, self._inside())
            elif starting:
                started = deployment.start(starting[0], self._inside())
            else:
                self._keep()
                return set()
        except Refusal as refused:
            if not self._is_sweep:
                self._keep()
            self._watch.fail(refused, self)
            return set()
        if is_preview:
            return names
        if isinstance(outcome := await started.future(), Refusal):
            self._watch.fail(outcome, self)
            return set()
        if starting:
            await self._watch.refresh()
        statuses = self._watch.statuses
        seen = {name for name in names if name in statuses and statuses[name].execution >= self._steps[name].execution}
        if seen != names:
            message = "its run is not to be seen on the target: this update left it out, or the target is silent."
            self._warn(Problem(f"jobs.{self._job}", message, "Run `pulumi up` again."))
        return seen

    def _inside(self) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self)

    def _keep(self) -> None:
        if (step := self._args.steps[0]).latest and step.latest.open:
            try:
                self._args.deployment.keep(step, self._inside())
            except Refusal as refused:
                self._watch.fail(refused, self)

    async def _wait(self, until: str, names: Collection[str]) -> None:
        heard_at = dict.fromkeys(set(names) - self._told_of_failure, time.monotonic())
        while heard_at:
            for status in [self._watch.statuses[name] for name in self._steps if name in heard_at]:
                if status.state != "unknown":
                    heard_at[status.job] = time.monotonic()
                if self._steps[status.job].starts or not status.ended:
                    self._progress.warn(status)
                if self._is_done(status, until, time.monotonic() - heard_at[status.job]):
                    del heard_at[status.job]
            statuses = [self._watch.statuses[name] for name in names]
            if not heard_at:
                self._progress.conclude(statuses)
            elif self._watch.failed:
                return
            else:
                self._progress.show(statuses)
                await self._watch.refresh()

    def _is_done(self, status: RunStatus, until: str, silent_for: float) -> bool:
        has_trouble = status.state in ("failed", "stopped") or status.stuck or silent_for > PATIENCE_SECONDS
        # Whether a run that was only to be queued has failed by now is chance, unless it was refused its start.
        if has_trouble and until == "queued" and (status.started_at or status.stuck):
            self._warn(_failure(status))
        elif has_trouble:
            self._fail(status)
        return bool(has_trouble) or until == "queued" or status.state in ("succeeded", "running" * (until == "started"))

    def _warn(self, problem: Problem) -> None:
        pulumi.log.warn(str(problem), self)


def _is_held_back_in_doubt(step: Step) -> bool:
    return bool(step.action is Action.HOLD_BACK and not step.outdated and step.edit and step.edit.may_not_matter)


def _may_use_an_edit(step: Step) -> bool:
    return bool(not step.starts and step.edit and step.latest and not step.latest.ended)


def _failure(status: RunStatus) -> Problem:
    path, logs = f"jobs.{status.job}", f"`trainup logs {status.job}` shows all its output."
    if status.state == "failed":
        return Problem(path, f"the run failed. {status.cause.rstrip()}\n{advice(status.cause)}".rstrip(), logs)
    if status.state == "stopped":
        return Problem(path, "the run was stopped before its end.", _again(status))
    if status.stuck:
        message = f"the run cannot start: {status.stuck}\n{advice(status.stuck)}".rstrip()
        return Problem(path, message, "It stays queued, and starts once that is mended.")
    return Problem(path, f"the run is out of sight: {status.cause}", "It may well go on; `pulumi up` finds it again.")


def _as_found(status: RunStatus) -> Problem:
    path = f"jobs.{status.job}"
    if status.stuck:
        return Problem(path, status.stuck)
    if status.state == "unknown":
        # A cause of several lines has its remedy with it.
        remedy = "" if "\n  " in status.cause else "Run `pulumi up` again when the target answers."
        return Problem(path, f"its state is unknown: {status.cause}", remedy)
    if status.state == "stopped":
        return Problem(path, "its run was stopped, and is not started again.", _again(status))
    lines = status.cause.strip().splitlines()
    gist = " ... ".join(dict.fromkeys(lines[:1] + lines[-1:]))
    return Problem(path, f"its run failed earlier, and is not started again. {gist}".rstrip(), _again(status))


def _again(status: RunStatus) -> str:
    return f"To run it again, edit it or use `trainup rerun {status.job}`; with --resume it goes on in its folders."
