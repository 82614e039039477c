"""Keeps a node's recordings up to date. Each has a thread, since a share or a driver may hang."""

from __future__ import annotations

import os
import socket
import threading
import time
from itertools import islice
from typing import Any, Callable, Iterator

from ...protocol import Event, EventKind, Json
from ...system import within
from ..context import NodeContext
from ..output.writer import Log
from . import printed
from .file_use import FileUse
from .gpu_use import GpuUse
from .metrics_file import MetricsFile, cleaned
from .results import Results

MOST_METRICS = 200
# Of a flood of output, so that reading it takes no core from the ranks.
_BYTES_A_SECOND = 256 << 10
_LAST_LOOK = 10
_HOST = socket.gethostname()


class _Routine:
    def __init__(self, work: Callable[[bool], object], seconds: float = 1) -> None:
        """`work` is told whether this is the last time."""
        self._work, self._seconds, self._turn = work, seconds, threading.Lock()
        threading.Thread(target=self._repeat, daemon=True).start()

    def _repeat(self) -> None:
        while True:
            time.sleep(self._seconds)
            self._once(is_last=False)

    def _once(self, is_last: bool) -> bool:
        with self._turn:
            self._work(is_last)
        return True

    def finish(self) -> bool:
        return bool(within(_LAST_LOOK, lambda: self._once(is_last=True)))


class Recorder:
    """Every node reads its own output. A machine's first node watches its files and GPUs."""

    def __init__(self, context: NodeContext, rank: int, log: Log, latest: Callable[[EventKind], Event]) -> None:
        """`latest` gives what an earlier launcher of this execution has recorded."""
        self._context, self._rank, self._log = context, rank, log
        self._facts: Json = latest("facts").value or {}
        self._earlier: Json = (latest("readings").value or {}).get("metrics", {})
        self._printed: dict[str, tuple[float | None, float]] = {}
        self._progress = printed.Progress()
        self._readings: Json | None = latest("readings").value
        self._began = self._shown_at = time.monotonic()
        self._routines = [_Routine(self._read_output)]
        self._file_use: FileUse | None = None
        self._results: Results | None = None
        self._gpus: GpuUse | None = None
        self._last_use: _Routine | None = None
        self._is_final = False
        self._metrics: MetricsFile | None = None
        if rank == context.request.ranks[0]:
            self._metrics = metrics = MetricsFile(context.request.output, log.masker, latest("earlier-metrics").value)
            within(_LAST_LOOK, metrics.update)
            self._routines.insert(0, _Routine(lambda _: metrics.update()))

    def begin(self, is_resumed: bool) -> None:
        """On a machine's first node, once the code is in place."""
        request = self._context.request
        if self._rank == 0:
            self._results = Results(request.cwd, request.output)
            self._routines.insert(0, _Routine(self._results.update))
        self._gpus, self._file_use = gpus, use = (
            GpuUse(self._context),
            FileUse(self._context, self._log.masker, is_resumed),
        )
        if self._context.allocation.gpus:
            within(_LAST_LOOK, lambda: gpus.update(time.monotonic()))
            _Routine(lambda _: gpus.update(time.monotonic()))
        _Routine(lambda _: use.listen(), 0.2)
        self._last_use = _Routine(lambda _: use.update())

    def new_attempt(self) -> None:
        self._progress = printed.Progress()

    def _read_output(self, is_last: bool) -> None:
        for at, piece in self._log.take_heard(None if is_last else _BYTES_A_SECOND):
            for line in printed.lines_of(piece.decode(errors="replace")):
                self._progress.hear(line, at)
                step, values = printed.metrics_in(line) or (None, {})
                for name, value in values.items():
                    if name in self._printed or len(self._printed) < MOST_METRICS:
                        self._printed[name] = step, value
        # Each change is written to disk, and after a while nobody minds a few seconds.
        now = time.monotonic()
        if is_last or now - self._shown_at > min(5, (now - self._began) / 60):
            self._shown_at, metrics, progress = now, self._latest_metrics(), self._progress.latest()
            self._readings = {"metrics": metrics, "progress": progress} if metrics or progress else None

    def _latest_metrics(self) -> Json:
        """A file has more digits than a printed line, but may lag behind it."""
        found = dict(self._printed)
        for name, (step, value) in self._results.stepped.items() if self._results else ():
            if name not in found or (step or 0) >= (found[name][0] or 0):
                found[name] = step, value
        latest = {name: value for name, (_, value) in found.items()}
        latest = {**self._earlier, **latest, **(self._results.final if self._results else {})}
        masked = cleaned(dict(islice(latest.items(), MOST_METRICS)), self._log.masker)
        return {name[:100]: value for name, value in masked.items()}

    def events(self) -> Iterator[tuple[EventKind, str, Any]]:
        """How things stand: the kind, the text and the value of each."""
        yield "readings", "", self._readings
        if self._metrics:
            yield "earlier-metrics", "", self._metrics.earlier
            yield "metrics", "", self._metrics.latest
        if (use := self._file_use) and (gpus := self._gpus):
            request = self._context.request
            nodes = len(request.ranks) * self._is_final
            yield "used", use.problem, {"packed": use.packed, "nodes": nodes}
            yield "gpus", gpus.warning, gpus.latest
            host = os.environ.get("TRAINUP_POD_MACHINE") or (request.host if request.notes.hosts else _HOST)
            yield "facts", "", {**self._facts, **use.versions, "hosts": [host], "gpus": gpus.names}

    def finish(self) -> None:
        """The job's processes are gone by now."""
        self._is_final = bool(self._last_use and self._last_use.finish())
        for routine in self._routines:
            routine.finish()
        if self._metrics and self._metrics.problem:
            self._log.say(self._metrics.problem)
        if self._file_use and self._file_use.problem:
            self._log.say(f"It is not known which files the run used: {self._file_use.problem}.")
