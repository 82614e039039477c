"""A run's record: a ConfigMap that says what was started, and later how it ended.

It exists from just before the run's workload is created until the run is closed. Closing leaves a summary
on the output claim, so that a job's executions are numbered on after a `destroy`.
"""

import base64
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, fields
from pathlib import PurePosixPath
from typing import Any

from ....node.protocol import Event, Notes, Origin, Provenance, Report, RunRecord, State, from_json
from ....node.queue.in_cluster import ENDING, REPORTS, SUBMITTED, WAITS
from ....runs.events import fold
from ....runs.run import with_image
from ....runs.status import RunStatus
from ..cluster import Cluster
from ..kubectl import KubernetesError
from ..names import JOB, PART, dns_label, job_label
from ..objects import Object, annotation, dig, label

FORMAT = 1
_IMAGE = "trainup/image"
_STARTED = "trainup/started"
_FILES = ("run.json", "run.copy.json")
_UNREADABLE = (AttributeError, KeyError, TypeError, ValueError)
_SUMMARY = ("job", "run_id", "execution", "release", "image_digest", "world_size", "nodes", "output", "cwd", "logs")
# A claim's annotations are limited in size. Of executions before these, only their nodes' reports tell.
_STATES_KEPT = 20
_IMAGES_KEPT = 100


@dataclass(frozen=True)
class Ending:
    state: State
    cause: str = ""
    metrics: Object | None = None
    attempt: int = 1
    at: float | None = None
    events: Sequence[Object] = ()
    """What lasts of its nodes' own."""
    started_at: float | None = None
    """For a run whose pods were gone before anybody looked."""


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
    origin: Object | None = None
    gpu_resource: str = "nvidia.com/gpu"
    terms: Object | None = None
    """On which a waiter in the cluster creates its workload. Pulumi then has no resource for that."""
    # These are annotations, which are added as the run goes on.
    submitted: bool = field(default=False, compare=False)
    image: str | None = field(default=None, compare=False)
    started_at: float | None = field(default=None, compare=False)
    ending: Ending | None = field(default=None, compare=False)
    waits: tuple[str, bool] | None = field(default=None, compare=False)
    """From its waiter: for what, and whether in vain."""
    reports: Sequence[Object] = field(default=(), compare=False)
    """Of its nodes, if its waiter has deleted them."""
    created_at: str = field(default="", compare=False)
    # And these are for a closed run.
    open: bool = field(default=True, compare=False)
    earlier: dict[str, State] = field(default_factory=dict, compare=False)
    """How the job's executions before it ended, by the names of their folders."""
    images: dict[str, str | None] = field(default_factory=dict, compare=False)
    """The image's digest from each execution on with which it changed."""

    @property
    def kind(self) -> str:
        return str(self.workload["kind"])

    @property
    def suspension(self) -> Object:
        """The patch with which the workload gets no pods."""
        return {"spec": {"suspend": True} if self.kind == "TrainJob" else {"runPolicy": {"suspend": True}}}

    @property
    def metadata(self) -> Object:
        # A damaged record has the labels of its ConfigMap.
        found = self.workload["metadata"]["labels"].items()
        labels = {name: value for name, value in found if "trainup/" in name and name != PART}
        return {"name": self.name, "namespace": self.namespace, "labels": labels}

    def status(self, *events: Event) -> RunStatus:
        """`events` tell of a run that goes on. Without any, its ending does."""
        _, from_a_registry, digest = (self.image or "").rpartition("@")
        release = with_image(self.release, digest) if digest else None
        made = {
            "release": release if self.open else self.release,
            "provenance": from_json(Provenance, self.provenance) if self.provenance else None,
            "origin": from_json(Origin, self.origin) if self.origin else None,
            "notes": Notes(self.name or "", image_digest=digest if from_a_registry else None),
        }
        if not events and (end := self.ending):
            told = (Event("metrics", value=end.metrics), *(from_json(Event, each) for each in end.events))
            events = (*told, Event(end.state, 0, end.at, end.attempt, end.cause))
        started = [Event("started", 0, self.started_at, 1, value=self.world_size)] if self.started_at else []
        return fold(Report(RunRecord(**_known(RunRecord, vars(self) | made)), [*started, *events], self.open), self)


