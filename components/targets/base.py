"""What each kind of target provides. Every method may raise Refusal, and nothing else is caught.

The package targets/KIND has the functions `observer(stack)` and `target(stack)`, which import what they
need when called (so no module there is named `target` or `observer`): `trainup status` and `trainup render`
must not pay for importing Pulumi.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ..offline import Needs

if TYPE_CHECKING:
    import pulumi

    from ..images.needs import Need
    from ..images.pinning import Pulls
    from ..runs.lifecycle import Plan, Step
    from ..runs.run import Run
    from ..runs.status import RunStatus
    from ..spec.problems import Problem
    from ..spec.settings import Settings
    from .support import Limit

Resources = Sequence[Mapping[str, Any]]
"""The resources that `pulumi stack export` lists, with secrets still encrypted."""


@dataclass(frozen=True)
class Stack:
    project: str
    name: str
    folder: Path
    """Holds Pulumi.yaml. Relative paths in the settings start here."""
    settings: Settings
    former: str | None = None
    """Its `home`, where that may not be its name."""

    @property
    def home(self) -> str:
        """PROJECT/STACK in all that it has on the target. No renaming changes it."""
        return self.former or f"{self.project}/{self.name}"

    def path(self, written: str) -> Path:
        return self.folder / os.path.expanduser(written)


@dataclass(frozen=True)
class LogBatch:
    texts: Mapping[int, str] = field(default_factory=dict)
    """New output, by node rank."""
    cursor: Any = None
    """Given back to read on from here."""
    more: bool = False


class Observer(ABC):
    """Reads and stops runs, with no Pulumi and no lock. It is called from worker threads."""

    poll_seconds: ClassVar[float] = 1.0

    def pause(self, waited: float) -> float:
        """Seconds until the next look. Each takes a little from the ranks, and after a while nobody minds a second."""
        return max(self.poll_seconds, min(1, waited / 30))

    @abstractmethod
    def statuses(self) -> dict[str, RunStatus]:
        """The latest execution of every job that has a record, open or closed; read afresh each time."""

    def warnings(self) -> Iterable[Problem]:
        """What the last `statuses` noticed that concerns no run, such as an idle host that does not answer."""
        return ()

    @abstractmethod
    def files(self) -> Mapping[str, str]:
        """By volume, a version that changes whenever an `up` copies files there; as of the last `statuses`."""

    @abstractmethod
    def logs(self, status: RunStatus, cursor: Any = None, tail: int | None = None) -> LogBatch:
        """`tail` is the number of last lines of each node to begin with, when there is no cursor."""

    @abstractmethod
    def stop(self, status: RunStatus) -> RunStatus:
        """Send SIGTERM, and return when the run has ended. Its record stays open."""


class Target(ABC):
    """The methods stand in the order in which an `up` calls them. Those before `declare` change nothing."""

    limits: ClassVar[Mapping[str, Limit]] = {}
    """The settings that this kind cannot honour: see support.py."""
    plugins: ClassVar[Sequence[str]] = ()
    """The Pulumi providers that it needs, such as `kubernetes`."""
    loads_images: ClassVar[bool] = False
    """Whether it can take a built image with no registry."""

    def __init__(self, stack: Stack, observer: Observer) -> None:
        self.stack = stack
        self.observer = observer
        self.copies_files = False
        """After `check`: whether this `up` may put files on a volume."""

    @abstractmethod
    def volume_paths(self) -> Mapping[str, str]:
        """What each `${volumes.NAME}` stands for."""

    def not_code(self) -> Iterable[Path]:
        """Folders on this machine that no snapshot may include."""
        return ()

    def validate(self, runs: Mapping[str, Run]) -> Iterable[Problem]:
        """What is wrong with the settings, as far as can be told without reaching the target."""
        return ()

    @abstractmethod
    def render(self, runs: Mapping[str, Run]) -> str:
        """What an `up` would create on an empty target, in the target's own form, with no secret."""

    def images(self, runs: Mapping[str, Run], *, surveyed: bool = False) -> Sequence[Need]:
        """Every image that the stack needs on an empty target, hidden ones included, without reaching the target.

        After `survey`, `surveyed` goes by what is there: the images of others' controllers are left out.
        """
        return ()

    def needs(self, runs: Mapping[str, Run]) -> Needs:
        """What else a bundle must hold for an empty target, besides plugins and images."""
        return Needs()

    def survey(self, previous: Resources) -> dict[str, RunStatus]:
        """Look at the target once. A run that `previous` has on an unreachable machine is `unknown`."""
        return self.observer.statuses()

    def check(self, plan: Plan, previous: Resources) -> Iterable[Problem]:
        """Why this `up` must not go ahead: too few machines, or harm to one of `plan.undisturbed`."""
        return ()

    def warnings(self) -> Iterable[Problem]:
        """What the steps above noticed that does not stop an `up`."""
        return ()

    def pulls(self, runs: Mapping[str, Run]) -> Pulls | None:
        """For the runs that `check` has passed. None where they pull no image."""
        return None

    def loaded_images(self, run: Run) -> Iterable[str | None]:
        """For each machine that the run may get, the content digest of the copy of `run.build` that it has."""
        return ()

    @abstractmethod
    def declare(self, plan: Plan, opts: pulumi.ResourceOptions) -> None:
        """Register the platform and the volumes. `start` and `keep` add their own dependencies on them."""

    @abstractmethod
    def volumes(self) -> pulumi.Input[Sequence[pulumi.Resource]]:
        """After `declare`: the resources that are done when the volumes have their files."""

    @abstractmethod
    def start(self, step: Step, opts: pulumi.ResourceOptions) -> pulumi.Output[Any]:
        """Register the job's resources for execution `step.execution`, in place of any earlier ones.

        The output resolves once the observer can see that execution; waiting for it is not the target's job.
        If the run could not be started, it resolves to the Refusal: an exception in an output would lose `runs`.
        A run to be interrupted has been stopped by now. For a job with `after`, this is called late, from a
        coroutine on Pulumi's event loop.
        """

    @abstractmethod
    def keep(self, step: Step, opts: pulumi.ResourceOptions) -> None:
        """Register the resources of the open execution `step.latest` as they are, adopting any that state lacks.

        `step.run` is that execution's run only if the action is KEEP.
        """
