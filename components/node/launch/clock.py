"""Time, for judging whether others have gone silent."""

from __future__ import annotations

import time


class AwakeClock:
    """Leaves out the time in which this process did not run. After a laptop's sleep, nobody has been silent."""

    def __init__(self) -> None:
        self._last = time.monotonic()
        self._awake = 0.0

    def now(self) -> float:
        moment = time.monotonic()
        self._awake += min(moment - self._last, 2.0)
        self._last = moment
        return self._awake
