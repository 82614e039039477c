"""Managers that change, and a swarm that was there before."""

import pytest

from ..hosts import checks
from .looks import docker, nodes, roles, swarm_state

pytestmark = pytest.mark.extended


def test_three_managers_outlast_the_removal_of_the_first(lab, project):
    h1, h2, h4 = (lab.hosts[name] for name in ("h1", "h2", "h4"))
    project.volumes.clear()
    project.use_hosts("h1", "h2", "h4")
    project.target["managers"] = 3
    project.up()
    assert roles(h2) == dict.fromkeys(("h1", "h2", "h4"), "manager")
    swarm = docker(h2, "info", "--format={{.Swarm.Cluster.ID}}")

    project.use_hosts("h2", "h4")
    project.target["managers"] = 1
    project.up()

    assert roles(h2) == {"h2": "manager", "h4": "worker"}
    assert (docker(h2, "info", "--format={{.Swarm.Cluster.ID}}"), swarm_state(h1)) == (swarm, "inactive")
    project.destroy()
    assert [swarm_state(host) for host in (h2, h4)] == ["inactive"] * 2


def test_an_existing_swarm_is_used_and_left_as_it_was_found(lab, project):
    h1, h2 = lab.hosts["h1"], lab.hosts["h2"]
    h1.run(["docker", "swarm", "init", "--advertise-addr", h1.training_address])
    h1.run(["docker", "node", "update", "--label-add", "rack=a", "h1"])
    before = nodes(h1)["h1"]["Spec"], docker(h1, "network", "ls", "-q", "--filter=scope=swarm")
    project.volumes.clear()
    project.use_hosts("h1", "h2")
    project.target["hosts"]["h1"]["labels"] = {"rack": "a", "zone": "x"}
    project.target["hosts"]["h2"]["trainingAddress"] = h2.training_address
    project.jobs["probe"] = checks.probe("/", "a $b {{c}}", nodes=2, wait="finished")
    wall = ["OUTPUT", "-p", "tcp", "--dport", "2377", "-j", "REJECT"]
    try:
        h2.run(["iptables", "-A", *wall])
        assert f"manager at {h1.training_address}, TCP port 2377" in project.up(fails=True)
        h2.run(["iptables", "-D", *wall])

        project.up()
        assert checks.seen(h1, project.runs()["probe"]["output"], 1)[0]["args"] == ["/", "a $b {{c}}"]
        project.destroy()

        assert (list(nodes(h1)), swarm_state(h2), docker(h1, "service", "ls", "-q")) == (["h1"], "inactive", [])
        assert (nodes(h1)["h1"]["Spec"], docker(h1, "network", "ls", "-q", "--filter=scope=swarm")) == before
    finally:
        h1.run(["docker", "swarm", "leave", "--force"])
