"""The settings that are being put together, and the notes on what could not be carried over."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from ..node.launch.workers.environment import RESERVED
from ..spec.explain import how_to_set_secret
from ..spec.job import ENTRY_POINTS
from . import credentials
from .fields import Fields

Json = dict[str, Any]
# trainup sets these on each node.
_RENDEZVOUS = RESERVED | {"NODE_RANK"}
_INTERFACES = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")


@dataclass
class JobDraft:
    name: str
    settings: Json = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    node_rank: str | None = None
    """Given where the input describes one node of several."""
    procs: int | str = 1
    """What a torchrun in its command starts, unless its own options say."""

    def set(self, path: str, value: Any) -> None:
        put(self.settings, path, value)


def put(settings: Json, path: str, value: Any) -> None:
    *steps, last = path.split(".")
    if value not in (None, {}, []):
        for step in steps:
            settings = settings.setdefault(step, {})
        settings[last] = value


def literal(text: str) -> str:
    """The same text as a setting, in which `${volumes.NAME}` and `$${` mean something."""
    return re.sub(r"\$\{(?=volumes?\.)|(?<=\$)\$\{", "$${", text)


def name_from(text: str, default: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-_.")[:56] or default


class Draft:
    def __init__(self) -> None:
        self.target: Json = {}
        self.volumes: dict[str, Json] = {}
        self.jobs: dict[str, Json] = {}
        self.notes: dict[str, None] = {}
        self.source = ""
        self._groups: dict[str, tuple[Json, set[str]]] = {}

    def note(self, text: str) -> None:
        self.notes[f"{self.source}: {text}" if self.source else text] = None

    def note_left_over(self, fields: Fields) -> None:
        for path in fields.left_over():
            self.note(f"{path} is not carried over.")

    def add_volume(self, name: str, settings: Json) -> str:
        name = name_from(name, "data")
        name = next(each for each in _numbered(name) if self.volumes.get(each, settings) == settings)
        self.volumes[name] = settings
        return name

    def add_job(self, job: JobDraft) -> str:
        """Returns its name. The nodes of one run, which differ in little but their rank, become one job."""
        settings = self._finished(job)
        if job.node_rank is not None and (group := self._joined_group(job.node_rank, settings)):
            return group
        name = next(each for each in _numbered(name_from(job.name, "train")) if each not in self.jobs)
        self.jobs[name] = self.without_credentials(settings, f"jobs.{name}", name)
        if job.node_rank is not None:
            self._groups[name] = settings, {job.node_rank}
        return name

    def run_after(self, job: str, after: list[str]) -> None:
        earlier = dict.fromkeys([*self.jobs[job].get("after", []), *after])
        put(self.jobs[job], "after", [name for name in earlier if name != job])

    def _joined_group(self, rank: str, settings: Json) -> str | None:
        for name, (first, ranks) in self._groups.items():
            differing = [key for key in settings | first if settings.get(key) != first.get(key)]
            if rank not in ranks and len(ranks) < first.get("nodes", 1) and not {*ENTRY_POINTS, "nodes"} & {*differing}:
                if differing:
                    self.note(f"node {rank} of {name} differs in {', '.join(differing)}. All get the first node's.")
                ranks.add(rank)
                return name
        return None

    def _finished(self, job: JobDraft) -> Json:
        env = {}
        for name, value in job.env.items():
            if name in _INTERFACES:
                self.note(f"{name} is left out: trainup finds each host's interface.")
            elif name not in _RENDEZVOUS:
                env[name] = literal(value)
        first = {key: job.settings[key] for key in (*ENTRY_POINTS, "code", "args") if key in job.settings}
        return first | job.settings | ({"env": env} if env else {})

    def without_credentials(self, value: Any, path: str, job: str = "") -> Any:
        if isinstance(value, dict):
            kept = {}
            for key, item in value.items():
                name = value.get("name") if key == "value" else key if path.endswith(".env") else ""
                if isinstance(item, dict | list) or not credentials.is_credential(str(name), str(item)):
                    kept[key] = self.without_credentials(item, f"{path}.{key}", job)
                elif job and path == f"jobs.{job}.env":
                    remedy = how_to_set_secret("overrides", job, "env", key)
                    self.note(f"{key} is a credential, and is left out. {remedy}")
                else:
                    self.note(f"{path}: {name or key} is a credential, and is left out.")
            return kept
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            words, names = credentials.scrubbed(value)
            for name in names:
                self.note(f"{path}: {name} holds a credential, which is left out. Pass it as a secret in env.")
            return words
        return [self.without_credentials(item, path) for item in value] if isinstance(value, list) else value

    def config(self) -> Json:
        jobs = {
            name: job | {key: shlex.join(job[key]) for key in ("args", "command") if key in job}
            for name, job in self.jobs.items()
        }
        sections = {"target": self.target, "volumes": self.volumes, "jobs": jobs}
        return {key: value for key, value in sections.items() if value}

    def as_yaml(self) -> str:
        document = {"config": {f"trainup:{key}": value for key, value in self.config().items()}}
        return yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)


def _numbered(name: str) -> Iterator[str]:
    return (name if number == 1 else f"{name}-{number}" for number in range(1, 1_000_000))


class _Dumper(yaml.SafeDumper):
    def represent_data(self, data: Any) -> yaml.Node:
        self.represented_objects.clear()  # so that nothing becomes an anchor
        if not isinstance(data, str):
            return super().represent_data(data)
        # Pulumi reads more as numbers than PyYAML does, such as 1e-3.
        is_numeric = re.fullmatch(r"[-+.]*\d[\w.+-]*", data) and not re.fullmatch(r"\d+([KMGT]i?|[smhg])", data)
        return self.represent_scalar("tag:yaml.org,2002:str", str(data), '"' if is_numeric else None)


def size(text: str | None) -> str | int | None:
    return int(text) if text and text.isascii() and text.isdigit() else text


def mounted_at(path: str, mounts: Mapping[str, str]) -> tuple[str, str] | None:
    """What is mounted over the path, and the path within that."""
    for mount in sorted(mounts, key=len, reverse=True):
        if path == mount or path.startswith(f"{mount}/"):
            return mounts[mount], path.removeprefix(mount)
    return None
