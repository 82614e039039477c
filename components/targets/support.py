"""Settings that a target cannot honour are refused, or reported once; none is dropped silently."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ..spec.problems import Problem
from ..spec.settings import Settings


@dataclass(frozen=True)
class Limit:
    """Keyed by a setting (`jobs.resources.cpu`, `volumes.size`, `mirrors`) or a value (`jobs.launcher=mpirun`)."""

    why: str
    remedy: str = ""
    """With a remedy the setting is refused. Without one it is harmless."""


def refusals(settings: Settings, limits: Mapping[str, Limit]) -> Iterator[Problem]:
    for key, path, value in _used(settings):
        for limit in (limits.get(key), limits.get(f"{key}={value}")):
            if limit and limit.remedy:
                shown = str(value).lower() if isinstance(value, str | bool) else "it is set"
                yield Problem(path, f"{shown}, but {limit.why}.", limit.remedy)


def notices(settings: Settings, limits: Mapping[str, Limit]) -> Iterator[str]:
    """One line for each reason, however many jobs it concerns."""
    by_reason: dict[str, dict[str, None]] = {}
    for key, _, _ in _used(settings):
        if (limit := limits.get(key)) and not limit.remedy:
            by_reason.setdefault(limit.why, {})[key.removeprefix("jobs.")] = None
    for why, keys in by_reason.items():
        yield f"Not used on {settings.kind}: {', '.join(keys)} ({why})."


def _used(settings: Settings) -> Iterator[tuple[str, str, Any]]:
    """Yield (key, path, value) for each setting that is not at its default."""
    enabled = {name: job for name, job in settings.jobs.items() if job.enabled}
    for group, models in (("jobs", enabled), ("volumes", settings.volumes)):
        for name, model in models.items():
            for key, value in model.model_dump(by_alias=True, exclude_defaults=True, exclude={"env"}).items():
                inner = {f"{key}.{sub}": item for sub, item in value.items()} if isinstance(value, dict) else {}
                for each, item in {key: value, **inner}.items():
                    yield f"{group}.{each}", f"{group}.{name}.{each}", item
    if settings.images:
        yield "images", "images", None
    if settings.mirrors:
        yield "mirrors", "mirrors", settings.mirrors
    if settings.fill_mirrors:
        yield "fillMirrors", "fillMirrors", True
    if settings.registries:
        yield "registries", "registries", None
