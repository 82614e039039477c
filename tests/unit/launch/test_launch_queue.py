"""The queue on one machine, with two made-up GPUs and a real waiter."""

import fcntl
import math
import os
import signal
import sys
from pathlib import Path

import psutil
import pytest
from launch_machines import archive, parent_of, program

from tests.support import until
from trainup.node.launch.workers import gpus
from trainup.node.protocol import Earlier, Need, to_json
from trainup.node.queue import entries, line, needs, submitting

A, B = "GPU-aaaaaaaa", "GPU-bbbbbbbb"
HOLDS = 'note("sees", os.environ["CUDA_VISIBLE_DEVICES"]); note("pid", os.getpid()); wait_for("end")'


@pytest.fixture(autouse=True)
def two_gpus(plug_in):
    plug_in(A, B)


@pytest.fixture
def submit():
    order = iter(range(1, 100))

    def submit(machine, job, source=HOLDS, sweep="", **fields):
        about = {"owner": machine.root.name, "host": "here", "gpus": 1, "stopGrace": 1, "execution": 1}
        about |= {
            "command": [sys.executable, "-S", "main.py"],
            "provenance": {"submittedAt": next(order), "sweep": sweep},
        }
        submitting.on_this_machine(machine.request(job, **about | fields), [archive({"main.py": program(source)})])

    return submit


def end(machine, job):
    machine.noted("sees", job)
    Path(machine.report(job).output, "end").touch()
    machine.ended(job)


def waits(machine, job, text):
    until(lambda: text in (status := machine.report(job)).progress + status.stuck, what=text)
    assert machine.report(job).state == "queued"


def waiters(machine):
    found = psutil.process_iter(["cmdline"])
    return [each.pid for each in found if (each.info["cmdline"] or [])[-3:] == ["trainup-queue", "", str(machine.root)]]


def after(*jobs, **more):
    return to_json([Need(more.pop("name", jobs[0]), [Earlier(job, 1) for job in jobs], **more)])


def test_first_come_first_served_across_stacks_and_no_process_is_left(machines, submit):
    alpha, beta = machines
    submit(alpha, "first")
    submit(beta, "both", gpus=2)
    waits(beta, "both", "waits for 2 GPUs on here: job first of alpha holds 1")
    submit(alpha, "small")
    waits(alpha, "small", "waits for 1 GPU on here")

    end(alpha, "first")
    assert beta.noted("sees", "both") == "0,1"
    waits(alpha, "small", "job both of beta holds 2")
    end(beta, "both")
    end(alpha, "small")
    until(lambda: not waiters(alpha) + waiters(beta))
    assert not list(gpus.lock_folder().glob("line-*"))


def test_a_later_run_goes_ahead_with_a_gpu_that_the_earlier_one_cannot_use(machine, submit):
    submit(machine, "first", gpuChoices=[A])
    submit(machine, "second", gpuChoices=[A])
    submit(machine, "third")

    assert machine.noted("sees", "third") == "1"
    waits(machine, "second", "job first of alpha holds 1")


@pytest.mark.parametrize("look", [(gpus, "holder"), (line.Line, "others")])
def test_a_gpu_is_not_given_away_while_its_ticket_becomes_a_claim(monkeypatch, look):
    starter, late = line.Line("starter"), line.Line("late")
    starter.publish([line.Ticket(1, "first", [A], 1, False, False, held=[A])])
    real = getattr(*look)

    with open(gpus.open_lock(A), "rb") as claim:

        def then_it_starts(*arguments, **options):
            seen = real(*arguments, **options)
            fcntl.flock(claim, fcntl.LOCK_EX)
            starter.publish([])
            return seen

        monkeypatch.setattr(*look, then_it_starts)
        found = late.allot([line.Ticket(2, "second", [A], 1, False, False)])

    assert found["second"] in ("earlier runs come first", "another run holds 1")


def test_holders_are_named_in_the_same_order_whichever_gpus_they_have(machine, submit):
    submit(machine, "two", gpuChoices=[A])
    submit(machine, "one", gpuChoices=[B])
    submit(machine, "late")

    waits(machine, "late", "job one of alpha holds 1, job two of alpha holds 1")


def test_it_waits_for_another_program_and_starts_when_that_has_gone(machine, submit, plug_in):
    plug_in(f"{A} process=ollama:9000", f"{B} memory.used=30000")
    submit(machine, "train", gpus=None, procsPerNode="auto")
    waits(machine, "train", "another program holds 1, ollama (process 4242) holds 1")

    plug_in(f"{A} process=ollama:9000", B)
    assert machine.noted("sees") == "1"


