"""The jobs are new ones on `local` that ship `payloads/`. The hosts run containers and share a volume, with one job on
all of them. Memory is the highest sum over the command and all that it starts, sampled in a run of its own."""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tests.support import Project, descendants

from .measuring import Bench, Figure, seconds
from .table import Row, at_most, under

FEW, MANY = 20, 200
PREVIEW = ("pulumi", "--non-interactive", "preview")
RENDER = ("trainup", "render")


def measure(bench: Bench) -> Iterator[Row]:
    yield from _growth(bench, "`preview`", "jobs", PREVIEW, _with_jobs)
    yield from _growth(bench, "`render`", "hosts", RENDER, _with_hosts)


def _with_jobs(count: int) -> dict[str, Any]:
    job = {"script": "payloads/classifier.py", "nodes": 2}
    return {"jobs": {f"item{n}": {**job, "args": f"--seed {n}"} for n in range(1, count + 1)}}


def _with_hosts(count: int) -> dict[str, Any]:
    hosts = {f"item{n}": {"address": f"192.0.2.{n}"} for n in range(1, count + 1)}
    return {
        "jobs": {"all": {"script": "payloads/classifier.py", "nodes": count}},
        "target": {"kind": "hosts", "runtime": "docker", "hosts": hosts},
        "volumes": {"data": {"mount": "/data"}},
    }


def _growth(
    bench: Bench, verb: str, things: str, command: tuple[str, ...], settings: Callable[[int], dict[str, Any]]
) -> Iterator[Row]:
    def timed(project: Project, count: int) -> float:
        said: list[str] = []
        taken = seconds(lambda: said.append(project.run(*command)))
        assert f"item{count}" in said[0], said[0]
        return taken

    with (
        bench.project(f"many-{things}", **settings(MANY)) as many,
        bench.project(f"few-{things}", **settings(FEW)) as few,
    ):
        ours, theirs = bench.compare(lambda: timed(many, MANY), lambda: timed(few, FEW))
        yield at_most(10, f"{verb} of {MANY} {things}", ours, f"{FEW} {things}", theirs)
        yield under(1024, f"{verb} of {MANY} {things}, memory", Figure([peak_mebibytes(many, command)], "MiB"))


def peak_mebibytes(project: Project, command: tuple[str, ...], others: Callable[[], list[int]] = list) -> float:
    """`others` gives processes that count too, though the command has not started them."""
    process, peak = project.start(*command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, sum(map(_peak_kibibytes, [process.pid, *descendants(process.pid), *others()])))
        time.sleep(0.02)
    assert process.returncode == 0 and peak
    return peak / 1024


def _peak_kibibytes(pid: int) -> int:
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return 0
