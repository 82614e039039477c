"""The target of a program's jobs."""

import asyncio
import os
import sys
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar

import pulumi
from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from ...project.wrapper import REPORT_ONLY
from ...spec.problems import Refusal, refusal
from .. import engine, entry, job
from ..deployment import deploy
from .arguments import as_written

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
            raise pulumi.RunError(f"{name}: a stack has one target, and this one has {first}.\n  Use another stack.")
        self._declared[root] = name
        super().__init__("trainup:index:TrainingTarget", name, None, opts)
        self._args, self._opts = args or TrainingTargetArgs(), opts or pulumi.ResourceOptions()
        self._jobs: dict[str, TrainingJob] = {}
        self._takes_jobs = True
        self._previous = engine.PreviousState()
        self.runs = pulumi.Output.from_input(self._deploy())
        self.register_outputs({})

    def admit(self, name: str, newcomer: "TrainingJob") -> None:
        if name in self._jobs:
            raise pulumi.RunError(f"jobs.{name}: the program has two jobs of this name.\n  Rename one of them.")
        if not self._takes_jobs:
            remedy = "Declare it in the program's body, and not in an apply or after an await. depends_on delays it."
            raise pulumi.RunError(f"jobs.{name}: it comes after its target has planned all runs.\n  {remedy}")
        self._jobs[name] = newcomer

    async def _deploy(self) -> Any:
        while _program_is_paused():
            await asyncio.sleep(0.01)
        self._takes_jobs = False
        # It is known only when what this depends on is there.
        await self.urn.future()
        # Not as our children: with the names that `trainup.main` gives them, a stack can move between the two.
        beside = pulumi.ResourceOptions(parent=self._opts.parent, protect=self._opts.protect)
        beside.depends_on = self._opts.depends_on
        try:
            runs = await deploy(
                entry.prepare_stack(self._amend),
                self._previous.resources(),
                report_only=REPORT_ONLY in os.environ,
                opts=beside,
                job_for=self._job_for,
            )
        except Refusal as refused:
            engine.refuse(refused)
        for each in self._jobs.values():
            each.leave_out_unless_begun()
        return runs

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

    def _job_for(self, name: str, args: job.TrainingJobArgs) -> job.TrainingJob:
        return self._jobs[name].begin(args) if name in self._jobs else job.TrainingJob(name, args)


def _program_is_paused() -> bool:
    """A function such as `get_ami` runs the event loop in the middle of the program, and more jobs may follow it."""
    return any(frame.f_code.co_name == "_sync_await" for frame, _ in traceback.walk_stack(sys._getframe()))
