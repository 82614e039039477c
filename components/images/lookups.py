"""Finds the digest that each tag stands for, and reports the images that are missing or cannot be pinned."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from ..spec.problems import Problem
from .bundled import BundledImage
from .crane import Crane, RegistryError
from .mirrors import is_in_a_mirror
from .needs import Log, NodeImages, R
from .references import DOCKER_HUB, parse

_UNSEEN = "If only the target reaches that registry, give it lookUp: false under trainup:registries."
Answer = str | RegistryError | None
"""A digest; why the registry would not say; or None for an image that it does not have."""

_AT_ONCE = 8


class Lookups:
    def __init__(self, crane: Crane, seconds: float = 15.0) -> None:
        self.crane, self._seconds = crane, seconds
        self.answers: dict[str, Answer] = {}
        self.bundled: dict[str, BundledImage] = {}
        """The sources for which a loaded bundle stands in."""
        self._silent: dict[str, RegistryError] = {}

    def ask(self, images: Iterable[str]) -> dict[str, Answer]:
        wanted = list(dict.fromkeys(images))
        new = [image for image in wanted if image not in self.answers]
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            self.answers.update(zip(new, pool.map(self._answer, new), strict=True))
        return {image: self.answers[image] for image in wanted}

    def _answer(self, image: str) -> Answer:
        """A registry that does not answer costs one timeout, however many images it holds."""
        registry = parse(image).registry
        if registry in self._silent:
            return self._silent[registry]
        try:
            return self.crane.digest(image, self._seconds)
        except RegistryError as error:
            if error.fault == "unreachable":
                self._silent[registry] = error
            return error


def check(
    run: R, answers: Mapping[str, Answer], nodes: NodeImages[R], mirrors: Mapping[str, str], log: Log, *, preview: bool
) -> Iterator[Problem]:
    """`answers` are the registries' about its images. Yields what it is sure to fail for, and logs the rest."""
    # A name that is written as the mirror's own has no source to be copied from.
    has_source, path = not (run.job.image and is_in_a_mirror(run.job.image, mirrors)), f"jobs.{run.name}.image"

    def unresolved(image: str, why: str, remedy: str) -> None:
        if nodes.pins_by_itself and preview:
            log.info(str(Problem(path, f"only the hosts' pull will show whether {image} exists. {why}", remedy)))
        elif not nodes.pins_by_itself and not parse(image).digest:
            lost = "If a tag moves, pods that start later may run other bytes than the first."
            message = f"{image} is not checked, and is pulled by tag. {lost} The cause: {why}"
            remedy = f"{remedy} Or write the image with its digest, as NAME@sha256:DIGEST.".lstrip()
            log.warn(str(Problem(path, message, remedy)))

    for image, answer in answers.items():
        if isinstance(answer, RegistryError):
            unresolved(image, answer.said, _UNSEEN if answer.fault == "unreachable" else answer.remedy)
        elif answer is None and nodes.has_logins_of_its_own(run):
            why = "its registry shows this machine no such image, and the pods' pull secrets are not read."
            unresolved(image, why, "Check its name, or give a login under trainup:registries.")
        elif answer is None:
            is_mirrored = has_source and is_in_a_mirror(image, mirrors)
            problem, is_fatal = missing(run.name, image, may_be_cached=nodes.may_have(image), is_mirrored=is_mirrored)
            if is_fatal:
                yield problem
            else:
                log.warn(str(problem))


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
