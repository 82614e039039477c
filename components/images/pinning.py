"""The images of the runs that are about to start: whether they exist, and which digests their tags stand for."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar

from ..spec.problems import Problem
from .references import DOCKER_HUB, parse


class Pulls(ABC):
    """A target's side of this."""

    pins_by_itself: ClassVar[bool] = False
    """Whether all nodes and restarts run the same bytes even if this machine finds no digest."""

    @abstractmethod
    def of(self, job: str) -> Sequence[str]:
        """The images that the job's new run pulls, in full."""

    @abstractmethod
    def may_have(self, image: str) -> bool:
        """Whether a machine has a copy, or might have, and so could do without the registry."""

    def has_logins_of_its_own(self, job: str) -> bool:
        """Which this machine lacks. Some registries deny having an image to those who may not pull it."""
        return False

    def pin(self, job: str, digests: Mapping[str, str]) -> Iterable[Problem]:
        """Have the run use these digests. Returns warnings about the images that it cannot."""
        return ()


def missing(job: str, image: str, *, may_be_cached: bool, is_mirrored: bool) -> tuple[Problem, bool]:
    """What to say of an image that its registry does not have, and whether the run is sure to fail for it."""
    registry, path = parse(image).registry, f"jobs.{job}.image"
    message = f"{image} is missing: {registry} has no such image"
    if may_be_cached:
        return Problem(path, f"{message}. The run starts only on machines that have a copy."), False
    remedy = "Check its name and tag" + (", or set trainup:fillMirrors: true to copy it there." if is_mirrored else ".")
    # Engines are often set to ask another registry in Docker Hub's place, and each machine has its own localhost.
    if registry == DOCKER_HUB or registry.partition(":")[0] in ("localhost", "127.0.0.1"):
        return Problem(path, f"{message}, as seen from this machine.", remedy), False
    elsewhere = "If the target sees another registry by that name, give it lookUp: false under trainup:registries."
    return Problem(path, f"{message}.", f"{remedy} {elsewhere}"), True


def unresolved(job: str, images: Iterable[str], why: str, remedy: str) -> Iterator[Problem]:
    """For a target that does not pin by itself."""
    if tags := [image for image in images if not parse(image).digest]:
        lost = "If a tag moves, pods that start later may run other bytes than the first."
        yield Problem(
            f"jobs.{job}.image",
            f"{', '.join(tags)} is not checked, and is pulled by tag. {lost} The cause: {why}",
            f"{remedy} Or write the image with its digest, as NAME@sha256:DIGEST.".lstrip(),
        )
