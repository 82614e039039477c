"""All runs want the same made-up GPU. Each trial is a shell that notes the time when it begins and when it ends. The
pause is from one trial's last note to the next one's first. Memory is the sum of the resident sizes of all that waits,
and its share of a core is taken over 20 s. Each timed `up` queues a new sweep behind a run that holds the GPU. On
hosts, the trials are on the lab's first host, which has systemd."""

import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from tests.lab.promises import places
from tests.support import until

from .measuring import Bench, Figure, seconds
from .table import Row, at_most, under

FEW, MANY, WAITING, IN_TURN = 50, 500, 200, 11
_WATCHED_FOR = 20
_NOTES = 'date +%s.%N > "$TRAINUP_OUTPUT/began"; : ${matrix.n}; date +%s.%N > "$TRAINUP_OUTPUT/ended"'


def measure(bench: Bench) -> Iterator[Row]:
    for kind, title in (("local", "`local`"), ("cpu-hosts", "hosts")):
        with places.start(kind, bench.folder) as place:
            place.add_two_gpus()
            yield under(2, f"From a freed GPU to its next process, {title}", _pauses(place))
            memory, share = _while_waiting(place)
            yield under(300, f"{WAITING} waiting trials, memory, {title}", memory)
            yield under(2, f"{WAITING} waiting trials, share of a core, {title}", share)
            ours, theirs = bench.compare(lambda p=place: _queue(p, MANY), lambda p=place: _queue(p, FEW))  # type: ignore[misc]
            yield at_most(10, f"`up` of {MANY} trials, {title}", ours, f"{FEW} trials", theirs)
            place.project.destroy()


def _jobs(place: Any, trials: int) -> dict[str, Any]:
    one_gpu = {"env": {"CUDA_VISIBLE_DEVICES": "0"}} if place.kind == "local" else {"hosts": "h1"}
    common = {"resources": {"gpu": 1}, "wait": "queued", "stopGrace": 1, **one_gpu}
    sweep = {"command": ["sh", "-c", _NOTES], "matrix": {"n": list(range(trials))}, **common}
    return {"first": {"command": "sleep 9999", **common}, **({f"sweep{time.time_ns()}": sweep} if trials else {})}


def _pauses(place: Any) -> Figure:
    place.project.set_jobs({name.replace("first", "gate"): job for name, job in _jobs(place, IN_TURN).items()})
    place.project.up()
    place.project.trainup("stop", "gate")
    until(lambda: len(list(place.outputs.rglob("ended"))) == IN_TURN, 120, interval=3)
    place.project.trainup("wait", "--keep-going", code=1)
    folders: list[Path] = [each.parent for each in place.outputs.rglob("ended")]
    spans = sorted([float((each / name).read_text()) for name in ("began", "ended")] for each in folders)
    return Figure([began - ended for (_, ended), (began, _) in pairwise(spans)])


def _queue(place: Any, trials: int) -> float:
    project = place.project
    project.set_jobs(_jobs(place, 0))
    project.up()
    project.set_jobs(_jobs(place, trials))
    taken = seconds(project.up)
    assert [each["state"] for each in project.runs().values()].count("queued") == trials
    return taken


def _while_waiting(place: Any) -> tuple[Figure, Figure]:
    _queue(place, WAITING)
    waiters = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            waiters += [process] * ("trainup-queue" in words and f"/{place.kind}/dev" in words[-1])
    assert waiters

    def used() -> float:
        return float(sum(sum(each.cpu_times()[:4]) for each in waiters))

    before = used()
    time.sleep(_WATCHED_FOR)
    share = 100 * (used() - before) / _WATCHED_FOR
    return Figure([sum(each.memory_info().rss for each in waiters) / 2**20], "MiB"), Figure([share], "%")
