"""The images that a stack needs, and what its machines have."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Generic, Protocol, TypeVar

from .mirrors import rewrite
from .references import in_full

if TYPE_CHECKING:
    from ..spec.job import Job
    from .builds import Build
    from .bundled import BundledImage


class Log(Protocol):
    """Where `resolve` tells what it finds and does."""

    def info(self, msg: str, *, ephemeral: bool = False) -> None: ...

    def warn(self, msg: str) -> None: ...


class ImageUser(Protocol):
    """What images need to know of a run."""

    @property
    def name(self) -> str: ...
    @property
    def job(self) -> Job: ...
    @property
    def image_digest(self) -> str | None: ...
    @property
    def build(self) -> Build | None: ...
    @property
    def bundled(self) -> BundledImage | None: ...


R = TypeVar("R", bound=ImageUser)


@dataclass(frozen=True)
class Need:
    source: str
    """Where it is published, in full: docker.io/library/busybox:1.37."""
    pulled: str
    """What the target asks for, in full. The same as `source` unless a mirror covers it."""
    path: str
    """The first setting that brings it in, such as jobs.mnist.image or target.trainer."""
    jobs: tuple[str, ...] = ()
    """Those whose own pods or containers use it."""

    @property
    def is_the_platforms(self) -> bool:
        """Of a controller, a runtime or the helper, and of no job."""
        return self.path.startswith("target.")


class NodeImages(ABC, Generic[R]):
    """What `resolve` asks about a target's machines."""

    pins_by_itself: ClassVar[bool] = False
    """Whether all nodes and restarts run the same bytes even if this machine finds no digest."""

    @abstractmethod
    def needs(self, runs: Mapping[str, R], *, with_platform: bool) -> Sequence[Need]:
        """The runs' images; and if asked, those of whatever the stack installs beside them."""

    @abstractmethod
    def may_have(self, image: str) -> bool:
        """Whether a machine has a copy, or might have, and so could do without the registry."""

    def has_logins_of_its_own(self, run: R) -> bool:
        """Which this machine lacks. Some registries deny having an image to those who may not pull it."""
        return False

    def loaded(self, run: R) -> Iterable[str | None]:
        """For each machine that the run may get, the content digest of its copy of `run.build`."""
        return ()


def listed(uses: Iterable[tuple[str, str, str | None]], mirrors: Mapping[str, str]) -> list[Need]:
    """Each image once, from (image as written, path, job or None) for each use."""
    found: dict[str, tuple[str, dict[str | None, None]]] = {}
    for image, path, job in uses:
        found.setdefault(in_full(image), (path, {}))[1][job] = None
    return [
        Need(source, in_full(rewrite(source, mirrors)), path, tuple(filter(None, jobs)))
        for source, (path, jobs) in found.items()
    ]


def bases(builds: Iterable[Build | None]) -> list[tuple[str, str, None]]:
    """Their uses, for `listed`. Only a build needs them, and the built image is in no list: `up` makes it."""
    return [(base, f"images.{build.name}", None) for build in builds if build for base in build.bases]
