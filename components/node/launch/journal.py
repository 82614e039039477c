"""A node's record of how the run goes. A launcher that replaces a dead one carries on from it."""

from __future__ import annotations

import time
from contextlib import suppress

from . import records
from .metrics import Metrics
from .output import Log
from .records import Json
from .setting import Setting


class Journal:
    def __init__(self, setting: Setting, rank: int, log: Log) -> None:
        self._path, self._log = setting.execution.node(rank), log
        self._saved = records.read(self._path)
        self.state: Json = {"state": "queued", "attempt": 0, "startedAt": None, **self._saved}
        is_first, earlier = rank == setting.plan.ranks[0], self._saved.get("earlierMetrics")
        self._metrics = Metrics(setting.plan.output, log.masker, earlier) if is_first else None

    @property
    def attempt(self) -> int:
        return int(self.state["attempt"])

    def begin(self, attempt: int, world_size: int) -> None:
        self.state.update(attempt=attempt, worldSize=world_size, startedAt=self.state["startedAt"] or time.time())
        self.save()

    def save(self) -> None:
        if self._metrics:
            self.state.update(metrics=self._metrics.latest, earlierMetrics=self._metrics.earlier)
        if self.state != self._saved:
            with suppress(OSError):  # on a full disk, the next step tries again
                records.write(self._path, self.state)
                self._saved = dict(self.state)

    def finish(self, outcome: Json | None) -> None:
        """With no `outcome`, the run goes on without this launcher."""
        if self._metrics:
            self._metrics.read_now()
            if self._metrics.problem:
                self._log.say(self._metrics.problem)
        if outcome:
            self.state.update(outcome, endedAt=time.time())
            self._log.say(f"The run {outcome['state']}. {outcome['cause']}".strip())
        self.save()