def _partial(**known: Any) -> Record:
    """For a run that is closed, or whose record is damaged."""
    blank: Object = {each.name: None for each in fields(Record) if each.compare}
    blank |= {"run_id": "", "nodes": 1, "stop_grace": 600, "workload": {"kind": ""}}
    return Record(**_known(Record, blank | known))


def config_map(record: Record) -> Object:
    content = {each.name: getattr(record, each.name) for each in fields(record) if each.compare}
    metadata = record.metadata
    metadata["labels"][PART] = "record"
    data = dict.fromkeys(_FILES, json.dumps({"format": FORMAT, **content}))
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def read_all(cluster: Cluster, namespace: str, selector: str) -> list[Record]:
    found = cluster.find("ConfigMap", namespace, labels=f"{selector},{PART}=record")
    return sorted(map(parse, found), key=lambda record: record.execution)


def note(cluster: Cluster, record: Record, **news: Any) -> None:
    """Add those of `submitted`, `image`, `started_at` and `ending` that the record lacks."""
    keys = {"submitted": SUBMITTED, "image": _IMAGE, "started_at": _STARTED, "ending": ENDING}
    notes = {
        keys[name]: value if isinstance(value, str) else json.dumps(value, default=asdict)
        for name, value in news.items()
        if value and value != getattr(record, name)
    }
    if notes:
        cluster.annotate("ConfigMap", record.name, record.namespace, notes)


def parse(item: Object) -> Record:
    """A note that cannot be read is worked out again. A record of which no copy can be read has no `run_id`."""
    notes: Object = {"submitted": annotation(item, SUBMITTED) is not None, "image": annotation(item, _IMAGE)}
    with suppress(*_UNREADABLE):
        notes["started_at"] = float(annotation(item, _STARTED) or "")
    with suppress(*_UNREADABLE):
        notes["ending"] = Ending(**_known(Ending, json.loads(annotation(item, ENDING) or "")))
    for field_name, note_key in (("waits", WAITS), ("reports", REPORTS)):
        with suppress(*_UNREADABLE):
            notes[field_name] = tuple(json.loads(annotation(item, note_key) or ""))
    notes["created_at"] = item["metadata"].get("creationTimestamp", "")
    name, namespace = item["metadata"]["name"], item["metadata"]["namespace"]
    for file in _FILES:
        with suppress(*_UNREADABLE):
            return Record(**_known(Record, _loads(item["data"][file], name)), **notes)
    known = {"name": name, "namespace": namespace, "job": label(item, JOB), "execution": int(name.rpartition("-")[2])}
    return _partial(**known, workload={"kind": "", "metadata": item["metadata"]}, **notes)


def summaries(tag: str, statuses: Sequence[RunStatus], claim: Object) -> dict[str, str | None]:
    """The annotations that runs leave on their claim when they are closed, in place of their jobs' last ones."""
    lasts = {each.job: each for each in closed(tag, claim)}
    return _changed(tag, claim, [(each, _summary(each, lasts.get(each.job))) for each in statuses])


def _changed(tag: str, claim: Object, changes: Iterable[tuple[RunStatus, str | None]]) -> dict[str, str | None]:
    """Those of a sweep's trials share one annotation, compressed, since all of a claim's must fit 256 KiB."""
    found, packs = dict[str, str | None](), _packs(tag, claim)
    touched = set[str]()
    for status, text in changes:
        key = _summary_key(tag, status)
        touched.update(name for name, pack in packs.items() if pack.pop(key, None))
        found[key] = None if status.sweep else text
        if status.sweep and text:
            touched.add(name := f"{_pack_prefix(tag)}{dns_label(status.sweep, 46)}")
            packs.setdefault(name, {})[key] = text
    for name in touched:
        found[name] = (
            base64.b64encode(zlib.compress(json.dumps(packs[name]).encode(), 9)).decode() if packs[name] else None
        )
    return found


def _packs(tag: str, claim: Object) -> dict[str, dict[str, str]]:
    found = {}
    for key, text in claim["metadata"].get("annotations", {}).items():
        if key.startswith(_pack_prefix(tag)):
            try:
                found[key] = dict(json.loads(zlib.decompress(base64.b64decode(text))))
            except (*_UNREADABLE, zlib.error):
                message = f"The annotation {key} of claim {claim['metadata']['name']} is damaged."
                raise KubernetesError("target", message, "Undo the edit, or remove the annotation.") from None
    return found


