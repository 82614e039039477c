"""Jobs as components of someone else's Pulumi program. They go through the same `deploy` as those of the settings."""

import asyncio
import graphlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from operator import methodcaller
from typing import Any, ClassVar

import pulumi
from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from ...command_line import is_refresh_or_destroy, of_the_engine
from ...project.wrapper import REPORT_ONLY
from ...runs import staleness
from ...runs.lifecycle import Step
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem, Refusal, refusal
from ...targets.backend import Resources
from .. import engine, job, job_diff
from ..deployment import deploy
from ..entry import prepare_stack
from ..state import JOB_TYPE
from . import body

Settings = BaseModel | Mapping[str, Any]
"""One of the models in `trainup.spec`, or a map with the keys of a stack file."""


@dataclass(frozen=True, kw_only=True)
class TrainingTargetArgs:
    """Each stands for the `trainup:` key of its name. One that is left out comes from the stack's settings."""

    target: Settings | None = None
    volumes: Mapping[str, Settings] | None = None
    images: Mapping[str, Settings] | None = None
    mirrors: Mapping[str, str] | None = None


class TrainingTarget(pulumi.ComponentResource):
    """Prepares the target, and runs the jobs that name it once the program has declared them all."""

    runs: pulumi.Output[dict[str, Any]]
    """As the stack output of that name."""
    _declared: ClassVar[dict[object, str]] = {}

    def __init__(
        self, name: str, args: TrainingTargetArgs | None = None, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        root = pulumi.runtime.get_root_resource()
        if (first := self._declared.get(root)) is not None:
            engine.refuse(refusal(name, f"a stack has one target, and this one has {first}.", "Use another stack."))
        self._declared[root] = name
        super().__init__("trainup:index:TrainingTarget", name, None, opts)
        self._args = args or TrainingTargetArgs()
        self._jobs: dict[str, TrainingJob] = {}
        self._takes_jobs = True
        self._previous = engine.previous_state()
        self.runs = pulumi.Output.from_input(self._deploy(asyncio.current_task(), opts or pulumi.ResourceOptions()))
        self.register_outputs({})

    def admit(self, name: str, newcomer: "TrainingJob") -> None:
        if name in self._jobs:
            engine.refuse(refusal(f"jobs.{name}", "the program has two jobs of this name.", "Rename one of them."))
        if not self._takes_jobs:
            remedy = "Declare it in the program's body, and not in an apply or after an await. depends_on delays it."
            engine.refuse(refusal(f"jobs.{name}", "it comes after its target has planned all runs.", remedy))
        self._jobs[name] = newcomer

    async def _deploy(self, task: asyncio.Task[Any] | None, opts: pulumi.ResourceOptions) -> Any:
        failure = None
        try:
            await body.finished(task)
            self._takes_jobs = False
            # It is known only when what this depends on is there.
            await self.urn.future()
            # Not as our children: with the names that `trainup.main` gives them, a stack can move between the two.
            beside = pulumi.ResourceOptions(parent=opts.parent, protect=opts.protect, depends_on=opts.depends_on)
            previous = self._previous.result()
            if is_refresh_or_destroy():
                return self._only_look(previous)
            prepared, who = prepare_stack(previous, self._amend)
            self._refuse_circles(prepared.runs)
            report_only = REPORT_ONLY in os.environ
            return await deploy(prepared, who, previous, report_only=report_only, opts=beside, job_for=self._job_for)
        except Refusal as refused:
            engine.refuse(refused)
        except BaseException as error:
            failure = error
            raise
        finally:
            for each in self._jobs.values():
                each.leave_out_unless_begun(failure)

    def _only_look(self, previous: Resources) -> Any:
        """The jobs' outputs say what is on the target. The engine finds all their resources in the state."""
        runs: dict[str, Any] | None = None
        try:
            prepared, _ = prepare_stack(previous, self._amend)
            listing = prepared.backend.list()
            statuses = staleness.marked(listing.latest, prepared.stack.settings.jobs, listing.files)
            queued = {name: RunStatus(name, run.id, 0, "queued") for name, run in prepared.runs.items()}
            found = {name: each for name, each in statuses.items() if name in queued and (each.open or not each.ended)}
            runs = {name: status.summary() for name, status in (queued | found).items()}
        except Refusal:
            if of_the_engine().operation != "destroy":
                raise
        stored = job_diff.stored_in(previous)
        for name, each in self._jobs.items():
            each.stay(stored.get(name, {}), pulumi.UNKNOWN if runs is None else runs.get(name))
        return pulumi.UNKNOWN if runs is None else runs

    def _amend(self, config: dict[str, Any]) -> dict[str, Any]:
        given = {to_camel(field.name): getattr(self._args, field.name) for field in fields(self._args)}
        listed = config.get("jobs") or {}
        if not isinstance(listed, Mapping):
            return config
        for name in sorted(self._jobs.keys() & listed.keys()):
            remedy = "Rename one of them. trainup:overrides changes a job of the program."
            raise refusal(f"jobs.{name}", "it is both in the program and under trainup:jobs.", remedy)
        jobs = {name: _as_written(each.settings, f"jobs.{name}") for name, each in self._jobs.items()}
        ours = {key: _as_written(value, key) for key, value in given.items() if value is not None}
        return {**config, **ours, "jobs": {**listed, **jobs}}

    def _refuse_circles(self, runs: Mapping[str, Run]) -> None:
        graph = graphlib.TopologicalSorter[str]()
        for run in runs.values():
            graph.add(run.group, *(runs[name].group if name in runs else name for name in run.job.earlier))
        for name, waiting in self._jobs.items():
            graph.add(name, *(other for other, each in self._jobs.items() if each.is_named_in(waiting)))
        try:
            graph.prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            message = f"{' waits for '.join(circle)}, so none of them could start."
            raise refusal(f"jobs.{circle[0]}", message, "Take one out of after or depends_on.") from None

    def _job_for(self, name: str, args: job.TrainingJobArgs) -> job.TrainingJob:
        return self._jobs[name].begin(args) if name in self._jobs else job.TrainingJob(name, args)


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
        self._stored: Mapping[str, Any] = {}
        self._found: Any = None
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
            if not await self._is_ready() and not pulumi.runtime.is_dry_run() and not is_refresh_or_destroy():
                raise pulumi.RunError(f"jobs.{self._job}: other resources depend on it, and it is not ready.")
            return [self]

        return pulumi.Output.from_input(once_ready())

    def begin(self, args: job.TrainingJobArgs) -> "TrainingJob":
        self._begin(self._job, args)
        self._is_begun.set_result(True)
        return self

    def stay(self, inputs: Mapping[str, Any], entry: Any) -> None:
        """Its inputs and its entry, though it is not begun."""
        self._stored, self._found = inputs, entry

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
        return self._args.inputs if await self._is_begun else dict(self._stored)

    async def _entry(self) -> Any:
        if not await self._is_begun:
            return self._found
        await self.settled
        return self.summary(self._job)

    async def _is_known(self) -> bool:
        return not (await self._is_begun and self._starts and pulumi.runtime.is_dry_run())

    async def _is_ready(self) -> bool:
        """An edit that is held back leaves the earlier run, which counts here."""
        entry = await self._entry()
        if not (is_begun := await self._is_begun) or (pulumi.runtime.is_dry_run() and self._starts):
            return is_begun
        return entry["state"] in {"queued": ("queued", "running"), "started": ("running",)}.get(self._wait_for, ()) or (
            entry["state"] == "succeeded"
        )

    def _inside(self) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions(parent=self, depends_on=self._depends_on)

    async def _that_may_start(self, steps: Sequence[Step]) -> list[Step]:
        # It is known only when the resources that this depends on are there. Another job has none until it starts.
        await self.urn.future()
        listed: Any = await pulumi.Output.from_input(self._depends_on or []).future()
        jobs = [each for each in (listed if isinstance(listed, list) else [listed]) if isinstance(each, TrainingJob)]
        if missing := [each._job for each in jobs if not await each._is_ready()]:
            message = f"not started, since it depends on {' and '.join(missing)}."
            self._warn(Problem(f"jobs.{self._job}", message, "A `pulumi up` starts it once that is ready."))
            return []
        return await super()._that_may_start(steps)


def _as_written(value: Any, path: str) -> Any:
    """As in a stack file. A model becomes a map too, so that `trainup:overrides` can be merged over it."""
    if isinstance(value, pulumi.Output):
        raise refusal(
            path,
            "it is an Output, but a run's id and the checks before it need the value at once.",
            "Give a plain value, or a SecretStr for a secret, and order resources with depends_on.",
        )
    if isinstance(value, BaseModel):
        known, given = type(value).model_fields, value.model_fields_set
        # The kind of a target is its model's default.
        value = {field.alias or name: getattr(value, name) for name, field in known.items() if name in given} | (
            {"kind": getattr(value, "kind", None)} if path == "target" else {}
        )
    if isinstance(value, Mapping):
        return {key: _as_written(item, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_written(item, path) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
