"""A run's record: a ConfigMap that says what was started, and later how it ended.

It exists from just before the run's workload is created until the run is closed. Closing leaves a summary
on the output claim, so that a job's executions are numbered on after a `destroy`.
"""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ....node.protocol import Provenance, State, from_json
from ....runs.run import with_image
from ....runs.status import RunStatus
from ..cluster import Cluster
from ..errors import KubernetesError
from ..names import JOB, PART, dns_label
from ..objects import Object, annotation, label

FORMAT = 1
SUBMITTED = "trainup/submitted"
IMAGE = "trainup/image"
STARTED = "trainup/started"
ENDING = "trainup/ending"
_FILES = ("run.json", "run.copy.json")
_UNREADABLE = (AttributeError, KeyError, TypeError, ValueError)
_NOTES = ("submitted", "image", "started_at", "ending")
_SUMMARY = (
    "job",
    "run_id",
    "execution",
    "state",
    "release",
    "image_digest",
    "world_size",
    "nodes",
    "output",
    "cwd",
    "logs",
    "ended_at",
)


@dataclass(frozen=True)
class Ending:
    state: State
    cause: str = ""
    metrics: Object | None = None
    attempt: int = 1
    at: float | None = None


@dataclass(frozen=True)
class Record:
    name: str
    namespace: str
    job: str
    run_id: str
    release: str | None
    """Of the code alone; the image's digest is known once a pod has started."""
    recipe: str
    execution: int
    nodes: int
    world_size: int
    output: str
    logs: str | None
    workload: Object
    pending_timeout: float
    stop_grace: float
    claim: str | None
    """None where the run's folder dies with its pods."""
    folder: str
    """On the claim."""
    helper: Object
    """A pod that can read the claim."""
    cwd: str | None = None
    provenance: Object | None = None
    # These are annotations, which are added as the run goes on.
    submitted: bool = field(default=False, compare=False)
    image: str | None = field(default=None, compare=False)
    started_at: float | None = field(default=None, compare=False)
    ending: Ending | None = field(default=None, compare=False)

    @property
    def kind(self) -> str:
        return str(self.workload["kind"])

    @property
    def suspension(self) -> Object:
        """The patch that takes the workload's pods away."""
        return {"spec": {"suspend": True} if self.kind == "TrainJob" else {"runPolicy": {"suspend": True}}}

    @property
    def metadata(self) -> Object:
        labels = {name: value for name, value in self.workload["metadata"]["labels"].items() if "trainup/" in name}
        return {"name": self.name, "namespace": self.namespace, "labels": labels}

    def status(self, state: State, **more: Any) -> RunStatus:
        _, from_a_registry, digest = (self.image or "").rpartition("@")
        return RunStatus(
            job=self.job,
            run_id=self.run_id,
            execution=self.execution,
            state=state,
            release=with_image(self.release, digest) if digest else None,
            image_digest=digest if from_a_registry else None,
            world_size=self.world_size,
            nodes=self.nodes,
            output=self.output,
            cwd=self.cwd,
            provenance=from_json(Provenance, self.provenance) if self.provenance else None,
            is_damaged=not self.run_id,
            logs=self.logs,
            started_at=self.started_at,
            native=self,
            **more,
        )


@dataclass(frozen=True)
class Closed:
    """Where a closed run's files are."""

    claim: str
    folder: str
    kind = ""


def config_map(record: Record) -> Object:
    content = {name: value for name, value in asdict(record).items() if name not in _NOTES}
    metadata = record.metadata
    metadata["labels"][PART] = "record"
    data = dict.fromkeys(_FILES, json.dumps({"format": FORMAT, **content}))
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def read_all(cluster: Cluster, namespace: str, selector: str) -> list[Record]:
    found = cluster.find("ConfigMap", namespace, labels=f"{selector},{PART}=record")
    return sorted(map(parse, found), key=lambda record: record.execution)


def note(cluster: Cluster, record: Record, values: dict[str, str]) -> None:
    cluster.annotate("ConfigMap", record.name, record.namespace, values)


def ending_note(ending: Ending) -> dict[str, str]:
    return {ENDING: json.dumps(asdict(ending))}


def parse(item: Object) -> Record:
    """A note that cannot be read is worked out again. A record of which no copy can be read has no `run_id`."""
    notes: Object = {"submitted": annotation(item, SUBMITTED) is not None, "image": annotation(item, IMAGE)}
    with suppress(*_UNREADABLE):
        notes["started_at"] = float(annotation(item, STARTED) or "")
    with suppress(*_UNREADABLE):
        notes["ending"] = Ending(**_known(Ending, json.loads(annotation(item, ENDING) or "")))
    name, namespace = item["metadata"]["name"], item["metadata"]["namespace"]
    for file in _FILES:
        with suppress(*_UNREADABLE):
            return Record(**_known(Record, _loads(item["data"][file], name)), **notes)
    blank: Object = {each.name: None for each in fields(Record)} | {"run_id": "", "nodes": 1, "stop_grace": 600}
    known = {"name": name, "namespace": namespace, "job": label(item, JOB), "execution": int(name.rpartition("-")[2])}
    blank |= {"workload": {"kind": "", "metadata": item["metadata"]}, **known, **notes}
    return Record(**blank)


def summary(tag: str, status: RunStatus) -> dict[str, str]:
    """The annotation that a closed run leaves on its claim."""
    content = {"format": FORMAT, "folder": status.native.folder, **{each: getattr(status, each) for each in _SUMMARY}}
    content["provenance"] = status.native.provenance
    return {f"{_summary_prefix(tag)}{dns_label(status.job, 48)}": json.dumps(content)}


def closed(tag: str, claim: Object) -> list[RunStatus]:
    name, found = claim["metadata"]["name"], []
    for key, text in claim["metadata"].get("annotations", {}).items():
        if key.startswith(_summary_prefix(tag)):
            try:
                content = _loads(text, key)
                content["provenance"] = (
                    from_json(Provenance, content["provenance"]) if content.get("provenance") else None
                )
                found.append(
                    RunStatus(**_known(RunStatus, content), open=False, native=Closed(name, content["folder"]))
                )
            except _UNREADABLE:
                cause = f"The annotation {key} of claim {name} is damaged.\n  Undo the edit, or remove the annotation."
                job = key.removeprefix(_summary_prefix(tag))
                found.append(
                    RunStatus(job, "", 0, "unknown", open=False, cause=cause, is_damaged=True, native=Closed(name, ""))
                )
    return found


def _summary_prefix(tag: str) -> str:
    return f"trainup/last.{tag}."


def _loads(text: str, name: str) -> Object:
    content: Object = json.loads(text)
    if content["format"] > FORMAT:
        raise KubernetesError("target", f"a newer trainup wrote {name}.", "Upgrade trainup here.")
    return content


def _known(kind: Any, content: Object) -> Object:
    return {each.name: content[each.name] for each in fields(kind) if each.name in content}
