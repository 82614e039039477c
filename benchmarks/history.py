"""One job on `local` has run once, and in another project 1,000 times. Its last execution is real, and the 999 before
it are copies of the real first one, each with a number, a learning rate and folders of its own."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from tests.support import Project

from .measuring import Bench, idle_up, seconds
from .table import Row, at_most, under

MANY = 1000
JOB = {"script": "payloads/classifier.py", "args": "--epochs 1 --lr 0.0101", "wait": "finished"}


def measure(bench: Bench) -> Iterator[Row]:
    with bench.project("one", {"job": JOB}) as one, bench.project("many", {"job": JOB}) as many:
        one.up()
        _fill(many)
        title, baseline = f"with {MANY:,} executions, `local`", "1 execution"
        ours, theirs = bench.compare(lambda: _timed(many, "status"), lambda: _timed(one, "status"), times=3)
        yield at_most(1.2, f"`trainup status` {title}", ours, baseline, theirs)
        ours, theirs = bench.compare(idle_up(many), idle_up(one), times=3)
        yield at_most(1.2, f"`up` with nothing to do, {title}", ours, baseline, theirs)
        assert len(many.trainup("history").splitlines()) == 1 + MANY
        (history,) = bench.compare(lambda: _timed(many, "history"), times=3)
        yield under(2, f"`trainup history` {title}", history)


def _timed(project: Project, verb: str) -> float:
    return seconds(lambda: project.trainup(verb))


def _fill(project: Project) -> None:
    project.up()
    project.destroy()
    root: Path = project.store / project.name / project.stack
    for number in range(2, MANY):
        for kind in ("outputs", "cwd"):
            (root / kind / "job" / str(number)).mkdir()
        copy = shutil.copytree(root / "runs/job/1", root / "runs/job" / str(number))
        text = (copy / "record.json").read_text().replace('"execution": 1,', f'"execution": {number},')
        (copy / "record.json").write_text(text.replace('/job/1"', f'/job/{number}"').replace("0.0101", f"{number}e-5"))
    project.up()
    assert project.status("job")["execution"] == MANY
