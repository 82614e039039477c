"""`peers/steady.py` trains for ten minutes on three lab hosts with systemd, and saves to their Samba volume every 50
steps. Each step sleeps for 0.2 s, in place of a GPU's work. At seeded times two ranks are killed, and one host loses
power and boots again at once. Steps that had to be repeated count once."""

import random
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tests.lab import hosts
from tests.lab.hosts import checks
from tests.lab.sandbox import require_root
from tests.support import Project, project_in, until

from . import by_hand
from .measuring import Bench, Figure
from .table import Row, at_least

SECONDS = 600
SEED = 1
BLOWS = ("kill", "kill", "reboot")
_ARGS = ["--seconds", str(SECONDS), "--pause", "0.2", "--save-every", "50"]


def measure(bench: Bench) -> Iterator[Row]:
    require_root()
    job = {**by_hand.ALLREDUCE, "script": "payloads/steady.py", "args": _ARGS, "nodes": 3, "wait": "started"}
    with (
        hosts.start("cpu-hosts", [replace(plan, systemd=True, bare=False) for plan in hosts.PLANS]) as lab,
        project_in(
            lab, bench.folder, "goodput", {"train": {**job, "restarts": len(BLOWS)}}, "for the benchmark"
        ) as project,
    ):
        project.add_payloads()
        shutil.copy(by_hand.PEERS / "steady.py", project.folder / "payloads")
        disturbed, calm = (Figure([_steps(lab, project, blows)], "steps") for blows in (BLOWS, ()))
        project.destroy()
    title = "Steps that count in 10 minutes on 3 hosts, with 2 killed ranks and a reboot"
    yield at_least(0.9, title, disturbed, "undisturbed", calm)


def _steps(lab: Any, project: Project, blows: tuple[str, ...]) -> float:
    project.set(overrides={"train": {"run": len(blows)}})
    project.up()
    output, server = project.runs()["train"]["output"], lab.hosts["h1"]
    until(server.path(f"{output}/checkpoint.pt").exists, 300, what="the first checkpoint")
    began, dice = time.monotonic(), random.Random(SEED)
    for number, blow in enumerate(dice.sample(blows, len(blows))):
        # Each in its own part of the run, so that it meets ranks at work.
        moment = (number + dice.uniform(0.1, 0.7)) * SECONDS / len(blows)
        time.sleep(max(0, began + moment - time.monotonic()))
        host = dice.choice(list(lab.hosts.values()))
        print(f"{moment:.0f} s: {blow} on {host.name}", file=sys.stderr)
        if blow == "kill":
            host.run(["kill", "-KILL", *checks.pids(host, "-u steady.py")])
        else:
            host.stop()
            host.start()
    time.sleep(max(0, began + SECONDS - time.monotonic()))
    status = project.trainup("wait", "--json", data=True)["train"]
    assert (status["state"], status["attempt"]) == ("succeeded", len(blows) + 1), status
    return float(status["metrics"]["steps"])
