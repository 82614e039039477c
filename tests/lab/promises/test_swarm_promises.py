"""On a swarm: a rank that dies, a host that is lost, and two stacks at once."""

import copy
import signal

import pytest

from tests.support import UP, kill_all, until

from .. import hosts, swarm
from ..swarm.looks import docker, nodes, swarm_state
from .places import FOR_EVER, on_hosts

pytestmark = pytest.mark.extended


@pytest.fixture
def lab():
    with swarm.start("swarm", (*hosts.PLANS[:2], hosts.FOURTH)) as started:
        yield started


def test_the_group_restarts_when_a_rank_dies_and_the_survivor_blocks(lab, tmp_path):
    with on_hosts(lab, tmp_path, "demo") as place:
        project, before = place.project, place.inventory()
        project.set_jobs({"long": place.under_torchrun("long", FOR_EVER, restarts=1, stopGrace="3s")})
        project.up()

        def break_the_group(attempt):
            twice = {"long.0": attempt, "long.1": attempt}
            until(lambda: place.starts() == twice, 180, what=f"attempt {attempt}", interval=0.5)
            status = project.status("long")
            assert (status["state"], status["attempt"]) == ("running", attempt)
            survivor, victim = place.processes()
            kill_all([survivor], signal.SIGSTOP)
            kill_all([victim])
            until(lambda: survivor not in place.processes(), 120, what="the survivor to be ended", interval=0.5)

        break_the_group(1)
        break_the_group(2)
        assert "SIGKILL" in project.trainup("wait", "long", code=1)
        assert (project.status("long")["state"], place.processes()) == ("failed", {})
        project.destroy()
        place.assert_inventory(before)


@pytest.mark.parametrize("lost", ["h4", "h1"], ids=["a worker", "the manager"])
def test_a_lost_host_is_unknown_until_it_is_abandoned(lab, tmp_path, lost):
    others = sorted(set(lab.hosts) - {lost})
    with on_hosts(lab, tmp_path, "demo") as place:
        project, before = place.project, place.inventory()
        target = copy.deepcopy(lab.config["trainup:target"])
        project.set(volumes={"data": {"mount": "/data", "server": "h2"}})
        place.outputs = lab.hosts["h2"].path("/data/outputs")
        project.set_jobs({"long": place.witness("first", FOR_EVER, nodes=3, stopGrace="2s")})
        project.up()
        place.wait_for_start("first")

        lab.hosts[lost].stop()
        assert project.status("long")["state"] == "unknown"
        assert "abandon: true" in project.refused()
        target["hosts"][lost]["abandon"] = True
        project.set(target=target)
        until(lambda: project.status("long")["state"] == "failed", 180, what="the others to give up", interval=3)
        project.up()
        assert sorted(nodes(lab.hosts[others[0]])) == others

        del target["hosts"][lost]
        project.set(target=target)
        project.set_jobs({"long": place.witness("second", FOR_EVER)})
        project.up()
        place.wait_for_start("second")
        assert list(place.processes().values()) == ["second"] * 2
        assert len(docker(lab.hosts[others[0]], "service", "ls", "--quiet")) == 2
        project.assert_settled()
        project.destroy()
        place.assert_inventory({line for line in before if not line.startswith(lost)})


def test_two_stacks_found_one_swarm_at_once_and_the_last_to_go_ends_it(lab, tmp_path):
    with (
        on_hosts(lab, tmp_path, "one", "/one", share="one") as one,
        on_hosts(lab, tmp_path, "two", "/two", share="two") as two,
    ):
        before = one.inventory()
        for place in (one, two):
            place.project.set_jobs({"long": place.witness("long", FOR_EVER)})
        for up in [place.project.start("pulumi", "--non-interactive", *UP) for place in (one, two)]:
            said = up.communicate(timeout=600)[0]
            assert up.returncode == 0, said
        for place in (one, two):
            place.wait_for_start("long")
            place.project.assert_settled()
        running = two.processes()
        assert (len(one.processes()), len(running)) == (2, 2)

        one.project.destroy()
        assert (one.processes(), two.processes()) == ({}, running)
        assert {swarm_state(host) for host in lab.hosts.values()} == {"active"}
        assert len(docker(lab.hosts["h1"], "service", "ls", "--quiet")) == 2
        two.project.assert_settled()
        two.project.destroy()
        two.assert_inventory(before)
