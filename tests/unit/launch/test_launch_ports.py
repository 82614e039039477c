import socket
import sys
from contextlib import ExitStack

import pytest
from launch_machines import ended_on

from tests.support import until
from trainup.node.errors import LaunchError
from trainup.node.launch.group import network

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it relies on the sockets of Linux")


@on_linux
def test_two_runs_never_draw_the_same_port_and_the_job_can_bind_it(monkeypatch):
    monkeypatch.setattr(network, "_quiet_ports", lambda: range(19000, 19400))
    drawn = []

    with pytest.raises(LaunchError, match="No port from 19000 to 19399 is free"):
        while len(drawn) <= 200:
            drawn.append(network.Port())

    numbers = {port.number for port in drawn}
    assert len(numbers) == len(drawn) > 150
    assert numbers.isdisjoint(network.launcher_ports())
    with socket.socket() as server:
        server.bind(("", drawn[0].number))
    for port in drawn:
        port.close()


def test_the_nodes_meet_on_a_spare_port_if_theirs_was_taken_meanwhile(machines, group):
    with socket.create_server(("127.0.0.1", group["port"])):
        for rank, machine in enumerate(machines):
            machine.start(ranks=[rank], **group, silence=2)

        assert ended_on(machines).state == "succeeded"


def test_a_run_that_has_no_port_left_names_the_first(machine, group):
    with ExitStack() as taken:
        for port in (group["port"], *group["sparePorts"]):
            taken.enter_context(socket.create_server(("127.0.0.1", port)))
        machine.start(ranks=[0], **group)

        assert f"Port {group['port']} is taken on alpha" in machine.ended().cause


@on_linux
def test_the_rendezvous_port_cannot_be_taken_while_torchrun_starts(machine, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, pathlib, time\n"
        "out = pathlib.Path(os.environ['TRAINUP_OUTPUT'])\n"
        "(out / 'starting').write_text('1')\n"
        "while not (out / 'go').exists(): time.sleep(0.02)\n"
    )
    status = machine.start(torchrun=True, env={"PYTHONPATH": str(tmp_path)})
    machine.noted("starting")
    port = int(until(lambda: machine.log().partition(" port ")[2]).split()[0])

    with pytest.raises(OSError, match="in use"):
        socket.create_server(("127.0.0.1", port))

    open(f"{status.output}/go", "w").close()
    assert machine.ended().state == "succeeded"
