"""The images of a stack's objects and of its cluster's nodes, and the digests that a new run's objects get."""

import copy
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from ....images import needs
from ....images.needs import Need, NodeImages
from ....images.references import InvalidImageError, in_full, parse, pinned
from ....runs.run import Run
from ....spec.problems import Problem
from ..kubectl import KubernetesError
from ..objects import Object, dig, image_users, pod_specs
from ..render.platform import OPERATOR_HIDDEN_IMAGES
from . import jobs, platform
from .blueprint import Blueprint
from .jobs import Submission


def needed(blueprint: Blueprint, runs: Mapping[str, Run], *, offline: bool, with_platform: bool = True) -> list[Need]:
    """With those that the controllers add to pods by themselves."""
    unmirrored = Blueprint(blueprint.site.without_mirrors(offline=offline), blueprint.volumes)
    try:
        return needs.listed(_uses(unmirrored, runs, with_platform), blueprint.site.mirrors)
    except InvalidImageError as error:
        raise KubernetesError("target", f"{error}.", "Correct the patch or runtime that names it.") from None


def _uses(blueprint: Blueprint, runs: Mapping[str, Run], with_platform: bool) -> Iterator[tuple[str, str, str | None]]:
    for name, run in runs.items():
        for image in _named_by(jobs.submission(blueprint, run, 1).objects):
            if not (run.build and parse(image).name == parse(run.build.reference).name):
                yield image, f"jobs.{name}.image", name
    if not with_platform:
        return
    yield blueprint.site.target.helper_image, "target.helperImage", None
    for product, installation in blueprint.installations.items():
        hidden = OPERATOR_HIDDEN_IMAGES.values() if product is platform.OPERATOR else ()
        for image in (*_named_by(installation.objects), *hidden):
            yield image, product.path, None
    for name, runtime in blueprint.runtimes.items():
        for image in _named_by([runtime]):
            yield image, f"target.trainer.runtimes.{name}", None
    yield from needs.bases(run.build for run in runs.values())


class ClusterImages(NodeImages[Run]):
    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint, self._site = blueprint, blueprint.site

    def needs(self, runs: Mapping[str, Run], *, with_platform: bool) -> list[Need]:
        return needed(self._blueprint, runs, offline=False, with_platform=with_platform)

    def has_logins_of_its_own(self, run: Run) -> bool:
        pods = pod_specs(jobs.submission(self._blueprint, run, 1).objects)
        secrets = {each.get("name") for pod in pods for each in pod.get("imagePullSecrets") or []}
        return bool(secrets - {self._site.owner.pull_secret})

    def may_have(self, image: str) -> bool:
        cached, name = self._cached, pinned(image, parse(image).digest)
        return cached is None or any(name in names for names in cached)

    def pin(self, submission: Submission, run: Run) -> tuple[Submission, list[Problem]]:
        """So that every pod and every restart runs the same bytes. Warns of the images for which that cannot be."""
        digests, warnings = dict(run.pins), []
        if run.build and run.image_digest:
            digests[in_full(self._site.access.image(run.build.reference))] = run.image_digest
        workload, *support = objects = copy.deepcopy([submission.record.workload, *submission.support])
        # A template that several roles share is seen once for each.
        users = [(each, in_full(each["image"])) for each in image_users(objects)]
        for image, digest in digests.items():
            own = {id(each): each for each, name in users if name == image}.values()
            if parse(image).digest:
                continue
            if self._was_loaded(image) or any(each.get("imagePullPolicy") == "Never" for each in own):
                message = f"{image} is not pinned, since the nodes use copies that came from no registry."
                warnings.append(Problem(f"jobs.{run.name}.image", message, "See that all nodes have the same one."))
                continue
            for each in own:
                each["image"] += f"@{digest}"
        return replace(submission, record=replace(submission.record, workload=workload), support=support), warnings

    def _was_loaded(self, image: str) -> bool:
        """A node knows an image that it has pulled by the registry's digest too."""
        by_digest = f"{parse(image).name}@"
        held = [names for names in self._cached or () if image in names]
        return any(not any(name.startswith(by_digest) for name in names) for names in held)

    @cached_property
    def _cached(self) -> list[list[str]] | None:
        """The names of each image that a node reports; None for a user who may not list nodes."""
        nodes = self._site.survey.all("Node")
        return None if nodes is None else [names for node in nodes for names in images_on(node)]


def images_on(node: Object) -> Iterator[list[str]]:
    """The full names of each image that it reports. Docker's nodes report short names, and `<none>:<none>`."""
    for image in dig(node, "status", "images") or ():
        names = []
        for name in image.get("names") or ():
            with suppress(InvalidImageError):
                names.append(in_full(name))
        yield names


def is_pinned_in(workload: Object, registries: Collection[str]) -> bool:
    images = map(parse, _named_by([workload]))
    return any(image.digest and image.registry in registries for image in images)


def _named_by(objects: list[Object]) -> Iterator[str]:
    return (each["image"] for each in image_users(objects))
