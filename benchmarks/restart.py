"""In `peers/dying.py`, one of two ranks kills itself while the other blocks. The time is from that moment to the end of
the next attempt's first all-reduce. The baseline is one torchrun with two processes and `--max-restarts=1`."""

import shutil
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from . import by_hand
from .measuring import Bench, Way
from .table import Row, at_most

SHAPES = {"1 node of 2 ranks": {"nodes": 1, "procsPerNode": 2}, "2 nodes of 1 rank": {"nodes": 2, "procsPerNode": 1}}


def measure(bench: Bench) -> Iterator[Row]:
    death, runs = bench.folder / "death", count(1)
    job = {**by_hand.ALLREDUCE, "script": "payloads/dying.py", "args": [str(death)], "restarts": 1}
    with bench.project("restart", {"dying": job}) as project:
        shutil.copy(by_hand.PEERS / "dying.py", project.folder / "payloads")

        def under_trainup(shape: dict[str, int]) -> Way:
            def run() -> float:
                project.set(overrides={"dying": {**shape, "run": next(runs)}})
                project.up()
                return _pause(death)

            return run

        def under_torchrun() -> float:
            options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1"]
            project.run("torchrun", *options, "payloads/dying.py", str(death))
            return _pause(death)

        typed, *ours = bench.compare(under_torchrun, *map(under_trainup, SHAPES.values()), times=2)
    for shape, figure in zip(SHAPES, ours, strict=True):
        yield at_most(1.1, f"From a rank's death to the next collective, {shape}", figure, "torchrun's restart", typed)


def _pause(death: Path) -> float:
    seconds = float((noted := death.with_suffix(".pause")).read_text())
    noted.unlink()
    return seconds
