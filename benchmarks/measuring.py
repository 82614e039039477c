"""Taking turns, and timing."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from tests.engine.harness import Project

Way = Callable[[], float]
"""Does the work once, checks its result, and returns the figure."""


@dataclass(frozen=True)
class Figure:
    values: Sequence[float]
    unit: str = "s"

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def __str__(self) -> str:
        digits = 2 if self.unit == "s" and self.median < 10 else 1 if self.unit == "s" else 0
        median, low, high = (f"{value:,.{digits}f}" for value in (self.median, min(self.values), max(self.values)))
        return f"{median} {self.unit}".strip() + (f" ({low} to {high})" if low != high else "")


@dataclass(frozen=True)
class Bench:
    folder: Path
    rounds: int

    def compare(self, *ways: Way, unit: str = "s") -> list[Figure]:
        values: list[list[float]] = [[] for _ in ways]
        for turn in range(self.rounds + 1):
            for index in ((turn + offset) % len(ways) for offset in range(len(ways))):
                values[index].append(ways[index]())
            print(f"round {turn or 'to warm up'}:", *(f"{each[-1]:.2f}" for each in values), unit, file=sys.stderr)
        return [Figure(each[1:], unit) for each in values]

    @contextmanager
    def project(self, name: str, jobs: dict[str, Any], **settings: Any) -> Iterator[Project]:
        """On `local`, with the example payloads."""
        project = Project(self.folder / name, name=name).create(jobs, **settings)
        project.add_payloads()
        try:
            yield project
        finally:
            project.close()


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def side_by_side(project: Project, commands: Sequence[Sequence[str]]) -> str:
    """Start the commands at once, and return what they printed when all have succeeded."""
    processes = [project.start(*command) for command in commands]
    said = "".join(process.communicate(timeout=600)[0] for process in processes)
    assert not any(process.returncode for process in processes), said
    return said


def up_to_the_end(project: Project, job: str) -> Way:
    """Each call runs the job anew, by `pulumi up`."""
    tokens = count(2)

    def way() -> float:
        project.set(overrides={job: {"run": next(tokens)}})
        before = project.status(job)
        taken = seconds(project.up)
        after = project.status(job)
        assert after["state"] == "succeeded" and after["execution"] == (before["execution"] if before else 0) + 1
        return taken

    return way


def idle_up(project: Project) -> Way:
    return lambda: seconds(project.assert_settled)
