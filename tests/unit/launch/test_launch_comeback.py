"""A launcher that is started again, as systemd and a swarm do it. tests/lab has the real ones."""

import json
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from launch_machines import ended_on, parent_of, status_of

from tests.support import until, webhook
from trainup.node.launch import comeback, detaching, verbs
from trainup.node.launch.workers import processes
from trainup.node.provision import runs

A, B = (f"GPU-{letter * 8}-0000-0000-0000-000000000000" for letter in "ab")
TRAINS = """
note(f"seen-{attempt}-{rank}", {"token": os.environ.get("TOKEN"), "gpus": os.environ["CUDA_VISIBLE_DEVICES"]})
ready()
attempt > 1 or time.sleep(600)
"""


def execution_of(machine):
    return verbs.find(*machine.about())


def supervisor_of(machine, rank=0):
    return parent_of(machine.noted(f"ready-1-{rank}")["parent"])


def launchers_of(machine):
    return [
        each.pid
        for each in psutil.process_iter(["cmdline"])
        if str(execution_of(machine).folder) in (each.info["cmdline"] or ())
    ]


def cut_power(machine, rank=0):
    doomed = processes.find("no tag", [supervisor_of(machine, rank)])
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in doomed:
            processes.send(pid, number)
    until(lambda: not execution_of(machine).is_alive() and not processes.find("no tag", doomed))


def boot(machine):
    return subprocess.run(
        detaching.supervisor_command("from_saved", str(execution_of(machine).folder)), timeout=120
    ).returncode


def test_a_run_goes_on_with_its_secrets_and_its_own_gpus_once_they_are_there(machine, plug_in, tmp_path):
    (share := tmp_path / "share").mkdir()
    plug_in(f"{A} process=other:9000", B)
    machine.start(TRAINS, comesBack=True, restarts=1, gpus=1, mounts=[str(share)], secretEnv={"TOKEN": "tern-7"})
    cut_power(machine)
    assert machine.report().state == "unknown"

    share.rmdir()
    for gpus, awaited in (("! 9 no driver",), f"{share} to be mounted"), ((A,), "its GPUs to show in nvidia-smi"):
        plug_in(*gpus)
        assert boot(machine) == comeback.LATER
        assert machine.report().state == "running" and awaited in machine.report().warnings[0]
        share.mkdir(exist_ok=True)
    plug_in(A, B)
    assert boot(machine) == comeback.OVER

    ended = machine.report()
    assert (ended.state, ended.attempt) == ("succeeded", 2)
    assert machine.noted("seen-2-0") == machine.noted("seen-1-0") == {"token": "tern-7", "gpus": "1"}
    assert [each.text for each in ended.events if each.kind == "restarted"] == [
        comeback.cause(machine.request(host="alpha"))
    ]
    assert not [file for file in machine.root.glob("runs/**/*") if file.is_file() and b"tern-7" in file.read_bytes()]


def test_the_wait_has_an_end(machine, tmp_path):
    (share := tmp_path / "share").mkdir()
    machine.start(TRAINS, comesBack=True, restarts=1, mounts=[str(share)], rejoinTimeout=0.001)
    cut_power(machine)
    share.rmdir()

    until(lambda: boot(machine) == comeback.OVER)

    assert f"(rejoinTimeout) for {share}" in machine.report().cause
    assert machine.report().state == "failed" and not execution_of(machine).saved.exists()


@pytest.mark.parametrize("end", ["stopped", "no restart", "taken over"])
def test_a_run_that_is_over_does_not_come_back(machine, end):
    status = machine.start(TRAINS, comesBack=True, restarts=int(end != "no restart"), secretEnv={"TOKEN": "tern-7"})
    assert ("tern-7" in execution_of(machine).saved.read_text()) == (end != "no restart")
    cut_power(machine)
    if end == "stopped":
        machine.stop()
    if end == "taken over":
        Path(status.cwd, ".trainup-code.json").write_text(json.dumps({"format": 1, "execution": "another 2"}))

    assert boot(machine) == boot(machine) == comeback.OVER

    assert (machine.report().state, machine.report().attempt) == ("failed" if end == "no restart" else "stopped", 1)
    assert not execution_of(machine).saved.exists()


