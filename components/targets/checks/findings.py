"""What the checks find."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from ...spec.problems import Problem

State = Literal["problem", "unknown", "warning", "skipped", "ok"]
WORST_FIRST: tuple[State, ...] = ("problem", "unknown", "warning", "skipped", "ok")
HERE, STACK, CLUSTER = "this machine", "the stack", "the cluster"
"""Places that are no host. A host's name has no space."""
EVERY_PAIR_UP_TO = 16
_HOSTS = "target.hosts."


@dataclass(frozen=True)
class Finding:
    where: str
    check: str
    state: State
    message: str
    remedy: str = ""


@dataclass(frozen=True)
class Place:
    """Words the findings of one host."""

    name: str

    def ok(self, check: str, message: str) -> Finding:
        return Finding(self.name, check, "ok", message)

    def skipped(self, check: str, message: str, remedy: str = "") -> Finding:
        return Finding(self.name, check, "skipped", message, remedy)

    def warning(self, check: str, message: str, remedy: str) -> Finding:
        return Finding(self.name, check, "warning", message, remedy)

    def unknown(self, check: str, message: str, remedy: str) -> Finding:
        return Finding(self.name, check, "unknown", message, remedy)

    def problem(self, check: str, message: str, remedy: str) -> Finding:
        return Finding(self.name, check, "problem", message, remedy)


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    """Or a cluster's nodes, in their order."""
    bandwidth: dict[str, dict[str, int | None]] = field(default_factory=dict)
    """Bits per second, by sender and receiver. None where nothing got through; a pair that was not tried is absent."""


def worst(findings: Iterable[Finding]) -> State:
    return min((each.state for each in findings), key=WORST_FIRST.index, default="ok")


def host_of(problem: Problem, hosts: Collection[str]) -> str | None:
    name = problem.path.removeprefix(_HOSTS)
    return name if problem.path.startswith(_HOSTS) and name in hosts else None


def from_problems(problems: Iterable[Problem], state: State, hosts: Collection[str] = ()) -> Iterator[Finding]:
    """What `up` would say, filed under the host or the setting that it concerns."""
    for problem in problems:
        if host := host_of(problem, hosts):
            yield Finding(host, "setup", state, problem.message, problem.remedy)
        else:
            check = {"volumes": "storage", "jobs": "jobs"}.get(problem.path.partition(".")[0], "setup")
            yield Finding(STACK, check, state, str(Problem(problem.path, problem.message)), problem.remedy)


def rate(bits_per_second: int) -> str:
    """In Gbit/s."""
    value = bits_per_second / 1e9
    return f"{value:.{1 if value >= 10 else 2 if value >= 0.1 else 3}f}"
