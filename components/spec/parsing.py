"""From the `trainup:` keys to Settings, going on after an error so that all are reported together."""

import graphlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, SecretStr, ValidationError

from . import sweeps
from .base import Model, Name, Text, reveal
from .explain import Location, dotted, explain, shown
from .images import NAME as IMAGE_NAME
from .images import Image
from .job import ENTRY_POINTS, Job
from .problems import UNFILLED, Problem, nearest
from .promotion import Promotion
from .registries import RegistrySettings
from .settings import KINDS, Settings
from .sweeps import Sweep

KEYS = (
    *("fillMirrors", "images", "jobs", "mirrors", "notify"),
    *("overrides", "promoteFrom", "registries", "target", "volumes"),
)
M = TypeVar("M", bound=BaseModel)
_FILL_IT_IN = "Write the value in its place, or remove it."
_LIKE_A_FOLDER = re.compile(r"(?<!\$)\$\{(jobs?)\.([^}/\s]*)(\}?)")


@dataclass(frozen=True)
class Parsed:
    settings: Settings
    """Where there are problems, only what could be saved of them. `target` is None if it is wrong."""
    problems: tuple[Problem, ...]
    volume_names: tuple[str, ...]
    """Of the faulty ones too."""


class _Named(Model):
    name: Name


class _Mirrors(Model):
    mirrors: dict[str, Text]


def parse(config: Mapping[str, Any]) -> Parsed:
    parser = _Parser(config)
    kind = parser.kind()
    jobs = parser.jobs()
    volumes = parser.named("volumes")
    target, parsed_volumes = None, {}
    if kind:
        models = import_module(f".{kind}", __package__)
        target = parser.model(models.Target, {**parser.section("target"), "kind": kind}, "target")
        for name, data in volumes.items():
            if volume := parser.model(models.Volume, data, "volumes", name, salvage=True):
                parsed_volumes[name] = volume
    mirrors = parser.model(_Mirrors, {"mirrors": parser.section("mirrors")})
    settings = Settings(target, jobs, parsed_volumes, mirrors.mirrors if mirrors else {}, parser.promotion())
    settings = replace(settings, images=parser.images(), notify=parser.webhook(), sweeps=parser.sweeps)
    written = {key: config[key] for key in ("registries", "fillMirrors") if config.get(key) not in (None, "")}
    if written and (access := parser.model(RegistrySettings, written)):
        settings = replace(settings, registries=access.registries, fill_mirrors=access.fill_mirrors)
    return Parsed(settings, tuple(dict.fromkeys(parser.problems)), tuple(volumes))


def merged(base: Any, override: Any) -> Any:
    """Maps merge key by key, null takes a key away, and anything else replaces."""
    if not isinstance(base, Mapping) or not isinstance(override, Mapping):
        return override
    both = {**base, **{key: merged(base.get(key), value) for key, value in override.items()}}
    return {key: value for key, value in both.items() if key not in base or override.get(key, key) is not None}


