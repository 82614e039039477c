"""A run's output and its nodes' last reports: from its pods while they exist, and from the volume after that."""

import base64
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ....node.errors import LaunchError
from ....node.launch.output.logs import CUT_LENGTH, KEPT, OURS, as_shown, left_out, position
from ....node.pod_files import LONG_REPORT, SCRATCH
from ....node.protocol import Event
from ....node.store import events_in
from ...backend import LogBatch
from ...disks import PIECE, Place
from ..cluster import Cluster
from ..helper import ROOT, Helper
from ..kubectl import ForbiddenError, KubectlError
from ..objects import Object, dig, key, secret
from ..scripts import script
from . import pods
from .records import Record

# Of all nodes together. A Secret holds 1 MiB.
_KEPT_BYTES = 900 << 10
_KEPT_LINES = 10_000
# A command's words travel in an address, of which a gateway may take only 8 KiB.
_FOLDERS_AT_ONCE = 25


def from_pods(
    cluster: Cluster, found: Sequence[Object], cursor: Mapping[str, str] | None, tail: int | None
) -> LogBatch:
    """The cursor holds the time of the last line of each pod. An initializer's output counts as node 0's."""
    texts: dict[int, str] = {}
    reached = dict(cursor or {})
    for pod in sorted(found, key=lambda pod: (pods.attempt(pod), pods.node_rank(pod) is not None)):
        uid = pod["metadata"]["uid"]
        since = reached.get(uid, "")
        window: dict[str, object] = {"sinceTime": since} if since else {}
        if cursor is None and tail is not None:
            window = {"tailLines": max(tail, 1)}
        lines = [line.partition(" ") for line in _read(cluster, pod, timestamps="true", **window).split("\n") if line]
        if fresh := [(stamp, text) for stamp, _, text in lines if stamp > since and stamp[:1].isdigit()]:
            reached[uid] = max(stamp for stamp, _ in fresh)
        if "tailLines" in window:
            fresh = [(stamp, as_shown(text)) for stamp, text in fresh]
        if shown := "".join(f"{text}\n" for _, text in fresh if not text.startswith(LONG_REPORT)):
            rank = pods.node_rank(pod) or 0
            texts[rank] = texts.get(rank, "") + shown
    return LogBatch({} if cursor is None and tail == 0 else texts, reached)


def from_volume(files: Helper, folder: str, found: Sequence[Object], tail: int | None) -> LogBatch:
    place, texts = f"{ROOT}/{folder}/logs", {}
    for name in files.run(*script("list"), place).decode().split():
        if (rank := name.removeprefix("node-").removesuffix(".log")).isdigit():
            reader = ["cat"] if tail is None else ["tail", "-n", str(tail)]
            text = files.run(*reader, f"{place}/{name}").decode(errors="replace")
            texts[int(rank)] = text if tail is None else "\n".join(map(as_shown, text.split("\n")))
    return _in_place_of(found, texts)


