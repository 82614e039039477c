"""The watch for nodes, and for whole groups, that have gone quiet."""

from __future__ import annotations

import time

from ...errors import listing
from ...protocol import LaunchRequest

# Long before a silent node is given up, and with no harm done if it was only busy.
WORRIES_AFTER = 6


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


def silence(names: list[str], request: LaunchRequest) -> str:
    if not names:
        return ""
    return (
        f"Nothing has been heard from {listing(names)} for over {WORRIES_AFTER} s: cut off, down or overloaded. "
        f"The attempt fails after {request.silence:g} s of silence. Check the machine and its network."
    )


def gave_up(who: str, awaited: str, request: LaunchRequest) -> str:
    return f"{who} has waited {request.rejoin_timeout:g} s (rejoinTimeout) for {awaited}.\n  {go_on(request.job)}"


def go_on(job: str) -> str:
    return f"To go on in its folders, run `trainup rerun {job} --resume`."


class Stalls:
    """A run has stalled only if no node prints: most scripts print from one rank."""

    def __init__(self, request: LaunchRequest, now: float) -> None:
        self._limit = None if request.hold else request.stall_after
        self._printed: dict[int, object] = {}
        self._last_output = now

    def take(self, rank: int, printed: object, now: float) -> None:
        """`printed` changes whenever that node has had output."""
        if self._printed.get(rank, printed) != printed:
            self._last_output = now
        self._printed[rank] = printed

    def since_output(self, now: float) -> float:
        return now - self._last_output

    def quiet_for(self, now: float) -> float | None:
        """None unless that is too long."""
        return self._limit if self._limit and self.since_output(now) > self._limit else None
