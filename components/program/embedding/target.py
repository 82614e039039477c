"""The target of a program's jobs."""

import graphlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar

import pulumi
from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from ...project.wrapper import REPORT_ONLY
from ...spec.job import Job
from ...spec.problems import Refusal, refusal
from .. import engine, entry, job
from ..deployment import deploy
from .arguments import as_written
from .body import ProgramBody

if TYPE_CHECKING:
    from .job import TrainingJob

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
        self._previous = engine.PreviousState()
        self.runs = pulumi.Output.from_input(self._deploy(ProgramBody(), opts or pulumi.ResourceOptions()))
        self.register_outputs({})

    def admit(self, name: str, newcomer: "TrainingJob") -> None:
        if name in self._jobs:
            engine.refuse(refusal(f"jobs.{name}", "the program has two jobs of this name.", "Rename one of them."))
        if not self._takes_jobs:
            remedy = "Declare it in the program's body, and not in an apply or after an await. depends_on delays it."
            engine.refuse(refusal(f"jobs.{name}", "it comes after its target has planned all runs.", remedy))
        self._jobs[name] = newcomer

    async def _deploy(self, body: ProgramBody, opts: pulumi.ResourceOptions) -> Any:
        failure = None
        try:
            await body.finished()
            self._takes_jobs = False
            # It is known only when what this depends on is there.
            await self.urn.future()
            # Not as our children: with the names that `trainup.main` gives them, a stack can move between the two.
            beside = pulumi.ResourceOptions(parent=opts.parent, protect=opts.protect, depends_on=opts.depends_on)
            previous = self._previous.resources()
            prepared, who = entry.prepare_stack(previous, self._amend)
            self._refuse_circles(prepared.stack.settings.jobs)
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

    def _amend(self, config: dict[str, Any]) -> dict[str, Any]:
        given = {to_camel(field.name): getattr(self._args, field.name) for field in fields(self._args)}
        listed = config.get("jobs") or {}
        if not isinstance(listed, Mapping):
            return config
        for name in sorted(self._jobs.keys() & listed.keys()):
            remedy = "Rename one of them. trainup:overrides changes a job of the program."
            raise refusal(f"jobs.{name}", "it is both in the program and under trainup:jobs.", remedy)
        jobs = {name: as_written(each.settings, f"jobs.{name}") for name, each in self._jobs.items()}
        ours = {key: as_written(value, key) for key, value in given.items() if value is not None}
        return {**config, **ours, "jobs": {**listed, **jobs}}

    def _refuse_circles(self, jobs: Mapping[str, Job]) -> None:
        order = graphlib.TopologicalSorter({name: each.after for name, each in jobs.items()})
        for name, waiting in self._jobs.items():
            order.add(name, *(other for other, each in self._jobs.items() if each.is_named_in(waiting)))
        try:
            order.prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            message = f"{' waits for '.join(circle)}, so none of them could start."
            raise refusal(f"jobs.{circle[0]}", message, "Take one out of after or depends_on.") from None

    def _job_for(self, name: str, args: job.TrainingJobArgs) -> job.TrainingJob:
        return self._jobs[name].begin(args) if name in self._jobs else job.TrainingJob(name, args)