def _all_summaries(tag: str, claim: Object) -> Mapping[str, str]:
    packed = {key: text for pack in _packs(tag, claim).values() for key, text in pack.items()}
    return {**claim["metadata"].get("annotations", {}), **packed}


def _summary(status: RunStatus, last: Record | None) -> str:
    earlier, images = dict[str, State](), dict[str, str | None]()
    if last and last.ending and last.run_id:
        earlier = {**last.earlier, PurePosixPath(last.folder).name: last.ending.state}
        images = last.images or {str(last.execution): (last.image or "").lstrip("@") or None}
    if [*images.values()][-1:] != [status.image_digest]:
        images = {**images, str(status.execution): status.image_digest}
    content = {"format": FORMAT, **{each: getattr(status, each) for each in _SUMMARY}}
    content |= {"state": status.state if status.ended else "stopped", "ended_at": status.ended_at}
    content |= {"folder": status.native.folder, "provenance": status.native.provenance}
    content["earlier"] = dict(list(earlier.items())[-_STATES_KEPT:])
    content["images"] = dict(list(images.items())[-_IMAGES_KEPT:])
    return json.dumps(content)


def without(tag: str, claim: Object, gone: Sequence[RunStatus]) -> dict[str, str | None]:
    """The change to the claim's annotations by which those executions of one job are forgotten."""
    content = json.loads(_all_summaries(tag, claim).get(_summary_key(tag, gone[0]), "{}"))
    folders = {each.native.folder for each in gone}
    if not content or content["folder"] in folders:
        return _changed(tag, claim, [(gone[0], None)])
    names = {PurePosixPath(folder).name for folder in folders}
    earlier = {name: state for name, state in content.get("earlier", {}).items() if name not in names}
    return _changed(tag, claim, [(gone[0], json.dumps({**content, "earlier": earlier}))])


def closed(tag: str, claim: Object) -> Iterator[Record]:
    """Each job's last closed execution on that claim."""
    name = claim["metadata"]["name"]
    for key, text in _all_summaries(tag, claim).items():
        if key.startswith(_summary_prefix(tag)):
            try:
                known = _loads(text, key)
                if not {"job", "run_id", "execution", "folder", "output"} <= known.keys():
                    raise KeyError(key)
                known["ending"] = Ending(known["state"], at=known.get("ended_at"))
                known["image"] = known.get("image_digest") and f"@{known['image_digest']}"
            except _UNREADABLE:
                cause = f"The annotation {key} of claim {name} is damaged.\n  Undo the edit, or remove the annotation."
                job = key.removeprefix(_summary_prefix(tag))
                known = {"job": job, "execution": 0, "ending": Ending("unknown", cause)}
            yield _partial(**known, claim=name, open=False)


def beside(last: Record, name: str) -> Record:
    """The earlier execution that has the folder of that name, NUMBER-RUNID."""
    place, (number, _, run_id) = PurePosixPath(last.folder).parent, name.partition("-")
    home = f"{last.output.rpartition(f'/{place}/')[0]}/{place}/{name}"
    ending = Ending(last.earlier[name]) if name in last.earlier else None
    known: Object = {"job": last.job, "run_id": run_id, "execution": int(number), "claim": last.claim, "ending": ending}
    digest = [None, *(each for since, each in last.images.items() if int(since) <= int(number))][-1]
    known["image"] = digest and f"@{digest}"
    if sweep := (last.provenance or {}).get("sweep"):
        known["provenance"] = {"owner": dig(last.provenance, "owner"), "sweep": sweep}
    return _partial(**known, folder=f"{place}/{name}", output=f"{home}/output", logs=f"{home}/logs", open=False)


def _summary_key(tag: str, status: RunStatus) -> str:
    return f"{_summary_prefix(tag)}{job_label(status.job, 48, is_trial=bool(status.sweep))}"


def _summary_prefix(tag: str) -> str:
    return f"trainup/last.{tag}."


def _pack_prefix(tag: str) -> str:
    return f"trainup/trials.{tag}."


def _loads(text: str, name: str) -> Object:
    content: Object = json.loads(text)
    if content["format"] > FORMAT:
        raise KubernetesError("target", f"a newer trainup wrote {name}.", "Upgrade trainup here.")
    return content


def _known(kind: Any, content: Object) -> Object:
    return {each.name: content[each.name] for each in fields(kind) if each.name in content}
