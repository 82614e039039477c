"""What must hold on a node before a restart is spent: its shares answer, and the dead ranks' GPU memory is free."""

from __future__ import annotations

import threading
import time

from ...errors import listing
from .. import mounts
from ..context import NodeContext
from . import gpus

# After that, the memory is taken for another program's.
_MEMORY_IS_FREED_WITHIN = 300


class Readiness:
    def __init__(self, context: NodeContext) -> None:
        self.is_ready = True
        self.waits_for = ""
        self._context = context
        self._is_due = False

    def expire(self) -> None:
        self._is_due = bool(self._context.mounts or self._context.allocation.memory)
        self.is_ready = not self._is_due

    def step(self) -> None:
        """Only once another attempt is to come. It looks in a thread, since a share or a driver may hang."""
        if self._is_due:
            self._is_due = False
            threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        deadline = time.monotonic() + _MEMORY_IS_FREED_WITHIN
        while (numbers := gpus.unfreed(self._context.allocation)) and time.monotonic() < deadline:
            self.waits_for = f"the memory of GPU {listing(numbers)} to be freed"
            time.sleep(0.5)
        while missing := mounts.missing(self._context.mounts):
            self.waits_for = missing
            time.sleep(mounts.PAUSE)
        self.is_ready, self.waits_for = True, ""
