"""`inspect` on ranks with no torch. tests/lab/promises has real collectives and data loaders."""

import os
import sys
from pathlib import Path

import pytest

from trainup.node.launch import verbs
from trainup.node.launch.hangs import stacks, summary
from trainup.node.launch.workers import hooks, processes

WITH_HOOKS = {"command": [sys.executable, "main.py"]}
C10D = "/env/lib/python3.11/site-packages/torch/distributed/distributed_c10d.py"
GPU = "GPU-aaaaaaaa-0000-0000-0000-000000000000"
RANKS = """
import ctypes
def 加载():
    ready()
    while True:
        ctypes.PyDLL(None).pthread_mutex_lock(lock)  # the second time for ever, and with the GIL
def spin():
    ready()
    while not (out / "end").exists():
        pass
lock = ctypes.create_string_buffer(256)
加载() if rank == 1 else spin()
"""


def test_ranks_answer_from_python_and_from_c_and_go_on(machine):
    machine.start(RANKS, nodes=2, stopGrace=0.1, **WITH_HOOKS)
    pids = [machine.noted(f"ready-1-{rank}")["pid"] for rank in (0, 1)]

    said = verbs.inspect(*machine.about())

    assert said.startswith("rank 0 is in spin (main.py:") and "; rank 1 is in 加载 (main.py:" in said
    assert "sitecustomize" not in said and all(map(processes.exists, pids))
    assert (machine.report().state, machine.report().stacks) == ("running", None)


def test_a_process_that_runs_python_is_never_forced(machine, monkeypatch):
    machine.start(RANKS, **WITH_HOOKS)
    machine.noted("ready-1-0")
    execution, sent, send = verbs.find(*machine.about()), [], processes.send
    monkeypatch.setattr(processes, "send", lambda pid, number: sent.append(number) or send(pid, number))
    monkeypatch.setattr(stacks, "_IS_FORCED_AFTER", 60)

    [rank] = stacks.collect(execution.stacks, machine.report().native.tag, 0, [])

    assert sent == [hooks.ASK_FOR_STACK] and "spin" in [name for _, _, name in rank["frames"]]


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
def test_no_stack_goes_into_a_file_that_has_taken_the_descriptor(machine):
    source = """
    os.closerange(3, 100)
    files = [open(out / f"model-{n}.pt", "w") for n in range(8)]
    ready()
    time.sleep(600)
    """
    status = machine.start(source, **WITH_HOOKS)
    machine.noted("ready-1-0")

    assert verbs.inspect(*machine.about()).startswith("rank 0 gives no Python stack")
    assert {file.read_text() for file in Path(status.output).glob("model-*")} == {""}


def test_a_stall_makes_the_flight_recorder_dump_beside_the_logs(machine, plug_in):
    """The job plays torch, which makes a pipe for each rank and looks at it once a second."""
    source = """
    note("env", {name: value for name, value in os.environ.items() if name.startswith("TORCH_")})
    os.mkfifo(pipe := os.environ["TORCH_NCCL_DEBUG_INFO_PIPE_FILE"] + "0.pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    while not os.read(reader, 1):
        time.sleep(1)
    pathlib.Path(os.environ["TORCH_NCCL_DEBUG_INFO_TEMP_FILE"] + "0").write_text("collectives")
    time.sleep(600)
    """
    plug_in(GPU)
    machine.start(source, gpus=1, stallAfter=2, onStall="restart", env={"TORCH_FR_BUFFER_SIZE": "7"})

    ended = machine.ended()

    assert Path(ended.logs, "nccl-attempt-1-rank-0").read_text() == "collectives"
    assert machine.noted("env")["TORCH_NCCL_DUMP_ON_TIMEOUT"] == "1"
    assert "TORCH_NCCL_TRACE_BUFFER_SIZE" not in machine.noted("env")
    assert os.path.samefile(ended.stacks.value["file"], Path(ended.logs, "stacks-1.txt"))


def standing(number, *frames, state=""):
    return {
        "rank": number,
        "node": f"node {number // 8}",
        "state": state,
        "frames": list(frames),
        "children": [],
        "cwds": ["/job"],
    }


def test_many_ranks_are_ranges_and_the_odd_one_comes_last():
    waiting = [C10D, 9, "all_reduce"], ["/job/train.py", 88, "step"]
    ranks = [standing(number, *waiting) for number in range(1, 16) if number != 9]
    ranks += [standing(0, ["/usr/lib/python3.11/queue.py", 1, "get"], ["/job/io/data.py", 41, "load_batch"])]

    assert summary.report(ranks, []).startswith(
        "ranks 1-8, 10-15 wait in all_reduce (train.py:88); rank 0 is in load_batch (io/data.py:41)\n"
        "The odd one out: rank 0, on node 0.\n"
    )
    assert "odd one" not in summary.report(ranks, ["node 2 (gpu3)"])
    assert summary.line(ranks, ["node 2 (gpu3)"]).endswith("; node 2 (gpu3) does not answer")


def test_ranks_at_one_line_are_told_apart_by_their_callers():
    waiting = [C10D, 9, "barrier"], ["/job/util.py", 5, "sync"]
    ranks = [standing(number, *waiting, ["/job/train.py", 70 + (number == 2), "<module>"]) for number in range(3)]

    assert summary.line([*ranks, standing(3, state="ended")], []) == (
        "ranks 0, 1 wait in barrier (util.py:5), called from train.py:70; "
        "rank 2 waits in barrier (util.py:5), called from train.py:71; rank 3 has ended"
    )


def test_a_rank_whose_timer_is_late_stays_with_those_that_timed_out():
    waiting = [C10D, 9, "all_reduce"], ["/job/train.py", 88, "step"]
    ranks = [standing(0, *waiting), standing(1, *waiting, state="timed out")]
    ranks += [standing(2, [C10D, 7, "barrier"], ["/job/train.py", 87, "step"])]

    assert summary.report(ranks, []).startswith(
        "ranks 0, 1 timed out in all_reduce (train.py:88); rank 2 waits in barrier (train.py:87)\n"
        "The odd one out: rank 2,"
    )
