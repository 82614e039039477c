"""What a stack remembers of the releases that a job has run, so that a later stack can be promoted from it."""

import base64
import hashlib
import json
import posixpath
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from ..node.protocol import Provenance
from . import staleness
from .run import Run
from .snapshot import Snapshot
from .status import RunStatus, numbers

FORMAT = 1
MAX_KEPT = 20
MAX_LISTED_FILES = 1000


@dataclass(frozen=True)
class Release:
    run_id: str
    code: str | None
    """The digest of its code and entry point; None for a script on a volume."""
    entry: Mapping[str, Any]
    image: str | None
    """As written, or a built image's name and the hash of its inputs."""
    files: Mapping[str, str]
    state: str = "queued"
    release: str | None = None
    image_digest: str | None = None
    metrics: Mapping[str, float] = field(default_factory=dict)
    execution: int = 0
    after: Mapping[str, int] = field(default_factory=dict)
    volumes: Mapping[str, str] = field(default_factory=dict)
    """This and `after` are from its provenance."""
    stale: str = ""

    @classmethod
    def of(cls, run: Run) -> "Release":
        entry = {"script": run.script, "module": run.job.module, "command": list(run.job.command) or None}
        return cls(run.id, run.release(), entry, run.image_identity, _listing(run.snapshot) if run.snapshot else {})

    def as_reported(self, summary: Mapping[str, Any]) -> "Release":
        """With the state in an entry of the output `runs`."""
        metrics = dict(numbers(summary.get("metrics") or {}))
        stale = summary.get("stale") or ""
        return replace(self, state=summary["state"], release=summary.get("release"), metrics=metrics, stale=stale)


def updated(history: Sequence[Release], run: Run | None, status: RunStatus) -> list[Release]:
    """Newest first: the job's latest run, and before it those that succeeded."""
    known = [*([Release.of(run)] if run else []), *history]
    if (latest := next((each for each in known if each.run_id == status.run_id), None)) is None:
        return list(history)
    made_from = status.provenance or Provenance()
    latest = replace(latest.as_reported(status.summary()), image_digest=status.image_digest)
    latest = replace(latest, execution=status.execution, after=made_from.after, volumes=made_from.files)
    passed = [each for each in history if each.state == "succeeded" and each.release != latest.release]
    return [latest, *(replace(each, files={}) for each in passed)][:MAX_KEPT]


def with_changed_files(history: Sequence[Release], files: Mapping[str, str]) -> list[Release]:
    reasons = (staleness.changed_files(Provenance(files=each.volumes), files) for each in history)
    return [replace(each, stale=why[0]) if why else each for each, why in zip(history, reasons, strict=True)]


def pack(history: Sequence[Release]) -> dict[str, Any]:
    text = json.dumps([asdict(each) for each in history], sort_keys=True)
    return {"format": FORMAT, "packed": base64.b64encode(zlib.compress(text.encode())).decode()}


def unpack(stored: Any) -> list[Release]:
    if not isinstance(stored, Mapping) or stored.get("format") != FORMAT:
        return []
    entries = json.loads(zlib.decompress(base64.b64decode(stored["packed"])))
    return [
        Release(**{each.name: entry[each.name] for each in fields(Release) if each.name in entry}) for entry in entries
    ]


def _listing(snapshot: Snapshot) -> dict[str, str]:
    """Short digests by file or, where the files are too many for Pulumi's state, by folder."""
    groupings: tuple[Callable[[str], str], ...] = (
        lambda name: name,
        lambda name: f"{posixpath.dirname(name) or '.'}/",
        lambda name: f"{name.partition('/')[0] if '/' in name else '.'}/",
    )
    for group_of in groupings:
        groups: dict[str, list[str]] = {}
        for name, entry in snapshot.files.items():
            groups.setdefault(group_of(name), []).append(f"{name!a}{entry.executable}{snapshot.digests[name]}")
        if len(groups) <= MAX_LISTED_FILES:
            return {group: hashlib.sha256("".join(parts).encode()).hexdigest()[:8] for group, parts in groups.items()}
    return {"./": snapshot.digest[:8]}
