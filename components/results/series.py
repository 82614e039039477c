"""An execution's metrics over time, read from its logs and files. Each `update` reads only what is new."""

import json
import math
import posixpath
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from ..node.launch.output.logs import OURS
from ..node.launch.recording import printed, results
from ..node.launch.recording.event_files import EventFile, is_event_file
from ..node.launch.recording.gpu_use import SAMPLES
from ..runs.status import RunStatus
from ..targets.backend import Backend
from ..targets.disks import Place

MOST_SERIES = 1000
_SEARCH_EVERY = 30
# A pod's start is known to the second.
_LEEWAY = 2
_NEW_ATTEMPT = re.compile(rf"{re.escape(OURS)}Node \d+ of \d+ on ")


class Series(NamedTuple):
    axis: str
    """step, second, or count for a metric that came with no step or with steps that begin again."""
    points: list[tuple[float, float]]


@dataclass
class _Source:
    """The values that one file or one node has given."""

    values: dict[str, list[tuple[float | None, float]]] = field(default_factory=dict)
    restarted: set[str] = field(default_factory=set)

    def add(self, step: float | None, values: dict[str, float]) -> None:
        for name, value in values.items():
            if name in self.values or len(self.values) < MOST_SERIES:
                points = self.values.setdefault(name, [])
                # An attempt that goes on from a checkpoint takes the place of what came after that.
                while name in self.restarted and points and step is not None and (points[-1][0] or 0) >= step:
                    points.pop()
                self.restarted.discard(name)
                points.append((step, value))

    def restart(self) -> None:
        self.restarted = set(self.values)

    def series(self) -> dict[str, Series]:
        return {name: _with_axis(points) for name, points in self.values.items()}


def _with_axis(points: Sequence[tuple[float | None, float]]) -> Series:
    stepped = [(step, value) for step, value in points if step is not None]
    # Ranks that print side by side are a little out of order, but do not begin again.
    if len(stepped) * 2 > len(points) and all(b[0] >= a[0] / 2 - 1 for a, b in pairwise(stepped)):
        return Series("step", sorted(stepped, key=lambda point: point[0]))
    return Series("count", [(count, value) for count, (_, value) in enumerate(points, 1)])


class Reader:
    def __init__(self, backend: Backend, status: RunStatus, copy: Callable[[str, bytes], object] | None = None) -> None:
        """With `copy`, the new bytes of each event file go there in place of being read."""
        self.status, self._backend, self._copy = status, backend, copy
        self._nodes: dict[int, _Source] = {}
        self._unfinished: dict[int, str] = {}
        self._cursor: Any = None
        self._found: list[tuple[Place, str]] = []
        self._searched_at = -math.inf
        self._event_files: dict[tuple[int, str], EventFile] = {}
        self._offsets: dict[tuple[int, str], int] = {}
        self._folders: dict[str, _Source] = {}
        self._results: dict[str, _Source] = {}
        self._gpus: dict[str, Series] = {}

    def update(self) -> None:
        places = self._backend.places(self.status)
        self._read_logs()
        if self.status.ended or time.monotonic() - self._searched_at > _SEARCH_EVERY or not self._found:
            self._searched_at = time.monotonic()
            self._found = [pair for each in places if each.kind != "record" for pair in self._search(each)]
        for place, name in self._found:
            if place.kind == "logs":
                self._read_samples(place, name)
            elif is_event_file(name):
                self._read_events(place, name)
            else:
                self._results[f"{place.kind}/{name}"] = source = _Source()
                [content] = place.disk.read([(f"{place.path}/{name}", 0, results.LARGEST)])
                for reading in results.readings_in(name, content):
                    source.add(*reading)

    def series(self) -> dict[str, Series]:
        """Of several with one name, the longest counts. Where two are as long, a file has more digits than a line."""
        found, tagged = dict[str, Series](), dict[str, Series]()
        for folder, source in self._folders.items():
            # add_scalars gives each curve a folder, and all of them one name.
            tagged |= {f"{name} ({folder})" if name in tagged else name: each for name, each in source.series().items()}
        sources = [*(self._nodes[node] for node in sorted(self._nodes, reverse=True)), *self._results.values()]
        for series in (*(each.series() for each in sources), tagged):
            found |= {
                name: each for name, each in series.items() if len(each.points) >= len(found.get(name, each).points)
            }
        return found | self._gpus

    def _read_logs(self) -> None:
        while True:
            batch = self._backend.whole_logs(self.status, self._cursor)
            self._cursor = batch.cursor
            for node, text in batch.texts.items():
                source, text = self._nodes.setdefault(node, _Source()), self._unfinished.get(node, "") + text
                whole = max(text.rfind("\n"), text.rfind("\r")) + 1
                self._unfinished[node] = text[whole:][:4000]
                for line in printed.lines_of(text[:whole]):
                    if _NEW_ATTEMPT.match(line):
                        source.restart()
                    elif not line.startswith(OURS) and (reading := printed.metrics_in(line)):
                        source.add(*reading)
            if not batch.more:
                return

    def _search(self, place: Place) -> Iterator[tuple[Place, str]]:
        files = place.disk.walk(place.path) if place.kind != "code" else None
        for file in sorted((each for each in files or () if each.is_plain), key=lambda each: each.changed_at):
            if place.kind == "logs":
                is_wanted = bool(re.fullmatch(SAMPLES.format(r"\d+"), file.name))
            elif results.RESULTS.fullmatch(file.name):
                # The others have one value of each, which the status has too.
                is_wanted = file.name.endswith("trainer_state.json") and self._is_its_time(file.changed_at / 1e9)
            else:
                is_wanted = is_event_file(file.name)
            yield from [(place, file.name)] * is_wanted

    def _is_its_time(self, moment: float) -> bool:
        """Executions that resume each other share their folders."""
        began, ended = self.status.started_at or math.inf, self.status.ended_at or math.inf
        return began - _LEEWAY <= moment <= ended + _LEEWAY

    def _read_events(self, place: Place, name: str) -> None:
        path, folder = f"{place.path}/{name}", posixpath.dirname(name)
        events = self._event_files.setdefault(key := (place.node, path), EventFile())
        if events.began_at is None:
            (first := EventFile()).scalars(place.disk.read([(path, 0, 1024)])[0])
            events.began_at = first.began_at
        if events.began_at is None or not self._is_its_time(events.began_at):
            return
        if self._copy:
            for piece in place.disk.stream(path, self._offsets.get(key, 0)):
                self._offsets[key] = self._offsets.get(key, 0) + len(piece)
                self._copy(f"node-{place.node}/" * bool(place.node) + f"{place.kind}/{name}", piece)
            return
        source = self._folders.setdefault(folder or place.kind, _Source())
        if not events.offset:
            source.restart()
        while piece := next(place.disk.stream(path, events.offset)):
            for scalar in events.scalars(piece):
                source.add(scalar.step, {scalar.name: scalar.value})

    def _read_samples(self, place: Place, name: str) -> None:
        node, found = name.partition("-")[2].partition(".")[0], dict[str, Series]()
        for line in b"".join(place.disk.stream(f"{place.path}/{name}")).splitlines():
            with suppress(ValueError, KeyError, TypeError):
                sample = json.loads(line)
                second = round(max(0, sample["at"] - (self.status.started_at or sample["at"])), 1)
                for number, pair in enumerate(sample["gpus"]):
                    for what, value in zip(("use", "memory"), pair, strict=True):
                        points = found.setdefault(f"gpu_{what}/{node}.{number}", Series("second", [])).points
                        points += [(second, value)] * (value is not None)
        self._gpus |= {name: each for name, each in found.items() if each.points}