class _Parser:
    def __init__(self, config: Mapping[str, Any]) -> None:
        self.config = config
        self.sweeps: dict[str, Sweep] = {}
        self.problems = [
            Problem(key, "there is no such setting.", nearest(key, KEYS)) for key in config if key not in KEYS
        ]

    def add(self, path: str, message: str, remedy: str) -> None:
        self.problems.append(Problem(path, message, remedy))

    def section(self, key: str) -> Mapping[str, Any]:
        value = self.config.get(key)
        if isinstance(value, Mapping):
            return value
        if value not in (None, ""):
            remedy = "Write it like {kind: local}." if key == "target" else "Give each entry a name, as its key."
            self.add(key, f"{shown(value)} must be a map of keys to values.", remedy)
        return {}

    def kind(self) -> str | None:
        target = self.section("target")
        kind = target.get("kind") or ("local" if set(target) <= {"kind", "workDir", "python"} else None)
        if kind in KINDS:
            return str(kind)
        message = f"{shown(kind)} is not a kind of target." if kind else "it is missing."
        self.add("target.kind", message, nearest(str(kind or ""), KINDS, "kinds"))
        return None

    def promotion(self) -> Promotion | None:
        written = self.config.get("promoteFrom")
        if written in (None, ""):
            return None
        in_full = written if isinstance(written, Mapping) else {"stack": written}
        promotion = self.model(Promotion, in_full, "promoteFrom")
        if promotion is None:
            return None
        jobs = [*self.section("jobs"), *(trial for sweep in self.sweeps.values() for trial in sweep.trials)]
        for job in promotion.gates.keys() - set(jobs):
            self.add(f"promoteFrom.gates.{job}", "there is no such job.", nearest(job, jobs, "jobs"))
        for job in promotion.gates.keys() & self.sweeps.keys():
            remedy = "Put it on one of its trials, or on a job that evaluates the best."
            self.add(f"promoteFrom.gates.{job}", "it is a sweep, which has no metrics of its own.", remedy)
        return promotion

    def webhook(self) -> str:
        """An error never shows the value, which is a credential even where it is not marked as a secret."""
        written = self.config.get("notify")
        url = reveal(written).strip() if isinstance(written, str | SecretStr) else written
        with suppress(ValueError):
            if isinstance(url, str) and url.isascii() and url.isprintable() and " " not in url:
                parts = urlsplit(url)
                if not url or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
                    return url
        if url is not None:
            remedy = "Give one such as https://hooks.example.com/abc, with `pulumi config set --secret trainup:notify`."
            self.add("notify", "it is not the URL of a webhook.", remedy)
        return ""

    def images(self) -> dict[str, Image]:
        images = {}
        for name, data in self.named("images").items():
            if not IMAGE_NAME.fullmatch(name):
                remedy = "Use lower-case letters and digits, with a dot, - or _ between them."
                self.add(f"images.{name}", "Docker takes no such name for an image.", remedy)
            elif image := self.model(Image, data, "images", name):
                images[name] = image
        return images

    def named(self, key: str) -> dict[str, Any]:
        entries, by_folded = {}, dict[str, str]()
        for name, data in self.section(key).items():
            try:
                _Named(name=name)
            except ValidationError as error:
                [complaint] = explain(error, _Named, {}, (key,)).values()
                self.add(f"{key}.{name}", *complaint)
                continue
            if (first := by_folded.setdefault(name.lower(), name)) != name:
                message = f"it differs from {first} only in case, which some file systems ignore."
                self.add(f"{key}.{name}", message, "Rename one of them.")
            entries[name] = {} if data is None else data
        return entries

    def model(self, model: type[M], data: Any, *path: str, override: Any = None, salvage: bool = False) -> M | None:
        """With `salvage` it tries again without the faulty keys, so that the other settings can still be checked."""
        found = {where: (f"{marks} is not filled in.", _FILL_IT_IN) for where, marks in _unfilled(data)}
        try:
            valid = model.model_validate(data, by_name=False)
            if not found:
                return valid
        except ValidationError as error:
            found = explain(error, model, data, path) | found
        for where, complaint in found.items():
            prefix = ("overrides", *path[1:]) if override and _sets(override, where) else path
            self.add(dotted(*prefix, *where), *complaint)
        if salvage and isinstance(data, Mapping):
            faulty = {where[0] for where in found if where}
            with suppress(ValidationError):
                return model.model_validate({key: data[key] for key in data if key not in faulty}, by_name=False)
        return None

    def jobs(self) -> dict[str, Job]:
        written, overrides = self.named("jobs"), self.section("overrides")
        for name in overrides.keys() - written.keys():
            self.add(f"overrides.{name}", "there is no such job.", nearest(name, written, "jobs"))
        jobs = {}
        for name, data in written.items():
            if job := self._job(name, data, overrides.get(name)):
                jobs[name] = job
        groups = {name: self._trials(name, job) if job.matrix else {name: job} for name, job in jobs.items()}
        owners, taken = dict(zip(written, written, strict=True)), {name.lower() for name in written}
        for sweep in self.sweeps.values():
            for trial in sweep.trials:
                if trial.lower() in taken:
                    self.add(f"jobs.{sweep.name}", f"its trial {trial} is named like another job.", "Rename one.")
                owners[trial] = sweep.name
                taken.add(trial.lower())
        for name, group in groups.items():
            for job in (each for each in group.values() if each.enabled):
                self._check_earlier(name, job, owners, jobs)
        graph = {
            name: {owners[earlier] for job in group.values() for earlier in job.earlier if earlier in owners}
            for name, group in groups.items()
        }
        return {name: job for each in self._in_order(graph) for name, job in groups.get(each, {}).items()}

    def _trials(self, name: str, job: Job) -> Mapping[str, Job]:
        if found := list(sweeps.problems(name, job)):
            self.problems += found
            return {}
        self.sweeps[name] = sweeps.expand(name, job)
        return self.sweeps[name].trials

    def _check_earlier(self, name: str, job: Job, owners: Mapping[str, str], jobs: Mapping[str, Job]) -> None:
        for earlier in job.earlier:
            path, other = f"jobs.{name}" + ".after" * (earlier in job.after), jobs.get(owners.get(earlier, ""))
            if earlier not in owners:
                self.add(path, f"there is no job {earlier}.", nearest(earlier, owners, "jobs"))
            elif other and not other.enabled:
                remedy = f"Disable {name} too, or set its after to [] under trainup:overrides."
                remedy = f"Disable {name} too, or give it another path." if earlier in job.named_jobs else remedy
                self.add(path, f"{earlier} is disabled, so {name} would never start.", remedy)
            elif other and earlier in self.sweeps and earlier in job.named_jobs and not other.best:
                remedy = f"Give {earlier} a best, such as {{min: val_loss}}, or name one of its trials."
                self.add(f"jobs.{name}", f"it names a folder of {earlier}, which is a sweep and has many.", remedy)
        for found in (each for text in job.texts for each in _LIKE_A_FOLDER.finditer(text)):
            is_right = found[1] == "jobs" and found[3] and found[2].endswith((".output", ".cwd"))
            if not is_right and not owners.keys().isdisjoint([found[2], found[2].rpartition(".")[0]]):
                remedy = "Write ${jobs.NAME.output} or ${jobs.NAME.cwd}, or $${ for ${."
                self.add(f"jobs.{name}", f"{found[0]} is mistyped.", remedy)

    def _job(self, name: str, data: Any, override: Any) -> Job | None:
        if override is not None and not isinstance(override, Mapping):
            remedy = "Write it like {nodes: 2}, or {enabled: false} to leave the job out."
            self.add(f"overrides.{name}", f"{shown(override)} must be a map.", remedy)
        changes = override if isinstance(override, Mapping) else {}
        if isinstance(data, Mapping):
            if set(data) == {"env"} and not changes.keys() & set(ENTRY_POINTS):
                why = "A value set under trainup:jobs in a stack replaces all the jobs of Pulumi.yaml."
                path = f"trainup:overrides.{name}.env.NAME"
                remedy = f"Run `pulumi config rm trainup:jobs`, and set it at the path {path} instead."
                self.add(f"jobs.{name}", f"it has only env. {why}", remedy)
                return None
            if any(changes.get(key) for key in ENTRY_POINTS):
                data = {key: value for key, value in data.items() if key not in ENTRY_POINTS}
            data = merged(data, changes)
        # Without a setting that is still to be filled in, its matrix might seem unused.
        return self.model(Job, data, "jobs", name, override=changes, salvage=not any(_unfilled(data)))

    def _in_order(self, graph: Mapping[str, set[str]]) -> list[str]:
        try:
            return list(graphlib.TopologicalSorter({name: sorted(each) for name, each in graph.items()}).static_order())
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
            message = f"{' after '.join(cycle)} is a circle, so none of them could start."
            self.add(f"jobs.{cycle[0]}.after", message, "Remove one of these.")
            return list(graph)


def _unfilled(data: Any, *where: str | int) -> Iterator[tuple[Location, str]]:
    if isinstance(data, str) and (marks := UNFILLED.findall(data)):
        yield where, " and ".join(dict.fromkeys(marks))
    elif isinstance(data, Mapping | list):
        for step, item in data.items() if isinstance(data, Mapping) else enumerate(data):
            yield from _unfilled(item, *where, step)


def _sets(override: Any, location: Location) -> bool:
    for step in location:
        if not isinstance(override, Mapping):
            return True
        if step not in override:
            return False
        override = override[step]
    return bool(location)
