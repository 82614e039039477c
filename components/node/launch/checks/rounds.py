"""Whether an attempt may start."""

from __future__ import annotations

from ..plan import Plan
from ..records import Json
from . import findings
from .referee import Referee

_MOST_ROUNDS = 3


class Rounds:
    """The checks before one attempt. Only a run's first can be refused: one that has trained gets every chance."""

    def __init__(self, plan: Plan, store: tuple[str, int], is_first: bool, now: float) -> None:
        self.port = store[1]
        self.refusal = ""
        self.warnings: list[str] = []
        self._plan = plan
        self._may_refuse = is_first and plan.checks == "refuse" and not plan.hold
        self._referee = Referee(plan, store, now) if plan.checks != "off" else None
        self._rounds = 1

    @property
    def are_judged(self) -> bool:
        return self._referee is None or self._referee.findings is not None

    def take(self, rank: int, report: Json | None) -> None:
        if self._referee:
            self._referee.take(rank, report)

    def order(self, rank: int) -> Json | None:
        return self._referee.order(rank) if self._referee else None

    def step(self, now: float) -> None:
        referee = self._referee
        if referee and referee.findings is None:
            referee.step(now)
            if referee.findings is not None:
                self._judge(referee, referee.findings, now)
        elif referee and (late := referee.afterthoughts()) is not None:
            self.warnings += findings.as_warnings(late)
            self._referee = None

    def _judge(self, referee: Referee, found: list[Json], now: float) -> None:
        fatal = [each for each in found if each["isFatal"]]
        if fatal and referee.was_disturbed and self._rounds < _MOST_ROUNDS:
            self._referee, self._rounds = Referee(self._plan, referee.store, now), self._rounds + 1
            return
        if fatal and self._may_refuse and not referee.was_disturbed:
            self.refusal = findings.as_cause(fatal)
            found = [each for each in found if not each["isFatal"]]
        self.warnings = findings.as_warnings(found)

    def close(self) -> None:
        if self._referee:
            self._referee.close()
