"""From a stack's keys to its target and runs, with every check that needs no connection."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import offline
from ..runs.building import RunBuilder
from ..runs.run import Run
from ..spec.explain import Location, dotted, how_to_set_secret
from ..spec.parsing import parse
from ..spec.problems import Problem, Refusal
from . import support, target_of
from .base import Stack, Target


@dataclass(frozen=True)
class Prepared:
    target: Target
    runs: Mapping[str, Run]
    """Of the enabled jobs; a job comes after those that it waits for."""


def prepare(
    project: str,
    stack: str,
    folder: Path,
    config: Mapping[str, Any],
    known: Iterable[Problem] = (),
    home: str | None = None,
) -> Prepared:
    """Raises one Refusal with all mistakes, those in `known` included."""
    parsed = parse(config)
    settings, problems = parsed.settings, [*known, *_left_out(config), *parsed.problems]
    target = target_of(Stack(project, stack, folder, settings, home)) if settings.target else None
    volumes = {name: f"/{name}" for name in parsed.volume_names} | dict(target.volume_paths() if target else {})
    builder = RunBuilder(folder, volumes, list(target.not_code()) if target else [])
    runs = {name: run for name, job in settings.jobs.items() if job.enabled and (run := builder.build(name, job))}
    problems += builder.problems
    if settings.mirrors:
        from ..images import mirrors  # Slow to import, and few stacks have mirrors.

        problems += [Problem(f"mirrors.{key}", *rest) for key, *rest in mirrors.validate(settings.mirrors)]
    if settings.images:
        from . import built_images

        runs, found = built_images.attach(runs, settings, folder, target)
        problems += found
    if settings.registries or settings.fill_mirrors:
        from ..images import access

        problems += access.validate(settings, folder)
    if target:
        problems += [*support.refusals(settings, target.limits), *target.validate(runs)]
    if problems or not target:
        raise Refusal(problems)
    if target.loads_images and (bundle := offline.loaded(folder, stack)):
        from .hosts import bundled_images

        runs = bundled_images.attach(runs, bundle, settings.mirrors)
    return Prepared(target, runs)


def _left_out(value: Any, location: Location = ()) -> Iterator[Problem]:
    """The secrets that a bundle did not carry, and that nobody has set again."""
    if isinstance(value, Mapping | list):
        for step, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _left_out(each, (*location, step))
    elif value == offline.LEFT_OUT:
        remedy = how_to_set_secret(*location)
        if location[0] == "jobs":
            remedy = "Take it out of trainup:jobs, and set it as a secret under trainup:overrides."
        yield Problem(dotted(*location), "this secret was left out of the bundle.", remedy)
