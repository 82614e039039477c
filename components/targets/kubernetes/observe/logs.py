"""A run's output and its nodes' last reports: from its pods while they exist, and from the volume after that."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ....node.launch.output.logs import as_shown
from ....node.pod_report import LONG_REPORT
from ...backend import LogBatch
from ..cluster import Cluster
from ..errors import ForbiddenError, KubectlError
from ..helper import ROOT, Helper
from ..objects import Object, key
from ..scripts import script
from . import pods

_LAST_LINES = 50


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
    return LogBatch(texts, {pod["metadata"]["uid"]: "9999-01-01T00:00:00Z" for pod in found})


def last_lines(cluster: Cluster, nodes: Sequence[Object]) -> list[str]:
    """Of node 0, as a terminal would show them."""
    first = next((pod for pod in nodes if pods.node_rank(pod) == 0), None)
    lines = _read(cluster, first, tailLines=_LAST_LINES).rstrip().split("\n") if first else []
    return [as_shown(line.rstrip())[:1000] for line in lines if not line.startswith(LONG_REPORT)]


def reports(cluster: Cluster, found: Sequence[Object]) -> list[Object]:
    """A report too long for a termination message stands whole at the end of the pod's log."""
    collected = []
    for pod in found:
        if report := pods.report(pod):
            if report.get("shortened"):
                with suppress(ValueError):
                    report = json.loads(_read(cluster, pod, tailLines=1).removeprefix(LONG_REPORT))
            collected.append(report)
    return collected


def saved_reports(files: Helper, folder: str) -> list[Object]:
    found = []
    for line in files.run(*script("reports"), f"{ROOT}/{folder}/logs").splitlines():
        with suppress(ValueError):
            found.append(json.loads(line))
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
