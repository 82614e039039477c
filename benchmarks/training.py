"""`peers/steady.py` trains a small CNN on two nodes of one process, and prints its loss every 20 steps. Under trainup,
`up` waits and shows progress all the while. A machine's speed drifts by more than the difference, so each round starts
both runs, and lets them take 20 turns of a second each: all processes of the other one are suspended meanwhile.
The ratio is the mean of the rounds, with two standard errors to either side. `peers/plain_classifier.py` trains the
model of `payloads/classifier.py` in the way of most tutorials."""

import json
import shutil
import signal
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import psutil

from tests.support import UP, Project, until
from tests.support.processes import descendants, kill_all, kill_family

from . import by_hand
from .measuring import Bench, Figure, side_by_side
from .table import Row, at_least_in_pairs

NODES = 2
TURNS = 20
BATCH = ["--batch-size", "64"]


def measure(bench: Bench) -> Iterator[Row]:
    with bench.project("training", {}) as project:
        for script in ("steady.py", "plain_classifier.py"):
            shutil.copy(by_hand.PEERS / script, project.folder / "payloads")
        rounds = [_round(project, bench.folder / f"round-{number}") for number in range(4 * bench.rounds)]
        ours, typed = (Figure(speeds, "steps/s") for speeds in zip(*rounds, strict=True))
        yield at_least_in_pairs(0.99, "Training steps", ours, "plain torchrun", typed)
        yield _classifier(bench, project)


@dataclass
class _Side:
    counter: Path
    steps: int = 0
    seconds: float = 0

    def __post_init__(self) -> None:
        self.counter.write_bytes(bytes(16))
        self.args = ["--seconds", "3600", "--counter", str(self.counter)]
        self.processes: list[int] = []

    def read(self) -> tuple[int, int]:
        """Rank 0's process id, and its steps so far."""
        return struct.unpack("qq", self.counter.read_bytes())

    def warm_up(self) -> None:
        until(lambda: self.read()[1] > 200, 300, what="the first steps")

    def suspend(self, *starters: int) -> None:
        self.processes = [pid for starter in starters for pid in (starter, *descendants(starter))]
        kill_all(self.processes, signal.SIGSTOP)

    def take_turn(self) -> None:
        before, began = self.read()[1], time.perf_counter()
        kill_all(self.processes, signal.SIGCONT)
        time.sleep(1)
        kill_all(self.processes, signal.SIGSTOP)
        self.seconds += time.perf_counter() - began
        self.steps += (made := self.read()[1] - before)
        assert made, "a run has stopped training"


def _round(project: Project, folder: Path) -> tuple[float, float]:
    folder.mkdir()
    ours, typed = _Side(folder / "ours"), _Side(folder / "typed")
    job = {**by_hand.ALLREDUCE, "script": "payloads/steady.py", "args": ours.args, "nodes": NODES, "stopGrace": 0}
    project.set_jobs({"train": job})
    with (folder / "log").open("w") as log, ExitStack() as ending:
        commands = by_hand.torchruns(NODES, ["payloads/steady.py", *typed.args])
        nodes = [project.start("env", f"TRAINUP_OUTPUT={folder}", *words, stdout=log) for words in commands]
        for node in nodes:
            ending.callback(kill_family, node.pid)
        typed.warm_up()
        typed.suspend(*(node.pid for node in nodes))

        up = project.start("pulumi", "--non-interactive", *UP, stdout=log)
        ending.callback(up.wait)
        ending.callback(project.attempt, "trainup", "stop", "train")
        ours.warm_up()
        supervisor = next(
            each for each in psutil.Process(ours.read()[0]).parents() if "trainup-launcher" in each.cmdline()
        )
        ours.suspend(up.pid, supervisor.pid)
        ending.callback(kill_all, ours.processes, signal.SIGCONT)

        for turn in range(TURNS):
            for side in (ours, typed) if turn % 2 else (typed, ours):
                side.take_turn()
    return ours.steps / ours.seconds, typed.steps / typed.seconds


def _classifier(bench: Bench, project: Project) -> Row:
    outputs = count()

    def speed(script: str, epochs: int) -> float:
        output = bench.folder / f"output-{next(outputs)}"
        commands = by_hand.torchruns(NODES, [f"payloads/{script}", "--epochs", str(epochs), *BATCH])
        side_by_side(project, [["env", f"TRAINUP_OUTPUT={output}", *command] for command in commands])
        return float(json.loads((output / "metrics.json").read_text())["samplesPerSecond"])

    ours, plain = bench.compare(
        lambda: speed("classifier.py", 30), lambda: speed("plain_classifier.py", 6), unit="samples/s"
    )
    return Row("The classifier", ours, "a per-sample DataLoader, default threads", plain)
