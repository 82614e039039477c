"""Node 0's watch for a group that has gone quiet."""

from __future__ import annotations

from ...protocol import LaunchRequest
from ..preflight.findings import listing

# Long before a silent node is given up, and with no harm done if it was only busy.
WORRIES_AFTER = 6


def silence(names: list[str], request: LaunchRequest) -> str:
    if not names:
        return ""
    return (
        f"Nothing has been heard from {listing(names)} for over {WORRIES_AFTER} s: cut off, down or overloaded. "
        f"The attempt fails after {request.silence:g} s of silence. Check the machine and its network."
    )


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
