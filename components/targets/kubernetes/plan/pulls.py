"""Writes digests into the objects of new runs, so that every pod and every restart runs the same bytes."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from ....images.needs import in_full
from ....images.pinning import Pulls
from ....images.references import InvalidImageError, parse, pinned
from ....spec.problems import Problem, refusal
from ..objects import Object, containers, dig, pod_specs
from ..site import Site
from .jobs import Submission


class PodPulls(Pulls):
    def __init__(self, site: Site, submissions: dict[str, Submission]) -> None:
        self._site, self._submissions = site, submissions

    def of(self, job: str) -> list[str]:
        submission = self._submissions[job]
        users = _users([submission.record.workload, *submission.support])
        try:
            return list(dict.fromkeys(in_full(each["image"]) for each in users))
        except InvalidImageError as error:
            raise refusal(f"jobs.{job}", f"{error}.", "Correct the patch or runtime that names it.") from None

    def has_logins_of_its_own(self, job: str) -> bool:
        submission = self._submissions[job]
        pods = pod_specs([submission.record.workload, *submission.support])
        secrets = {each.get("name") for pod in pods for each in pod.get("imagePullSecrets") or []}
        return bool(secrets - {self._site.owner.pull_secret})

    def may_have(self, image: str) -> bool:
        cached, name = self._cached, pinned(image, parse(image).digest)
        return cached is None or any(name in names for names in cached)

    def pin(self, job: str, digests: Mapping[str, str]) -> list[Problem]:
        submission, warnings = self._submissions[job], []
        workload, *support = objects = copy.deepcopy([submission.record.workload, *submission.support])
        # A template that several roles share is seen once for each.
        users = [(each, in_full(each["image"])) for each in _users(objects)]
        for image, digest in digests.items():
            own = {id(each): each for each, name in users if name == image}.values()
            if parse(image).digest:
                continue
            if self._was_loaded(image) or any(each.get("imagePullPolicy") == "Never" for each in own):
                message = f"{image} is not pinned, since the nodes use copies that came from no registry."
                warnings.append(Problem(f"jobs.{job}.image", message, "See that all nodes have the same one."))
                continue
            for each in own:
                each["image"] += f"@{digest}"
        self._submissions[job] = replace(
            submission, record=replace(submission.record, workload=workload), support=support
        )
        return warnings

    def _was_loaded(self, image: str) -> bool:
        """A node knows an image that it has pulled by the registry's digest too."""
        by_digest = f"{parse(image).name}@"
        held = [names for names in self._cached or () if image in names]
        return any(not any(name.startswith(by_digest) for name in names) for names in held)

    @cached_property
    def _cached(self) -> list[list[str]] | None:
        """The names of each image that a node reports; None for a user who may not list nodes."""
        nodes = self._site.survey.all("Node") if self._site.survey else None
        if nodes is None:
            return None
        reported = {tuple(each.get("names") or ()) for node in nodes for each in dig(node, "status", "images") or []}
        return [list(_in_full(names)) for names in reported]


def _in_full(names: Iterable[str]) -> Iterator[str]:
    """Docker's nodes report short names, and `<none>:<none>`."""
    for name in names:
        with suppress(InvalidImageError):
            yield in_full(name)


def is_pinned_in(workload: Object, registries: Collection[str]) -> bool:
    images = (parse(each["image"]) for each in _users([workload]))
    return any(image.digest and image.registry in registries for image in images)


def _users(objects: list[Object]) -> Iterator[Object]:
    """Containers, and a TrainJob's `trainer`, which names the image once more."""
    trainers = [dig(each, "spec", "trainer") for each in objects]
    return (each for each in (*trainers, *containers(objects)) if each and each.get("image"))
