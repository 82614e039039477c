"""Samples how busy and how full the run's GPUs are."""

from __future__ import annotations

import json
import time
from contextlib import suppress

from ... import nvidia_smi
from ...errors import LaunchError
from ...protocol import Json
from ..context import NodeContext

SAMPLES = "gpus-{}.jsonl"
"""Among the logs. Each line has a time, and for each GPU its use in percent and its memory in MiB."""
_EVERY, _AT_FIRST = 15, 3
_IDLE_BELOW, _IDLE_FOR = 3, 300


class GpuUse:
    def __init__(self, context: NodeContext) -> None:
        self.names: list[str] = []
        self.latest: list[Json] | None = None
        self.warning = ""
        self._context, self._uuids = context, list(context.allocation.memory)
        self._busy_at: dict[str, float] = {}
        self._began = self._due = time.monotonic()

    def update(self, now: float) -> None:
        if now < self._due:
            return
        self._due = now + (_AT_FIRST if now - self._began < _EVERY else _EVERY)
        with suppress(LaunchError, OSError):
            # A pod sees only its own.
            self._uuids = self._uuids or nvidia_smi.visible(nvidia_smi.gpus())
            if loads := [each for each in nvidia_smi.loads() if each.uuid in self._uuids]:
                self._note(loads, now)

    def _note(self, loads: list[nvidia_smi.Load], now: float) -> None:
        request = self._context.request
        self.names = [each.name for each in loads]
        self.latest = [{"use": each.use, "memory": each.used, "memoryTotal": each.total} for each in loads]
        for each in loads:
            if each.use is None or each.use >= _IDLE_BELOW or each.uuid not in self._busy_at:
                self._busy_at[each.uuid] = now
        idle = sum(now - self._busy_at[each.uuid] >= _IDLE_FOR for each in loads)
        self.warning = (not request.hold and idle > 0) * (
            f"{idle} of its {len(loads)} GPUs on {request.host} {'has' if idle == 1 else 'have'} been idle for over "
            f"{_IDLE_FOR // 60} minutes. See whether it trains on the CPU, or waits for data or for another rank."
        )
        sample = {"format": 1, "at": round(time.time(), 1), "gpus": [[each.use, each.used] for each in loads]}
        with (self._context.execution.logs / SAMPLES.format(request.ranks[0])).open("a") as file:
            file.write(json.dumps(sample) + "\n")
