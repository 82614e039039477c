"""Nodes that meet, fail, restart and stop together."""

import os
import signal
import socket
import sys

import pytest
from launch_machines import ended_on, lives, parent_of

from tests.support import until

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="looks at /proc")


def test_two_machines_meet_whichever_starts_first(machines, group):
    source = 'note("seen", {k: v for k, v in os.environ.items() if k.startswith("PET_")})'
    assert machines[1].start(source, ranks=[1], procsPerNode=3, **group).state == "queued"
    machines[0].start(source, ranks=[0], procsPerNode=2, **group)

    whole = ended_on(machines)

    assert (whole.state, whole.world_size, {each.rank for each in whole.events}) == ("succeeded", 5, {0, 1})
    first, second = (machine.noted("seen") for machine in machines)
    assert second == {**first, "PET_NODE_RANK": "1", "PET_NPROC_PER_NODE": "3"}
    assert (first["PET_NNODES"], first["PET_MASTER_ADDR"], first["PET_MAX_RESTARTS"]) == ("2", "127.0.0.1", "0")


def test_restarts_run_out_and_every_machine_knows_why(machines, group):
    source = """
        block() if rank == 0 else None
        raise KeyError(f"attempt {attempt}")
    """
    for rank, machine in enumerate(machines):
        machine.start(source, ranks=[rank], restarts=2, **group)

    for ended in (machine.ended() for machine in machines):
        assert (ended.state, ended.attempt) == ("failed", 3)
        assert ended.cause.startswith("The command on node 1 (beta) exited with code 1:\nTraceback")
        assert ended.cause.endswith("KeyError: 'attempt 3'")


@pytest.mark.parametrize("victim", [0, 1])
@pytest.mark.parametrize("restarts", [0, 1])
def test_a_launcher_that_is_killed_costs_one_attempt(machine, victim, restarts):
    machine.start("block() if attempt == 1 else None", nodes=2, restarts=restarts)
    ranks = [machine.noted(f"ready-1-{rank}") for rank in (0, 1)]

    os.kill(ranks[victim]["parent"], signal.SIGKILL)
    ended = machine.ended()

    assert (ended.state, ended.attempt) == (["failed", "succeeded"][restarts], restarts + 1)
    assert restarts or f"node {victim} (alpha)" in ended.cause


@pytest.mark.parametrize("victim", [0, 1])
def test_a_silent_machine_is_given_up_and_may_come_back(machines, group, victim):
    for rank, machine in enumerate(machines):
        patience = 600 if rank == victim else 2
        machine.start("block() if attempt == 1 else None", ranks=[rank], restarts=1, silence=patience, **group)
    ranks = [machine.noted(f"ready-1-{rank}") for rank, machine in enumerate(machines)]

    os.kill(ranks[victim]["parent"], signal.SIGSTOP)
    try:
        until(lambda: not lives(ranks[1 - victim]["pid"]))
    finally:
        os.kill(ranks[victim]["parent"], signal.SIGCONT)

    assert [(ended.state, ended.attempt) for ended in (each.ended() for each in machines)] == [("succeeded", 2)] * 2


@needs_proc
def test_a_killed_supervisor_ends_the_run(machine):
    machine.start("ready(); time.sleep(600)", nodes=2)
    worker = machine.noted("ready-1-0")

    os.kill(parent_of(worker["parent"]), signal.SIGKILL)

    assert machine.ended().cause == "The run's supervisor on alpha was killed."


@needs_proc
def test_a_run_whose_launchers_were_killed_counts_as_running_until_it_is_stopped(machine):
    machine.start('signal.signal(signal.SIGTERM, lambda *_: (note("saved"), sys.exit())); ready(); time.sleep(600)')
    worker = machine.noted("ready-1-0")
    ours = [parent_of(worker["parent"]), worker["parent"]]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in ours:
            os.kill(pid, number)

    assert "go on without it" in until(lambda: machine.report().warnings)[0]
    assert machine.report().state == "running" and lives(worker["pid"])
    assert machine.stop().state == "stopped"
    assert not lives(worker["pid"]) and machine.noted("saved") is None


@needs_proc
def test_a_run_whose_processes_have_all_vanished_has_failed(machine):
    machine.start("block()")
    worker = machine.noted("ready-1-0")
    everybody = [parent_of(worker["parent"]), worker["parent"], worker["pid"]]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in everybody:
            os.kill(pid, number)

    assert "has vanished" in machine.ended().cause


@needs_proc
def test_daemons_go_with_the_run_even_without_their_environment(machine):
    machine.start("""
        daemon = ["/bin/sh", "-c", "/bin/sleep 600 >/dev/null & echo $!"]
        note("pids", [int(subprocess.check_output(daemon, env=env, start_new_session=True)) for env in (None, {})])
    """)

    assert machine.ended().state == "succeeded"
    assert not any(map(lives, machine.noted("pids")))


def test_a_stop_on_one_machine_lets_all_ranks_save_even_behind_a_shell(machines, group):
    source = """
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.3), note("saved", True), sys.exit()))
        ready()
        time.sleep(600)
    """
    command = ["/bin/sh", "-c", '"$0" main.py; true', sys.executable]
    for rank, machine in enumerate(machines):
        machine.start(source, command=command, ranks=[rank], restarts=5, **group)
    for rank, machine in enumerate(machines):
        machine.noted(f"ready-1-{rank}")

    assert machines[1].stop(wait=True).state == "stopped"
    assert (machines[0].ended().state, machines[0].ended().attempt) == ("stopped", 1)
    assert all(machine.noted("saved") for machine in machines)


def test_a_timeout_fails_the_run_without_a_restart(machine):
    machine.start("block()", nodes=2, timeout=0.5, stopGrace=0.1, restarts=3)

    ended = machine.ended()

    assert (ended.state, ended.attempt, ended.cause) == ("failed", 1, "The run reached its timeout of 0.5 s.")


@pytest.mark.parametrize("rank", [0, 1])
def test_a_node_that_waits_for_its_peers_can_be_stopped(machine, group, rank):
    machine.start(ranks=[rank], **group)

    assert machine.stop(wait=True).state == "stopped"


def test_a_node_with_another_token_is_not_let_in(machines, group):
    machines[0].start(ranks=[0], **group)
    with until(lambda: _connect("127.0.0.1", group["port"])) as stray:
        stray.sendall(b"GET / HTTP/1.0\r\n\r\n")
    machines[1].start(ranks=[1], joinTimeout=1, **{**group, "token": "another"})

    assert "could not reach node 0" in machines[1].ended().cause
    assert (machines[0].report().state, machines[0].report().attempt) == ("queued", 0)
    if sys.platform == "linux":
        assert _connect("127.0.0.2", group["port"]) is None


def _connect(address, port):
    try:
        return socket.create_connection((address, port))
    except ConnectionRefusedError:
        return None


def test_the_nodes_that_never_came_are_named(machine, group):
    machine.start(ranks=[0], joinTimeout=1.5, **{**group, "nodes": 3})

    assert "within 1.5 s: 1, 2. See whether all nodes run" in machine.ended().cause
