"""Whether an attempt may start."""

from __future__ import annotations

from ...protocol import Json, LaunchRequest
from . import findings
from .leader import Leader

_MOST_ROUNDS = 3


class Rounds:
    """The checks before one attempt. Only a run's first can be refused: one that has trained gets every chance."""

    def __init__(self, request: LaunchRequest, store: tuple[str, int], is_first: bool, now: float) -> None:
        self.port = store[1]
        self.refusal = ""
        self.warnings: list[str] = []
        self._request = request
        self._may_refuse = is_first and request.checks == "refuse" and not request.hold
        self._leader = Leader(request, store, now) if request.checks != "off" else None
        self._rounds = 1

    @property
    def are_judged(self) -> bool:
        return self._leader is None or self._leader.findings is not None

    def take(self, rank: int, report: Json | None) -> None:
        if self._leader:
            self._leader.take(rank, report)

    def instruction(self, rank: int) -> Json | None:
        return self._leader.instruction(rank) if self._leader else None

    def step(self, now: float) -> None:
        leader = self._leader
        if leader and leader.findings is None:
            leader.step(now)
            if leader.findings is not None:
                self._judge(leader, leader.findings, now)
        elif leader and (late := leader.afterthoughts()) is not None:
            self.warnings += findings.as_warnings(late)
            self._leader = None

    def _judge(self, leader: Leader, found: list[Json], now: float) -> None:
        fatal = [each for each in found if each["isFatal"]]
        if fatal and leader.was_disturbed and self._rounds < _MOST_ROUNDS:
            self._leader, self._rounds = Leader(self._request, leader.store, now), self._rounds + 1
            return
        if fatal and self._may_refuse and not leader.was_disturbed:
            self.refusal = findings.as_cause(fatal)
            found = [each for each in found if not each["isFatal"]]
        self.warnings = findings.as_warnings(found)

    def close(self) -> None:
        if self._leader:
            self._leader.close()
