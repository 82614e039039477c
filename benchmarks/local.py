"""The all-reduce is `payloads/allreduce.py` on four nodes of one process. Each `up` has a new `run` token, and so also
closes the run before it. The idle `up` and `status` are those of the checkout's own two jobs, ended. The empty program
has the same virtualenv, back end and `pulumi` command."""

from collections.abc import Iterator

import yaml

from tests.support import CHECKOUT

from . import by_hand
from .measuring import Bench, UpToTheEnd, idle_up, seconds, side_by_side
from .table import Row, at_most, under

NODES = 4


def measure(bench: Bench) -> Iterator[Row]:
    yield from _all_reduce(bench)
    yield from _nothing_to_do(bench)


def _all_reduce(bench: Bench) -> Iterator[Row]:
    with bench.project("start", {"sum": {**by_hand.ALLREDUCE, "nodes": NODES}}) as project:
        script = str(by_hand.ALLREDUCE["script"])
        torchx = [by_hand.peer("torchx"), "run", "-s", "local_cwd", "dist.ddp", "-j", f"{NODES}x1", "--script", script]

        def run(commands: list[list[str]]) -> float:
            return seconds(lambda: by_hand.assert_all_reduced(side_by_side(project, commands), NODES))

        up = UpToTheEnd(project, "sum")
        ours, peer, typed = bench.compare(up, lambda: run([torchx]), lambda: run(by_hand.torchruns(NODES, [script])))
        title = f"`up` to a finished all-reduce, {NODES} nodes, `local`"
        yield at_most(0.9, title, ours, "TorchX `local_cwd`", peer)
        yield at_most(0.8, title, ours, f"{NODES} torchrun by hand", typed).profiled(up.profile())


def _nothing_to_do(bench: Bench) -> Iterator[Row]:
    jobs = yaml.safe_load((CHECKOUT / "Pulumi.yaml").read_text())["config"]["trainup:jobs"]["value"]
    with bench.project("idle", jobs) as project, bench.project("empty", {}) as empty:
        empty.write("__main__.py", "")
        project.up()
        empty.up()
        ours, theirs = bench.compare(idle_up(project), idle_up(empty), times=3)
        yield at_most(1.25, "`up` with nothing to do, `dev`", ours, "an empty program", theirs)
        (status,) = bench.compare(lambda: seconds(lambda: project.trainup("status")), times=3)
        yield under(0.5, "`trainup status`, `local`", status)
