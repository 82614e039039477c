"""A job with plain arguments and with outputs."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from typing import Any

import pulumi

from ...spec.problems import Problem
from .. import job, job_diff
from ..state import JOB_TYPE
from .target import Settings, TrainingTarget


@dataclass(frozen=True)
class TrainingJobArgs:
    target: TrainingTarget
    job: Settings


class TrainingJob(job.TrainingJob):
    """Its outputs are its entry in `runs`, once it has started or finished as its `wait` says."""

    run: pulumi.Output[dict[str, Any] | None]
    """The whole entry; None for a job that is not enabled. In a preview, that of a new run is unknown."""
    run_id: pulumi.Output[str | None]
    state: pulumi.Output[str | None]
    release: pulumi.Output[str | None]
    world_size: pulumi.Output[int | None]
    output: pulumi.Output[str | None]
    cwd: pulumi.Output[str | None]
    logs: pulumi.Output[str | None]
    metrics: pulumi.Output[dict[str, Any] | None]

    def __init__(self, name: str, args: TrainingJobArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        args.target.admit(name, self)
        # Its target begins it later, with the rest of what the base class needs.
        self._is_begun: asyncio.Future[bool] = asyncio.get_event_loop().create_future()
        inputs: pulumi.Output[Any] = pulumi.Output.from_input(self._inputs())
        by_key = {key: inputs.apply(methodcaller("get", key)) for key in job_diff.KEYS}
        pulumi.ComponentResource.__init__(self, JOB_TYPE, name, by_key, opts)
        self._job, self.settings = name, args.job
        self._depends_on = opts.depends_on if opts else None
        self.run = pulumi.Output({self}, self._entry(), self._is_known())
        self.run_id, self.state, self.release = self._part("id"), self._part("state"), self._part("release")
        self.world_size, self.metrics = self._part("worldSize"), self._part("metrics")
        self.output, self.cwd, self.logs = self._part("output"), self._part("cwd"), self._part("logs")

    @cached_property
    def ready(self) -> pulumi.Output[list[pulumi.Resource]]:
        """For the `depends_on` of other resources than jobs. If the run has failed, `up` ends without them."""

        async def once_ready() -> list[pulumi.Resource]:
            if not await self._is_ready() and not pulumi.runtime.is_dry_run():
                raise pulumi.RunError(f"jobs.{self._job}: other resources depend on it, and it is not ready.")
            return [self]

        return pulumi.Output.from_input(once_ready())

    def begin(self, args: job.TrainingJobArgs) -> "TrainingJob":
        self._begin(self._job, args)
        self._is_begun.set_result(True)
        return self

    def is_named_in(self, other: "TrainingJob") -> bool:
        """In its `depends_on`, as far as that shows without waiting."""
        listed = other._depends_on if isinstance(other._depends_on, Sequence) else [other._depends_on]
        return any(each is self or (each is not None and each is vars(self).get("ready")) for each in listed)

    def leave_out_unless_begun(self, error: BaseException | None = None) -> None:
        """With an error, whatever waits for this job ends in it."""
        if self._is_begun.done():
            return
        if error:
            self._is_begun.set_exception(error)
        else:
            self._is_begun.set_result(False)
            self.register_outputs({})

    def _part(self, key: str) -> pulumi.Output[Any]:
        return self.run.apply(lambda entry: entry and entry[key])

    async def _inputs(self) -> dict[str, Any]:
        return self._args.inputs if await self._is_begun else {}

    async def _entry(self) -> dict[str, Any] | None:
        if not await self._is_begun:
            return None
        await self.settled
        return self.summary()

    async def _is_known(self) -> bool:
        return not (await self._is_begun and self._step.starts and pulumi.runtime.is_dry_run())

    async def _is_ready(self) -> bool:
        """An edit that is held back leaves the earlier run, which counts here."""
        entry = await self._entry()
        if entry is None or (pulumi.runtime.is_dry_run() and self._step.starts):
            return entry is not None
        return entry["state"] == "succeeded" or (entry["state"], self._step.run.job.wait) == ("running", "started")

    def _inside(self) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=self._depends_on)

    async def _may_start(self) -> bool:
        # It is known only when the resources that this depends on are there. Another job has none until it starts.
        await self.urn.future()
        listed: Any = await pulumi.Output.from_input(self._depends_on or []).future()
        jobs = [each for each in (listed if isinstance(listed, list) else [listed]) if isinstance(each, TrainingJob)]
        if missing := [each._job for each in jobs if not await each._is_ready()]:
            message = f"not started, since it depends on {' and '.join(missing)}."
            self._warn(Problem(f"jobs.{self._job}", message, "A `pulumi up` starts it once that is ready."))
            return False
        return await super()._may_start()
