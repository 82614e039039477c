"""A run's record: a ConfigMap that says what was started, and later how it ended.

It exists from just before the run's workload is created until the run is closed. Closing leaves a summary
on the output claim, so that a job's executions are numbered on after a `destroy`.
"""

import json
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from ....runs.run import with_image
from ....runs.status import RunStatus, State
from ..cluster import Cluster
from ..errors import KubernetesError
from ..names import PART, dns_label
from ..objects import Object, annotation

FORMAT = 1
SUBMITTED = "trainup/submitted"
IMAGE = "trainup/image"
STARTED = "trainup/started"
ENDING = "trainup/ending"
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


def config_map(record: Record) -> Object:
    content = {name: value for name, value in asdict(record).items() if name not in _NOTES}
    metadata = record.metadata
    metadata["labels"][PART] = "record"
    data = {"run.json": json.dumps({"format": FORMAT, **content})}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def read_all(cluster: Cluster, namespace: str, selector: str) -> list[Record]:
    found = cluster.find("ConfigMap", namespace, labels=f"{selector},{PART}=record")
    return sorted(map(parse, found), key=lambda record: record.execution)


def note(cluster: Cluster, record: Record, values: dict[str, str]) -> None:
    cluster.annotate("ConfigMap", record.name, record.namespace, values)


def ending_note(ending: Ending) -> dict[str, str]:
    return {ENDING: json.dumps(asdict(ending))}


def parse(item: Object) -> Record:
    name = item["metadata"]["name"]
    try:
        ending, started = annotation(item, ENDING), annotation(item, STARTED)
        return Record(
            **_known(Record, _loads(item["data"]["run.json"], name)),
            submitted=annotation(item, SUBMITTED) is not None,
            image=annotation(item, IMAGE),
            started_at=float(started) if started else None,
            ending=Ending(**_known(Ending, json.loads(ending))) if ending else None,
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise KubernetesError(
            "target",
            f"the record of run {name} was edited and cannot be read.",
            f"Undo the edit, or delete ConfigMap {name} together with the job of that name.",
        ) from None


def summary(tag: str, status: RunStatus) -> dict[str, str]:
    """The annotation that a closed run leaves on its claim."""
    content = {"format": FORMAT, "folder": status.native.folder, **{each: getattr(status, each) for each in _SUMMARY}}
    return {f"{_summary_prefix(tag)}{dns_label(status.job, 48)}": json.dumps(content)}


def closed(tag: str, claim: Object) -> list[RunStatus]:
    name, found = claim["metadata"]["name"], []
    for key, text in claim["metadata"].get("annotations", {}).items():
        if key.startswith(_summary_prefix(tag)):
            try:
                content = _loads(text, key)
                found.append(
                    RunStatus(**_known(RunStatus, content), open=False, native=Closed(name, content["folder"]))
                )
            except (AttributeError, KeyError, TypeError, ValueError):
                message = f"the annotation {key} of claim {name} was edited and cannot be read."
                raise KubernetesError("target", message, "Undo the edit, or remove the annotation.") from None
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
