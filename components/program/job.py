"""One job through one `up`: wait for those before it, start it or keep it, and wait for it."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pulumi

from ..doctor.wording import advice
from ..runs import edits, lifecycle
from ..runs.lifecycle import Action, Step
from ..runs.status import PATIENCE_SECONDS, RunStatus
from ..spec.problems import Problem, Refusal
from ..targets.infrastructure import Deployment
from . import job_diff, notices
from .state import JOB_TYPE
from .watch import Progress, Watch


@dataclass(frozen=True)
class TrainingJobArgs:
    deployment: Deployment
    step: Step
    watch: Watch
    after: Sequence["TrainingJob"] = ()
    waits: bool = True
    stored: Mapping[str, Any] = field(default_factory=dict)
    """Its inputs in the state."""
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> dict[str, Any]:
        return job_diff.inputs(self.step, self.stored, self.details)


class TrainingJob(pulumi.ComponentResource):
    def __init__(self, name: str, args: TrainingJobArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__(JOB_TYPE, name, args.inputs, opts)
        self._begin(name, args)

    def _begin(self, name: str, args: TrainingJobArgs) -> None:
        self._job, self._args, self._step, self._watch = name, args, args.step, args.watch
        self._progress = Progress(self)
        job_diff.declare_secrets(self, args.step.run)
        self._failure_reported = self._has_told_of_edit = False
        self._on_target = asyncio.ensure_future(self._hand_over())
        self._ending: asyncio.Future[bool] | None = None
        self.settled = asyncio.ensure_future(self._settle())
        """Done when this `up` has no more to do for the job."""

    def summary(self) -> dict[str, Any]:
        """A run that is held back shows the one that goes on. One that has yet to start shows as queued."""
        status = self._watch.statuses.get(self._job)
        if status is None or (status.ended and (status.execution < self._step.execution or not status.open)):
            status = RunStatus(self._job, self._step.run.id, self._step.execution, "queued")
        return status.summary()

    async def succeeds(self) -> bool:
        """Waits for the end of the run that the settings describe. In a preview, whether it still may."""
        if not await self._on_target:
            return False
        if pulumi.runtime.is_dry_run():
            return self._step.starts or self._watch.statuses[self._job].state in ("queued", "running", "succeeded")
        self._ending = self._ending or asyncio.ensure_future(self._wait_to_the_end())
        return await self._ending

    async def _wait_to_the_end(self) -> bool:
        await self.settled
        await self._wait("finished")
        return self._watch.statuses[self._job].state == "succeeded" and not self._has_used_an_edit()

    def _has_used_an_edit(self) -> bool:
        """A run that was kept while it went on may have come to an edited file since."""
        step, status = self._step, self._watch.statuses[self._job]
        if step.starts or not (step.edit and step.latest) or step.latest.ended or not status.ended:
            return False
        if (edit := edits.between(step.run, status, step.edit.before)).matters and not self._has_told_of_edit:
            self._has_told_of_edit = True
            self._warn(
                Problem(f"jobs.{self._job}", f"its result is out of date: {edit.why}.", "Run `pulumi up` again.")
            )
        return edit.matters

    async def _settle(self) -> None:
        if await self._on_target and self._args.waits and not pulumi.runtime.is_dry_run():
            self._watch.listeners.append(self._notice_failure)
            await self._wait(self._step.run.job.wait)
            self._has_used_an_edit()
        self.register_outputs({})

    def _notice_failure(self) -> None:
        """Also of a run that is no longer waited for, while others are."""
        if (status := self._watch.statuses[self._job]).state == "failed":
            self._fail(status)

    def _fail(self, status: RunStatus) -> None:
        if not self._failure_reported:
            self._failure_reported = True
            self._watch.fail(_failure(status), self)

    async def _hand_over(self) -> bool:
        """Whether the run that the settings describe is on the target now."""
        step = self._step
        if why := notices.why(step, job_diff.changed(step, self._args.stored) if step.starts and step.edit else ()):
            pulumi.log.info(why, self)
        if step.starts and await self._may_start():
            return await self._start()
        self._keep()
        if step.action in (Action.HOLD_BACK, Action.SKIP):
            self._warn(lifecycle.held_back(step, job_diff.changed(step, self._args.stored)))
        elif step.action is Action.KEEP and step.latest and step.latest.state in ("failed", "stopped", "unknown"):
            self._warn(_as_found(step.latest))
            return False
        return step.action is Action.KEEP

    async def _may_start(self) -> bool:
        if after := self._args.after:
            self._progress.say(f"waiting for {', '.join(job._job for job in after)}")
            outcomes = await asyncio.gather(*(job.succeeds() for job in after))
            if missing := [job._job for job, succeeded in zip(after, outcomes, strict=True) if not succeeded]:
                message = f"not started, since {' and '.join(missing)} must succeed first."
                self._warn(Problem(f"jobs.{self._job}", message, "A `pulumi up` after that starts it."))
                return False
        if self._step.action is Action.INTERRUPT:
            for problem in await self._watch.stop_all([self._watch.statuses[self._job]]):
                self._watch.fail(problem, self)
                return False
        return True

    async def _start(self) -> bool:
        try:
            started = self._args.deployment.start(self._step, self._inside())
        except Refusal as refused:
            self._keep()
            self._watch.fail(refused, self)
            return False
        if pulumi.runtime.is_dry_run():
            return True
        if isinstance(outcome := await started.future(), Refusal):
            self._watch.fail(outcome, self)
            return False
        await self._watch.refresh()
        status = self._watch.statuses.get(self._job)
        if status is None or status.execution < self._step.execution:
            message = "its run is not to be seen on the target: this update left it out, or the target is silent."
            self._warn(Problem(f"jobs.{self._job}", message, "Run `pulumi up` again."))
            return False
        return True

    def _inside(self) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self)

    def _keep(self) -> None:
        if self._step.latest and self._step.latest.open:
            try:
                self._args.deployment.keep(self._step, self._inside())
            except Refusal as refused:
                self._watch.fail(refused, self)

    async def _wait(self, until: str) -> None:
        heard_at = time.monotonic()
        while True:
            status = self._watch.statuses[self._job]
            heard_at = heard_at if status.state == "unknown" else time.monotonic()
            if self._step.starts or not status.ended:
                self._progress.warn(status)
            if status.state == "succeeded" or (status.state == "running" and until == "started"):
                self._progress.conclude(status)
                return
            if status.state in ("failed", "stopped") or status.stuck or time.monotonic() - heard_at > PATIENCE_SECONDS:
                self._fail(status)
                return
            if self._watch.failed:
                return
            self._progress.show(status)
            await self._watch.refresh()

    def _warn(self, problem: Problem) -> None:
        pulumi.log.warn(str(problem), self)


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
