"""What a target does in an `up`. Each step takes what the one before it returned, and only `declare` changes it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import pulumi

from ..images.needs import NodeImages
from ..runs.lifecycle import Plan, Step
from ..runs.run import Run
from ..runs.status import RunStatus
from ..spec.problems import Problem
from .backend import Listing, Resources


@dataclass(frozen=True)
class Observation:
    listing: Listing
    """A run that the state has on an unreachable machine is `unknown`."""
    images: NodeImages[Run] | None = None
    """None where jobs run in no image."""


@dataclass(kw_only=True)
class Changes:
    """A target adds what it has worked out for `declare`."""

    problems: list[Problem] = field(default_factory=list)
    """Why this `up` must not go ahead: too few machines, or harm to a run that goes on."""
    warnings: list[Problem] = field(default_factory=list)
    copies_files: bool = False
    details: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    """By job, for its diff: what a new run gets on the target that no resource shows."""
    kept_back: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The jobs and sweeps that cannot wait for earlier ones on the target, each with the reason and a remedy."""


@dataclass(frozen=True)
class Trials:
    sweep: str
    starting: Sequence[Step]
    kept: Sequence[RunStatus]
    leaving: Sequence[RunStatus]
    """They have ended, and are to be closed."""
    secrets: Mapping[str, str] = field(repr=False)


class Deployment(ABC):
    """The platform and the volumes, once they are registered. The jobs' resources depend on them."""

    volumes: pulumi.Input[Sequence[pulumi.Resource]]
    """The resources that are done when the volumes have their files."""

    @abstractmethod
    def start(self, step: Step, opts: pulumi.ResourceOptions) -> pulumi.Output[Any]:
        """Register the job's resources for execution `step.execution`, in place of any earlier ones.

        The output resolves once the back end lists that execution; the program then waits for it. If the run could
        not be started, it resolves to the Refusal, since an exception in an output would lose the output `runs`.
        A run to be interrupted has been stopped by now. The target starts it when `step.run.needs` are met.
        For a job that has some, this is called late, from a coroutine on Pulumi's event loop.
        """

    @abstractmethod
    def keep(self, step: Step, opts: pulumi.ResourceOptions) -> None:
        """Register the resources of the open execution `step.latest` as they are, adopting any that state lacks.

        `step.run` is that execution's run only if the action is KEEP.
        """

    @abstractmethod
    def sweep(self, trials: Trials, opts: pulumi.ResourceOptions) -> pulumi.Output[Any]:
        """As `start` and `keep`, but with resources for the sweep alone, whose deletion closes all its trials.

        Pulumi writes its whole state after each step, so a resource for each trial would take quadratic time.
        """


C = TypeVar("C", bound=Changes)


class Infrastructure(ABC, Generic[C]):
    def __init__(self, backend: Any, previous: Resources) -> None:
        self.backend, self.previous = backend, previous

    @abstractmethod
    def observe(self, runs: Mapping[str, Run]) -> Observation: ...

    def poll(self) -> Listing:
        """While the `up` waits for runs. Unlike a reading verb, it may note on the target what it has seen."""
        listing: Listing = self.backend.list()
        return listing

    @abstractmethod
    def plan(self, plan: Plan) -> C: ...

    @abstractmethod
    def declare(self, changes: C, opts: pulumi.ResourceOptions) -> Deployment: ...

    @classmethod
    def obstacles_to_leaving(cls, previous: Resources, old: str, new: str) -> Iterable[Problem]:
        """For a stack whose `target.kind` has changed from this one."""
        message = f"{new}, but this stack is still up on {old}."
        return [Problem("target.kind", message, f"Run `pulumi destroy` first, or use a new stack for {new}.")]
