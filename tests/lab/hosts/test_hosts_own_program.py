"""The components for hosts, and jobs on hosts, in a Pulumi program that is not trainup's."""

import pytest

from tests.support import until

from . import PLANS, checks, start

pytestmark = pytest.mark.extended

START = """
import json, os
import pulumi, trainup
from trainup.spec import hosts
from trainup.spec.machines import Host, Packages, Volume

lab = json.load(open(os.environ["LAB_CONFIG"]))
written = lab["trainup:target"]
"""
ALONE = """
machines = {
    name: trainup.Machine(name, trainup.MachineArgs(Host(user="alice", **host)))
    for name, host in written["hosts"].items()
}
volume, packages = Volume(mount="/data", server="h2"), Packages(**written["packages"])
trainup.SambaShare("data", trainup.SharedFolderArgs(list(machines.values()), volume, packages))
trainup.SwarmCluster("swarm", trainup.SwarmClusterArgs(machines, settings={"hosts": {"h2": {"labels": {"rack": "b"}}}}))
"""
JOBS = """
args = trainup.TrainingTargetArgs(
    target=hosts.Target(**{key: value for key, value in written.items() if key != "kind"}),
    volumes={"data": Volume(mount="/data")},
    mirrors=lab["trainup:mirrors"],
)
target = trainup.TrainingTarget("target", args)

def job(name, line, *depends_on):
    settings = {"command": ["sh", "-c", line], "nodes": 2, "wait": "finished"}
    options = pulumi.ResourceOptions(depends_on=list(depends_on))
    return trainup.TrainingJob(name, trainup.TrainingJobArgs(target, settings), options)

first = job("first", "sleep 3; echo > /data/node-$PET_NODE_RANK")
pulumi.export("state", job("second", "test -e /data/node-0", first).state)
"""


@pytest.fixture(scope="module")
def lab():
    with start("containers", PLANS[:2]) as lab:
        yield lab


def test_a_share_and_a_swarm_alone(lab, project):
    h1, h2 = lab.hosts.values()
    before = checks.inventories(lab)
    project.write("__main__.py", START + ALONE)
    project.up()
    h1.as_user(["sh", "-c", "echo shared > /data/note"])
    until(lambda: h2.succeeds(["grep", "shared", "/data/note"]), 60, what="the note")
    assert h1.run(["docker", "node", "ls", "--format={{.Hostname}}"]).split() == ["h1", "h2"]
    assert h1.run(["docker", "node", "ls", "--filter=node.label=rack=b", "--format={{.Hostname}}"]).split() == ["h2"]
    project.assert_settled()
    project.destroy()
    assert checks.inventories(lab) == before
    h2.run(["rm", "/data/note"])

    project.write("__main__.py", START + ALONE.replace('user="alice"', 'user="nobody"'))
    said = project.up(code=None)
    assert "refused the login of nobody" in said and "Traceback" not in said


def test_jobs_on_a_target_that_the_program_describes(lab, project):
    project.config.clear()
    project.write("__main__.py", START + JOBS)
    project.up()
    assert project.pulumi("stack", "output", "state").strip() == "succeeded"
    project.assert_settled()
    project.destroy()
    assert [host.run(["docker", "ps", "-q"]) for host in lab.hosts.values()] == ["", ""]