def piece_from_volume(logs: Place, nodes: int, offsets: Mapping[int, int]) -> LogBatch:
    share, paths = max(1 << 16, PIECE // nodes), [f"{logs.path}/node-{rank}.log" for rank in range(nodes)]
    cuts = [left_out(line) for line in logs.disk.read([(path, KEPT, CUT_LENGTH) for path in paths])]
    starts = [position(offsets.get(rank, 0), missing) for rank, missing in enumerate(cuts)]
    pieces = logs.disk.read([(path, at, share) for path, (at, _) in zip(paths, starts, strict=True)])
    texts = {rank: piece.decode(errors="replace") for rank, piece in enumerate(pieces)}
    reached = {rank: offset + len(pieces[rank]) for rank, (_, offset) in enumerate(starts)}
    return LogBatch(texts, reached, any(len(piece) == share for piece in pieces))


def keep(cluster: Cluster, record: Record, found: Sequence[Object]) -> None:
    """The end of each pod's log, for a run that has no other copy. In a Secret, since nobody may have masked it."""
    if texts := from_pods(cluster, found, None, _KEPT_LINES).texts:
        room = _KEPT_BYTES // len(texts)
        ends = {str(rank): text.encode()[-room:].decode(errors="ignore") for rank, text in texts.items()}
        name = f"{record.name}-logs"
        cluster.apply([secret(name, record.namespace, ends, metadata={**record.metadata, "name": name})])


def kept(cluster: Cluster, record: Record, found: Sequence[Object], tail: int | None) -> LogBatch | None:
    texts = {}
    for rank, text in (dig(cluster.get("Secret", f"{record.name}-logs", record.namespace), "data") or {}).items():
        lines = re.findall(r".*\n", base64.b64decode(text).decode(errors="replace"))
        texts[int(rank)] = "".join(lines if tail is None else lines[max(len(lines) - tail, 0) :])
    return _in_place_of(found, texts) if texts else None


def _in_place_of(found: Sequence[Object], texts: Mapping[int, str]) -> LogBatch:
    """With a cursor by which nothing more is read from those pods."""
    return LogBatch(texts, {pod["metadata"]["uid"]: "9999-01-01T00:00:00Z" for pod in found})


def last_line(cluster: Cluster, pod: Object) -> str:
    """The job's own, as a terminal would show it."""
    lines = (as_shown(line.rstrip())[:1000] for line in reversed(_read(cluster, pod, tailLines=20).split("\n")))
    return next((line for line in lines if line and not line.startswith((OURS, LONG_REPORT))), "")


def launchers_events(cluster: Cluster, pod: Object) -> list[Event] | None:
    """Of node 0. They only add to a state, so a user who may not exec still gets the state."""
    with suppress(KubectlError, LaunchError, ValueError):
        stored = cluster.run("--request-timeout=5s", *pods.exec_words(pod), "--", *script("events"), SCRATCH)
        return events_in(json.loads(stored), 0)
    return None


def reports(cluster: Cluster, found: Sequence[Object]) -> list[Object]:
    """A report too long for a termination message stands whole at the end of the pod's log."""
    collected = []
    for pod in found:
        if report := pods.report(pod):
            if report.get("shortened"):
                with suppress(ValueError):
                    # The kubelet counts a line of over 16 KiB as several.
                    report = json.loads(_read(cluster, pod, tailLines=20).rpartition(LONG_REPORT)[2])
            collected.append(report)
    return collected


@dataclass
class Saved:
    """What the nodes of one execution have left on the volume."""

    reports: list[Object] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)
    has_output: bool = False
    origin: Object | None = None


def saved(files: Helper, folders: Sequence[str]) -> Iterator[dict[str, Saved]]:
    """For the execution in each folder: its own and those of the job's others, by the names of their folders."""
    for start in range(0, len(folders), _FOLDERS_AT_ONCE):
        jobs = [f"{ROOT}/{posixpath.dirname(each)}" for each in folders[start : start + _FOLDERS_AT_ONCE]]
        listed = files.run(*script("reports"), *jobs).decode(errors="replace")
        yield from map(_saved, re.split(r"(?m)^\n", listed)[:-1])


def _saved(listed: str) -> dict[str, Saved]:
    found: dict[str, Saved] = defaultdict(Saved)
    for name, file, line in re.findall(r"^(\d+-\w+)/(\S+)\t(.*)", listed, re.MULTILINE):
        with suppress(ValueError):
            if file == "output":
                found[name].has_output = True
            elif file.endswith("origin.json"):
                found[name].origin = json.loads(line)
            elif file.endswith(".starts"):
                found[name].starts.append(float(line))
            else:
                found[name].reports.append(json.loads(line))
    return found


def _read(cluster: Cluster, pod: Object, **options: object) -> str:
    if not pods.has_started(pod):
        return ""
    try:
        return cluster.log(pods.name(pod), key(pod).namespace, {"container": pods.main_container(pod), **options})
    except KubectlError as error:
        # Only whoever asked for the log itself is told that it may not be read.
        if isinstance(error, ForbiddenError) and "timestamps" in options:
            raise
        # The API server has just listed this pod, so it has gone since, or its machine does not answer.
        return ""
