"""Gives a run whose `image` names an entry of `trainup:images` that entry's build."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from .. import offline
from ..images import builds
from ..images.builds import NO_REGISTRY, Build
from ..runs.code_files import is_never_code
from ..runs.run import Run
from ..spec.images import NAME, Image
from ..spec.problems import Problem, Refusal, nearest
from ..spec.settings import Settings
from .base import Target


def attach(
    runs: Mapping[str, Run], settings: Settings, project: Path, target: Target | None
) -> tuple[dict[str, Run], list[Problem]]:
    """An image that no run uses is not read, so a project can list images that only some stacks need."""
    skipped = {os.path.abspath(path) for path in target.not_code()} if target else set()
    found, problems = dict(runs), [*_misspelt(runs, settings.images), *_named_by_runtimes(settings)]
    for name, image in settings.images.items():
        if not (users := [run for run in runs.values() if run.job.image == name]):
            continue
        try:
            image = _with_indexes_of_the_target(image, settings)
            build = builds.read(name, image, project, lambda path: str(path) in skipped or is_never_code(path))
        except Refusal as refused:
            problems += refused.problems
            continue
        if bundle := target and offline.loaded(project, target.stack.name):
            build = replace(build, bundled=bundle.file(f"built/{build.archive.name}"))
        for run in users:
            found[run.name] = replace(run, build=build, job=run.job.model_copy(update={"image": build.reference}))
        for base in settings.images.keys() & set(build.bases) - {name}:
            message = f"it starts from {base}, and one image under trainup:images cannot start from another."
            problems.append(
                Problem(f"images.{name}", message, "Make them stages of one Dockerfile, each with a target.")
            )
        if target and _needs_a_registry(target) and not build.in_registry(settings.mirrors):
            remedy = f"Set its registry, or map {NO_REGISTRY} to one under trainup:mirrors."
            problems.append(Problem(f"images.{name}", f"it has no registry, and {settings.kind} needs one.", remedy))
    return found, problems


def rendered(runs: Mapping[str, Run], target: Target) -> str:
    """As comments, so that what precedes them stays in the target's own form."""
    used = {run.build.name: run.build for run in runs.values() if run.build and "images" not in target.limits}
    return "".join(f"# {line}".rstrip() + "\n" for build in used.values() for line in _described(build, target))


def _described(build: Build, target: Target) -> Iterator[str]:
    mirrors = target.stack.settings.mirrors
    name = build.in_registry(mirrors)
    yield ""
    yield f"images.{build.name}, " + (f"pushed to {name}:" if name else f"loaded over SSH as {build.local_name}:")
    yield from (f"  {line}" for line in build.dockerfile(mirrors).splitlines())


def _needs_a_registry(target: Target) -> bool:
    return "images" not in target.limits and not target.loads_images


def _misspelt(runs: Mapping[str, Run], images: Mapping[str, Image]) -> Iterator[Problem]:
    for name, run in runs.items():
        written = run.job.image or ""
        hint = nearest(written, images) if written not in images and NAME.fullmatch(written) else ""
        if hint.startswith("Did you mean"):
            remedy = f"{hint} For Docker Hub's image, write {written}:latest."
            yield Problem(f"jobs.{name}.image", f"trainup:images has no {written}.", remedy)


def _named_by_runtimes(settings: Settings) -> Iterator[Problem]:
    trainer = getattr(settings.target, "trainer", None)
    for name, runtime in trainer.runtimes.items() if trainer else ():
        if runtime.image in settings.images:
            message = f"{runtime.image} is under trainup:images, and only jobs can name those."
            yield Problem(f"target.trainer.runtimes.{name}.image", message, "Set it as the jobs' image.")


def _with_indexes_of_the_target(image: Image, settings: Settings) -> Image:
    """Not its apt mirrors: those are for the hosts' distribution."""
    packages = getattr(settings.target, "packages", None)
    if packages is None:
        return image
    indexes = {key: getattr(image.mirrors, key) or getattr(packages, key) for key in ("pip_index", "pip_extra_indexes")}
    return image.model_copy(update={"mirrors": image.mirrors.model_copy(update=indexes)})
