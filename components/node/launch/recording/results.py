"""The metrics in the files that a run writes: event files, any metrics.json, and Transformers' results."""

from __future__ import annotations

import json
import os
import re
import time
from contextlib import suppress
from itertools import islice
from typing import Any, Iterator, Mapping

from ... import walking
from .event_files import EventFile, is_event_file
from .printed import Reading

RESULTS = re.compile(r"(.*/)?(metrics|trainer_state|(all|train|eval|test|predict)_results)\.json")
LARGEST = 32 << 20
_WIDEST, _MOST_FILES = 2000, 20_000


def numbers(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """By dotted name. Those that JSON cannot hold have come as text."""
    for name, value in metrics.items():
        if isinstance(value, Mapping):
            yield from numbers(value, f"{prefix}{name}.")
        elif isinstance(value, (int, float)) and not isinstance(value, bool):
            yield prefix + name, value if abs(value) < 1e308 else float(str(value))
        elif value in ("nan", "inf", "-inf"):
            yield prefix + name, float(value)


def combined(reported: Mapping[str, Any], found: Mapping[str, Any]) -> dict[str, Any]:
    """What the job has `reported` in its output's metrics.json comes first."""
    own = {*reported, *(name for name, _ in numbers(reported))}
    return {**reported, **{name: value for name, value in found.items() if name not in own}}


def readings_in(name: str, content: bytes) -> list[Reading]:
    """From old to new. A file that is still being written has none."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        stored = json.loads(content)
        rows = stored["log_history"] if name.endswith("trainer_state.json") else stored
        found = [dict(numbers(row)) for row in (rows if isinstance(rows, list) else [rows])]
        return [(each.pop("step", None), each) for each in found]
    return []


class Results:
    """What is in the folders when it is made is an earlier execution's, or was shipped."""

    def __init__(self, cwd: str, output: str) -> None:
        self.stepped: dict[str, tuple[float | None, float]] = {}  # by name, the latest step and value
        self.final: dict[str, float] = {}
        self._folders, self._reported = (cwd, output), os.path.join(output, "metrics.json")
        self._event_files: dict[str, EventFile] = {}
        self._search()
        self._stamps = {path: _stamp(path) for path in self._paths}

    def _search(self) -> None:
        began = time.monotonic()
        walks = (walking.files(top, _WIDEST, lambda name: name != "__pycache__") for top in self._folders)
        found = (entry for walk in walks for _, entry in islice(walk, _MOST_FILES) if entry.path != self._reported)
        self._paths = [each.path for each in found if is_event_file(each.name) or RESULTS.fullmatch(each.name)]
        self._search_at = began + max(3, 200 * (time.monotonic() - began))

    def update(self, is_last: bool) -> None:
        if is_last or time.monotonic() > self._search_at:
            self._search()
        changed = [(stamp, path) for path in self._paths if (stamp := _stamp(path)) != self._stamps.get(path)]
        for stamp, path in sorted(changed):
            with suppress(OSError):
                if os.path.isfile(path):  # and no pipe
                    self._read(path)
                self._stamps[path] = stamp

    def _read(self, path: str) -> None:
        with open(path, "rb") as file:
            if RESULTS.fullmatch(path):
                for step, values in readings_in(path, file.read(LARGEST)):
                    if path.endswith("trainer_state.json"):
                        self.stepped = {**self.stepped, **{name: (step, value) for name, value in values.items()}}
                    else:
                        self.final = {**self.final, **values}
                return
            events = self._event_files.setdefault(path, EventFile())
            while file.seek(events.offset) >= 0 and (piece := file.read(1 << 20)):
                self.stepped = {
                    **self.stepped,
                    **{each.name: (each.step, each.value) for each in events.scalars(piece)},
                }


def _stamp(path: str) -> tuple[int, int]:
    with suppress(OSError):
        return (about := os.stat(path)).st_mtime_ns, about.st_size
    return 0, 0
