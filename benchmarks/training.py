"""`payloads/classifier.py` trains its CNN on the digits, on two nodes of one process with batches of 64, and times its
own steps. Under trainup, `up` waits and shows progress all the while. `peers/plain_classifier.py` trains the same model
in the way of most tutorials."""

import json
import shutil
from collections.abc import Iterator
from itertools import count

from . import by_hand
from .measuring import Bench, Figure, UpToTheEnd, side_by_side
from .table import Row, at_least

NODES = 2
BATCH = 64
ARGS = ["--epochs", "50", "--batch-size", str(BATCH)]


def measure(bench: Bench) -> Iterator[Row]:
    job = {**by_hand.ALLREDUCE, "script": "payloads/classifier.py", "args": ARGS, "nodes": NODES}
    with bench.project("training", {"train": job}) as project:
        shutil.copy(by_hand.PEERS / "plain_classifier.py", project.folder / "payloads")
        run_anew, outputs = UpToTheEnd(project, "train"), count()

        def under_trainup() -> float:
            run_anew()
            return float(project.status("train")["metrics"]["samplesPerSecond"])

        def under_torchrun(script: str, *args: str) -> float:
            output = bench.folder / f"output-{next(outputs)}"
            commands = by_hand.torchruns(NODES, [script, *args])
            side_by_side(project, [["env", f"TRAINUP_OUTPUT={output}", *command] for command in commands])
            return float(json.loads((output / "metrics.json").read_text())["samplesPerSecond"])

        ours, typed, plain = bench.compare(
            under_trainup,
            lambda: under_torchrun("payloads/classifier.py", *ARGS),
            lambda: under_torchrun("payloads/plain_classifier.py", "--epochs", "10", "--batch-size", str(BATCH)),
            unit="samples/s",
        )
    yield at_least(0.99, "Training steps", _steps(ours), "plain torchrun", _steps(typed))
    yield Row("The classifier", ours, "a per-sample DataLoader, default threads", plain)


def _steps(samples: Figure) -> Figure:
    return Figure([value / BATCH for value in samples.values], "steps/s")
