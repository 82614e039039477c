"""Taking turns, and timing."""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from tests.support import Project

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
        digits = 2 if self.unit == "s" and self.median < 10 else 1 if self.unit in ("s", "%") else 0
        median, low, high = (f"{value:,.{digits}f}" for value in (self.median, min(self.values), max(self.values)))
        return f"{median} {self.unit}".strip() + (f" ({low} to {high})" if low != high else "")


@dataclass(frozen=True)
class Bench:
    folder: Path
    rounds: int

    def compare(self, *ways: Way, unit: str = "s", times: int = 1) -> list[Figure]:
        """`times` multiplies the rounds, for a measure that is quick or noisy."""
        values: list[list[float]] = [[] for _ in ways]
        for turn in range(self.rounds * times):
            for index in ((turn + offset) % len(ways) for offset in range(len(ways))):
                values[index].append(ways[index]())
            print(f"round {turn + 1}:", *(f"{each[-1]:.2f}" for each in values), unit, file=sys.stderr)
        return [Figure(each, unit) for each in values]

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


class UpToTheEnd:
    """Each call runs the job anew, by `pulumi up`."""

    def __init__(self, project: Project, job: str) -> None:
        self._project, self._job = project, job
        self._phases: list[list[float]] = []

    def __call__(self) -> float:
        self._project.set(overrides={self._job: {"run": len(self._phases) + 2}})
        began = time.time()
        self._project.up()
        returned = time.time()
        run = self._project.status(self._job)
        started, ended = (datetime.fromisoformat(run[key]).timestamp() for key in ("startedAt", "endedAt"))
        assert run["state"] == "succeeded" and began < started
        self._phases.append([started - began, ended - started, returned - ended])
        return returned - began

    def profile(self) -> str:
        before, running, after = (statistics.median(phase) for phase in zip(*self._phases, strict=True))
        return (
            f"{before:.1f} s until the run has started, {running:.1f} s until it has ended, {after:.1f} s until `up` "
            f"returns. An `up` with nothing to do takes {idle_up(self._project)():.1f} s there."
        )


def idle_up(project: Project) -> Way:
    return lambda: seconds(project.assert_settled)
