"""Pins the tags of the runs that are about to start, and reports their images that are missing."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import pulumi

from ..images import pinning
from ..images.crane import RegistryError
from ..images.lookups import Answer
from ..images.mirrors import is_in_a_mirror, rewrite
from ..images.pinning import Pulls
from ..images.references import parse
from ..runs.run import Run
from ..spec.problems import Problem, refuse_any

_UNSEEN = "If only the target reaches that registry, give it lookUp: false under trainup:registries."


class Pins:
    def __init__(
        self, starting: Mapping[str, Run], pulls: Pulls, mirrors: Mapping[str, str], unseen: Collection[str]
    ) -> None:
        self._runs, self._pulls, self._mirrors = starting, pulls, mirrors
        self._wanted = {
            job: [
                each for each in pulls.of(job) if parse(each).registry not in unseen and not self._is_built(each, run)
            ]
            for job, run in starting.items()
        }

    @property
    def images(self) -> list[str]:
        """Those to ask the registries about."""
        return [image for images in self._wanted.values() for image in images]

    def settle(self, answers: Mapping[str, Answer]) -> None:
        """Raises Refusal if a run is sure to fail for a missing image."""
        refuse_any(problem for job in self._wanted for problem in self._pin(job, answers))

    def give_up(self, why: Problem) -> None:
        for job, images in self._wanted.items():
            self._say_unresolved(job, images, why.message, why.remedy)

    def _is_built(self, image: str, run: Run) -> bool:
        return run.build is not None and parse(image).name == parse(rewrite(run.build.reference, self._mirrors)).name

    def _pin(self, job: str, answers: Mapping[str, Answer]) -> Iterator[Problem]:
        written, digests = self._runs[job].job.image, {}
        # A name that is written as the mirror's own has no source to be copied from.
        has_source = not (written and is_in_a_mirror(written, self._mirrors))
        for image in self._wanted[job]:
            if isinstance(answer := answers[image], str):
                digests[image] = answer
            elif isinstance(answer, RegistryError):
                remedy = _UNSEEN if answer.fault == "unreachable" else answer.remedy
                self._say_unresolved(job, [image], answer.said, remedy)
            elif self._pulls.has_logins_of_its_own(job):
                why = "its registry shows this machine no such image, and the pods' pull secrets are not read."
                self._say_unresolved(job, [image], why, "Check its name, or give a login under trainup:registries.")
            else:
                held, mirrored = self._pulls.may_have(image), has_source and is_in_a_mirror(image, self._mirrors)
                problem, is_fatal = pinning.missing(job, image, may_be_cached=held, is_mirrored=mirrored)
                if is_fatal:
                    yield problem
                else:
                    pulumi.log.warn(str(problem))
        for warning in self._pulls.pin(job, digests):
            pulumi.log.warn(str(warning))

    def _say_unresolved(self, job: str, images: Sequence[str], why: str, remedy: str) -> None:
        if not self._pulls.pins_by_itself:
            for problem in pinning.unresolved(job, images, why, remedy):
                pulumi.log.warn(str(problem))
        elif images and pulumi.runtime.is_dry_run():
            message = f"only the hosts' pull will show whether {images[0]} exists. {why}"
            pulumi.log.info(str(Problem(f"jobs.{job}.image", message, remedy)))
