"""A node's record of how the run goes. A launcher that replaces a dead one carries on from it."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

from .. import store
from ..errors import DamagedError
from ..store import Json
from .context import NodeContext
from .output.logs import LOG_GAP
from .output.metrics import Metrics
from .output.writer import Log

# Room for the last record, with the largest metrics and cause, and for the log's last lines.
_RESERVE = 128 << 10


class Journal:
    def __init__(self, context: NodeContext, rank: int, log: Log) -> None:
        self._execution, self._rank, self._log = context.execution, rank, log
        self._name = context.name_of(rank)
        self._saved: Json = {}
        with suppress(DamagedError):
            self._saved = store.read(self._execution.node(rank))
        with suppress(OSError):
            self._reserve.write_bytes(os.urandom(_RESERVE))  # which no file system can compress
        self.state: Json = {"state": "queued", "attempt": 0, "startedAt": None, **self._saved}
        is_first, earlier = rank == context.request.ranks[0], self._saved.get("earlierMetrics")
        self._metrics = Metrics(context.request.output, log.masker, earlier) if is_first else None

    @property
    def attempt(self) -> int:
        return int(self.state["attempt"])

    @property
    def _reserve(self) -> Path:
        return self._execution.scratch / f"reserve-{self._rank}"

    def begin(self, attempt: int, world_size: int) -> None:
        self.state.update(attempt=attempt, worldSize=world_size, startedAt=self.state["startedAt"] or time.time())
        self.save()

    def save(self) -> None:
        self._update()
        if self.state != self._saved:
            with suppress(OSError):  # on a full disk, the next step tries again
                store.write(self._execution.node(self._rank), self.state)
                self._saved = dict(self.state)

    def _update(self) -> None:
        if self._metrics:
            self.state.update(metrics=self._metrics.latest, earlierMetrics=self._metrics.earlier)
        if self._log.why_lost:
            self.state["logGap"] = f"Some output of {self._name} {LOG_GAP}: {self._log.why_lost}."

    def finish(self, outcome: Json | None) -> None:
        """With no `outcome`, the run goes on without this launcher."""
        if self._metrics:
            self._metrics.read_now()
            if self._metrics.problem:
                self._log.say(self._metrics.problem)
        if not outcome:
            self.save()
            return
        self.state.update(outcome, endedAt=time.time())
        self._update()
        try:
            store.write_twice(self._execution.node(self._rank), self.state, self._reserve)
        except OSError:
            # Where files are never written in place, only its removal makes room.
            self._reserve.unlink(missing_ok=True)
            self.save()
        self._log.say(f"The run {outcome['state']}. {outcome['cause']}".strip())
