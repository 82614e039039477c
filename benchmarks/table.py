"""What was measured, beside what, and whether that reaches the goal."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .measuring import Figure


@dataclass(frozen=True)
class Row:
    measure: str
    ours: Figure
    beside: str = ""
    theirs: Figure | None = None
    goal: str = ""
    reached: bool | None = None
    profile: str = ""
    """Where trainup's time goes."""
    ratio: str = ""
    """By default that of the medians."""

    def profiled(self, profile: str) -> "Row":
        return replace(self, profile=profile)

    @property
    def cells(self) -> list[str]:
        beside = f"{self.beside}: {self.theirs}" if self.theirs else ""
        ratio = f"{self.ours.median / self.theirs.median:.2f}" if self.theirs else ""
        verdict = "" if self.reached is None else f"{self.goal}: {'reached' if self.reached else '**missed**'}"
        return [self.measure, str(self.ours), beside, self.ratio or ratio, verdict]


def at_most(limit: float, measure: str, ours: Figure, beside: str, theirs: Figure) -> Row:
    return Row(measure, ours, beside, theirs, f"at most {limit:g}", ours.median <= limit * theirs.median)


def at_least(limit: float, measure: str, ours: Figure, beside: str, theirs: Figure) -> Row:
    return Row(measure, ours, beside, theirs, f"at least {limit:g}", ours.median >= limit * theirs.median)


def at_most_more(limit: float, measure: str, ours: Figure, beside: str, theirs: Figure) -> Row:
    return Row(measure, ours, beside, theirs, f"at most {limit:g} s more", ours.median <= theirs.median + limit)


def at_least_in_pairs(limit: float, measure: str, ours: Figure, beside: str, theirs: Figure) -> Row:
    """Each of our values was taken together with one of theirs."""
    ratios = [one / other for one, other in zip(ours.values, theirs.values, strict=True)]
    mean, leeway = statistics.mean(ratios), 2 * statistics.stdev(ratios) / len(ratios) ** 0.5
    ratio = f"{mean:.3f} ({mean - leeway:.3f} to {mean + leeway:.3f})"
    return replace(at_least(limit, measure, ours, beside, theirs), reached=mean >= limit, ratio=ratio)


def under(limit: float, measure: str, ours: Figure) -> Row:
    return Row(measure, ours, goal=f"under {limit:,g} {ours.unit}", reached=ours.median < limit)


def markdown(rows: Sequence[Row]) -> str:
    lines = [["Measure", "trainup", "Beside", "Ratio", "Goal"], ["---"] * 5, *(row.cells for row in rows)]
    profiles = "".join(f"- {row.measure}: {row.profile}\n" for row in rows if row.profile)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + (profiles and f"\n{profiles}")