def test_it_holds_nobody_up_while_it_waits_for_a_job_and_says_when_that_has_failed(machine, submit):
    submit(machine, "prepare", 'wait_for("end"); sys.exit(1)', gpus=0)
    submit(machine, "train", gpus=2, needs=after("prepare"))
    waits(machine, "train", "waits for prepare")
    submit(machine, "other", gpus=2)
    end(machine, "other")

    Path(machine.report("prepare").output, "end").touch()
    waits(machine, "train", "it waits for prepare, which failed")


def test_slots_bound_a_sweep_with_no_gpus(machine, submit):
    for number in range(4):
        submit(machine, f"t{number}", gpus=0, slots=2, sweep="t")
    machine.noted("sees", "t1")
    waits(machine, "t2", "waits for another trial of t to end")

    os.kill(machine.noted("pid", "t0"), signal.SIGKILL)
    machine.noted("sees", "t2")
    waits(machine, "t3", "waits for another trial of t to end")


def test_a_stopped_run_never_starts_and_its_secret_leaves_the_disk(machine, submit):
    def holders():
        return [each for each in machine.root.rglob("*") if each.is_file() and b"s3cret" in each.read_bytes()]

    submit(machine, "first", gpus=2)
    submit(machine, "train", secretEnv={"TOKEN": "s3cret"})
    assert [each.stat().st_mode & 0o777 for each in holders()] == [0o600]

    assert machine.stop().state == "stopped"
    end(machine, "first")
    until(lambda: not waiters(machine))
    assert (holders(), machine.report().started_at) == ([], None)


def test_a_waiter_that_is_gone_shows_and_can_be_woken(machine, submit, monkeypatch):
    monkeypatch.setattr(entries, "_COMES_BACK_WITHIN", 0)
    submit(machine, "first", gpus=2)
    submit(machine, "train")
    for pid in until(lambda: (found := waiters(machine))[1:] and found):
        os.kill(pid, signal.SIGKILL)
    waits(machine, "train", "`pulumi up` starts it again")
    end(machine, "first")

    submitting.wake(str(machine.root))
    end(machine, "train")


def test_a_run_that_outlives_its_launcher_keeps_its_gpus(machine, submit):
    submit(machine, "first", gpus=2)
    submit(machine, "train")
    launcher = parent_of(machine.noted("pid", "first"))
    both = [parent_of(launcher), launcher]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in both:
            os.kill(pid, number)

    until(lambda: machine.report("first").warnings)
    assert gpus.free([A, B]) == []
    machine.stop("first")
    end(machine, "train")


def test_what_another_user_has_left_in_the_line_is_passed_over(machine, submit):
    os.mkfifo(gpus.lock_folder() / "line-pipe.json")
    for name, text in (("torn", '{"tickets": [[1'), ("odd", '{"tickets": [[[], 1, 2, 3, 4, 5, 6]]}'), ("list", "[]")):
        (gpus.lock_folder() / f"line-{name}.json").write_text(text)

    submit(machine, "train")
    end(machine, "train")


@pytest.mark.parametrize(
    ("is_max", "ends", "expected"),
    [
        (False, [("succeeded", math.nan), ("succeeded", 2), ("succeeded", 1), ("succeeded", 1)], "t2"),
        (True, [("succeeded", "nan"), ("succeeded", math.inf), ("succeeded", -1)], "t2"),
        (False, [("failed", 0), ("stopped", 0), ("succeeded", -math.inf), ("succeeded", 5)], "t3"),
        (False, [("succeeded", 1), None], "waits for t1"),
        (False, [("succeeded", math.nan), ("failed", 1)], "none has succeeded with a finite eval.loss"),
        (False, [("succeeded", 1), (needs.CLOSED, 0)], "t1, which was replaced or removed"),
    ],
)
def test_the_best_trial(is_max, ends, expected):
    outcomes = {f"t{n}": end and needs.outcome(end[0], {"eval": {"loss": end[1]}}) for n, end in enumerate(ends)}
    need = Need("t", [Earlier(job, 1) for job in outcomes], "eval.loss", is_max)

    verdict = needs.judge([need], lambda run: outcomes[run.job])

    assert expected in (verdict.met[0].runs[0].job if verdict.met else verdict.text)
    assert (verdict.met is None, verdict.is_blocked) == (" " in expected, " " in expected and None not in ends)
