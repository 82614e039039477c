"""Every image that a stack's objects name, and those that its controllers add to pods by themselves."""

from collections.abc import Iterator, Mapping

from ....images import needs
from ....images.references import InvalidImageError, parse
from ....runs.run import Run
from ..errors import KubernetesError
from ..objects import Object, containers, dig
from ..render.platform import OPERATOR_HIDDEN_IMAGES
from . import jobs
from .blueprint import Blueprint


def needed(blueprint: Blueprint, runs: Mapping[str, Run], *, offline: bool) -> list[needs.Need]:
    unmirrored = Blueprint(blueprint.site.without_mirrors(offline=offline), blueprint.volumes)
    try:
        return needs.listed(_uses(unmirrored, runs), blueprint.site.mirrors)
    except InvalidImageError as error:
        raise KubernetesError("target", f"{error}.", "Correct the patch or runtime that names it.") from None


def _uses(blueprint: Blueprint, runs: Mapping[str, Run]) -> Iterator[tuple[str, str, str | None]]:
    for name, run in runs.items():
        submission = jobs.submission(blueprint.job_context, run, 1)
        for image in _named_by([submission.record.workload, *submission.support]):
            if not (run.build and parse(image).name == parse(run.build.reference).name):
                yield image, f"jobs.{name}.image", name
    yield blueprint.site.target.helper_image, "target.helperImage", None
    for product, installation in blueprint.by_product.items():
        hidden = OPERATOR_HIDDEN_IMAGES.values() if product == "operator" else ()
        for image in (*_named_by(installation.objects), *hidden):
            yield image, f"target.{product}", None
    for name, runtime in blueprint.runtimes.items():
        for image in _named_by([runtime]):
            yield image, f"target.trainer.runtimes.{name}", None
    yield from needs.bases(run.build for run in runs.values())


def _named_by(objects: list[Object]) -> Iterator[str]:
    of_trainers = [dig(each, "spec", "trainer", "image") for each in objects]
    return filter(None, [*of_trainers, *(each.get("image") for each in containers(objects))])