def test_a_run_ends_without_saving_once_its_host_is_abandoned(machine, tmp_path):
    source = f"signal.signal(signal.SIGTERM, lambda *_: note('saved')){TRAINS}"
    status = machine.start(source, restarts=1, notes={"ticket": "abc"}, mounts=[str(tmp_path)])
    machine.noted("ready-1-0")

    runs.leave_word({"cwd": status.cwd, "ticket": "abc"})

    assert (machine.ended().state, machine.report().cause) == ("failed", "Its host was abandoned.")
    assert not Path(status.output, "saved").exists()


def test_a_node_that_never_began_leaves_its_successors_folder_alone(machine, group, tmp_path):
    status = machine.start(TRAINS, ranks=[0], comesBack=True, restarts=1, notes={"ticket": "abc"}, **group)
    until(Path(status.cwd, ".trainup-code.json").exists)
    for pid in processes.find("no tag", launchers_of(machine)):
        processes.send(pid, signal.SIGKILL)
    until(lambda: not execution_of(machine).is_alive())
    runs.leave_word({"cwd": status.cwd, "ticket": "abc"})
    Path(status.cwd, ".trainup-code.json").write_text(json.dumps({"format": 1, "execution": "another 2"}))
    Path(status.cwd, "main.py").write_text("the successor's")

    assert boot(machine) == comeback.OVER
    assert Path(status.cwd, "main.py").read_text() == "the successor's"


def test_a_failure_is_posted_once_though_node_0_comes_back(machines, group, tmp_path):
    shared = {"cwd": str(tmp_path / "cwd"), "mounts": [str(tmp_path)], "notes": {"ticket": "abc"}, "sharedOutput": True}
    with webhook.listening() as hook:
        for rank, machine in enumerate(machines):
            machine.start(TRAINS, ranks=[rank], comesBack=True, webhook=hook.url, checks="off", **group, **shared)
        machines[1].noted("ready-1-1")
        cut_power(machines[0])
        machines[1].ended()

        assert boot(machines[0]) == comeback.OVER
        assert [each["state"] for each in until(lambda: hook.notices)] == ["failed"]


def test_a_shutdown_gives_the_ranks_their_grace_and_costs_one_restart(machine):
    source = f"signal.signal(signal.SIGTERM, lambda *_: note('saved') or sys.exit()){TRAINS}"
    machine.start(source, comesBack=True, restarts=1)
    processes.send(supervisor_of(machine), signal.SIGTERM)
    machine.noted("saved")
    until(lambda: not execution_of(machine).is_alive())

    assert boot(machine) == comeback.OVER
    assert (machine.report().state, machine.report().attempt) == ("succeeded", 2)


def test_a_node_that_missed_the_end_does_not_revive_the_run(machines, group):
    for rank, machine in enumerate(machines):
        machine.start(TRAINS, ranks=[rank], comesBack=True, restarts=1, **group)
    first, second = machines
    cut_power(first)
    second.stop()
    returned = subprocess.Popen(detaching.supervisor_command("from_saved", str(execution_of(first).folder)))

    until(lambda: "node 0 (alpha) waits for node 1 to come back." in first.report().warnings)
    both = status_of(*(verbs.reports(*machine.about())[-1] for machine in machines))

    assert (both.state, both.has_stragglers) == ("stopped", True)
    first.stop()
    assert returned.wait() == comeback.OVER and not ended_on(machines).has_stragglers


def test_where_nothing_brings_it_back_a_run_says_that_a_reboot_has_ended_it(machine):
    machine.start(TRAINS, restarts=3, boot="an earlier boot", secretEnv={"TOKEN": "tern-7"})
    assert not execution_of(machine).saved.exists()
    cut_power(machine)

    assert machine.report().state == "failed"
    assert machine.report().cause == (
        "A reboot of alpha has ended the run.\n  To go on in its folders, run `trainup rerun train --resume`."
    )
