"""Managers that change, blocked ports, a private registry, and a swarm that was there before."""

from contextlib import ExitStack, contextmanager

import pytest

from .. import packages
from ..hosts import LAPTOP, checks
from ..hosts.host import PASSWORD, USER
from ..registry import Registry
from .looks import docker, nodes, roles, swarm_state

pytestmark = pytest.mark.extended


@contextmanager
def walls(*rules):
    with ExitStack() as stack:
        for host, rule in rules:
            host.run(["iptables", "-I", *rule])
            stack.callback(host.run, ["iptables", "-D", *rule])
        yield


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


def test_blocked_ports_are_named_when_hosts_join_and_before_a_job_starts(lab, project):
    h1, h2, h4 = (lab.hosts[name] for name in ("h1", "h2", "h4"))
    project.volumes.clear()
    project.use_hosts("h1", "h2", "h4")
    gossip = [
        (h4, ["INPUT", "-s", h2.address, "-p", "udp", "--dport", "7946", "-j", "DROP"]),
        (h2, ["OUTPUT", "-d", h4.address, "-p", "tcp", "--dport", "7946", "-j", "REJECT"]),
    ]
    with walls(*gossip, (h1, ["INPUT", "-s", h4.address, "-p", "esp", "-j", "DROP"])):
        project.target["network"] = {"encrypted": True}
        said = " ".join(project.up().partition("Diagnostics:")[2].split())
        del project.target["network"]
    assert said.count("is blocked") == 3
    for way in ("UDP 7946", "TCP 7946"):
        assert f"{way}, by which the hosts learn where containers are, is blocked from h2 to h4 ({h4.address})." in said
    assert f"ESP, which carries the encrypted traffic, is blocked from h4 to h1 ({h1.address})." in said

    project.jobs["pair"] = checks.probe(nodes=2, hosts=["h1", "h2"], wait="finished")
    with walls((h2, ["INPUT", "-p", "udp", "--dport", "4789", "-j", "DROP"])):
        said = " ".join(project.up(code=None).split())
    assert f"UDP 4789, which carries the overlay's traffic, is blocked from h1 to h2 ({h2.address})." in said
    assert docker(h1, "service", "ls", "-q") == []

    assert "is blocked" not in project.up()
    assert project.runs()["pair"]["state"] == "succeeded"


def test_a_worker_gets_an_image_that_needs_a_login(lab, project):
    private, passwords = f"{LAPTOP}:5001", lab.sandbox.folder / "htpasswd"
    packages.run(["htpasswd", "-ciB", passwords, USER], input=PASSWORD)
    images = Registry(lab.sandbox, private, auth={"htpasswd": {"realm": "lab", "path": str(passwords)}})
    images.add_torch("team/t:1", WorkingDir="/only-here")
    project.volumes.clear()
    project.use_hosts("h1", "h2")
    login = {"username": USER, "password": project.secret(PASSWORD)}
    project.target["docker"] = {"insecureRegistries": [private], "logins": {private: login}}
    project.jobs["pair"] = checks.probe(checks.FOR_EVER, nodes=2, image=f"{private}/team/t:1")

    project.up()

    assert project.runs()["pair"]["state"] == "running"
    assert docker(lab.hosts["h2"], "images", f"{private}/team/t", "-q")
    checks.assert_nowhere(project, PASSWORD)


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
    try:
        with walls((h2, ["OUTPUT", "-p", "tcp", "--dport", "2377", "-j", "REJECT"])):
            assert f"manager at {h1.training_address}, TCP port 2377" in project.up(code=None)

        project.up()
        assert checks.seen(h1, project.runs()["probe"]["output"], 1)[0]["args"] == ["/", "a $b {{c}}"]
        project.destroy()

        assert (list(nodes(h1)), swarm_state(h2), docker(h1, "service", "ls", "-q")) == (["h1"], "inactive", [])
        assert (nodes(h1)["h1"]["Spec"], docker(h1, "network", "ls", "-q", "--filter=scope=swarm")) == before
    finally:
        h1.run(["docker", "swarm", "leave", "--force"])
