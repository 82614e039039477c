"""GPUs, registries and Docker's own settings. The GPUs are made up, and so is NVIDIA's toolkit."""

import json

import pytest

from .. import packages
from ..registry import Registry, busybox_layer
from . import LAPTOP, PLANS, REGISTRY, checks, start
from .checks import FOR_EVER, probe
from .host import OWN_DAEMON_JSON, PASSWORD, USER


@pytest.fixture(scope="module")
def lab():
    with start("containers", PLANS[:2]) as lab:
        yield lab


def containers(host):
    names = host.run(["docker", "ps", "-q"]).split()
    return json.loads(host.run(["docker", "inspect", *names])) if names else []


def test_a_private_registry_mounts_limits_and_an_address_pool(lab, project):
    h2, private = lab.hosts["h2"], f"{LAPTOP}:5001"
    passwords = lab.sandbox.folder / "htpasswd"
    packages.run(["htpasswd", "-ciB", passwords, USER], input=PASSWORD)
    Registry(lab.sandbox, private, auth={"htpasswd": {"realm": "lab", "path": str(passwords)}}).add_torch("team/t:1")
    lab.registry.add("no-python:1", [busybox_layer()])
    h2.write("/srv/models, old/weights", "")
    before = checks.inventories(lab)
    project.use_hosts("h2")
    project.target["docker"] = {
        "insecureRegistries": [REGISTRY, private],
        "addressPool": "10.200.0.0/16",
        "mounts": [{"path": "/srv/models, old", "mount": "/models", "readOnly": True}],
    }
    resources = {"cpu": "500m", "memory": "1Gi", "shm": "256Mi"}
    awkward = ["two words", "$HOME", "it's", '"', "", "naïve\n"]
    project.jobs["long"] = probe(FOR_EVER, *awkward, image=f"{private}/team/t:1", resources=resources)
    project.jobs["bare"] = probe(image=f"{REGISTRY}/no-python:1")
    said = project.up(code=None)
    assert "docker.logins" in said
    assert "Python does not run in" in said
    assert "Traceback" not in said

    del project.jobs["bare"]
    project.target["docker"]["logins"] = {private: {"username": USER, "password": project.secret(PASSWORD)}}
    project.up()
    [note], [container] = checks.seen(h2, project.runs()["long"]["output"], 1), containers(h2)
    assert (note["args"][1:], note["shm"], note["uid"], note["container"]) == (awkward, 256 << 20, 2002, True)
    given = container["HostConfig"]
    assert (given["NetworkMode"], given["NanoCpus"], given["Memory"]) == ("host", 500_000_000, 1 << 30)
    assert [limit["Name"] for limit in given["Ulimits"]] == ["memlock"]
    assert h2.run(["docker", "exec", container["Id"], "ls", "/models"]) == "weights\n"
    assert not h2.succeeds(["docker", "exec", "--user=0", container["Id"], "touch", "/models/new"])
    assert "10.200.0.1/24" in h2.run(["ip", "address", "show", "docker0"])
    checks.assert_nowhere(project, PASSWORD)

    project.target["docker"]["addressPool"] = "10.201.0.0/16"
    assert "Docker must restart for bip" in project.refused_early()
    project.destroy()
    assert checks.inventories(lab) == before
    assert "172.17.0.1" in h2.run(["ip", "address", "show", "docker0"])


def test_two_stacks_never_get_the_same_gpu(lab, new_project):
    h1, h2 = lab.hosts.values()
    uuids = h1.give_gpus(4)
    h2.give_gpus(2)
    h1.run(["mkdir", "/dev/infiniband"])
    h1.run(["cp", "-a", "/dev/null", "/dev/infiniband/uverbs0"])
    first, second = new_project("first"), new_project("second")
    first.volumes.clear()
    first.jobs |= {"a": probe(FOR_EVER, resources={"gpu": 2}), "b": probe(FOR_EVER, procsPerNode=1, hosts=["h1"])}
    first.up()
    first.assert_settled()
    assert "nvidia" in json.loads(h1.read("/etc/docker/daemon.json"))["runtimes"]
    given = [each["HostConfig"] for each in containers(h1)]
    assert {each["Devices"][0]["PathOnHost"] for each in given} == {"/dev/infiniband/uverbs0"}

    second.volumes.clear()
    checks.use_processes(second)
    second.jobs["c"] = probe(FOR_EVER, resources={"gpu": 1}, hosts=["h1"])
    second.up()
    runs = first.runs() | second.runs()
    # A container numbers its own GPUs, and a process those of the host.
    numbers = [checks.seen(h1, run["output"], 1)[0]["env"]["CUDA_VISIBLE_DEVICES"] for run in runs.values()]
    assert numbers == ["0,1", "0", "3"]
    assert sorted(uuid for each in given for uuid in each["DeviceRequests"][0]["DeviceIDs"]) == uuids[:3]

    first.jobs["greedy"] = probe(FOR_EVER, nodes=2, resources={"gpu": 2}, wait="queued")
    first.up()
    checks.waits_for(first, "greedy", "job c of trainup/second holds 1")
    first.trainup("stop", "greedy")
    # The next job finds the other host's GPUs by itself.
    second.jobs["d"] = probe(resources={"gpu": 2}, wait="finished")
    second.up()
    assert checks.seen(h2, second.runs()["d"]["output"], 1)[0]["host"] == "h2"
    second.jobs["e"] = probe(resources={"gpu": 8})
    assert "8 on each of 1 hosts, but h1 has 4, h2 has 2" in second.refused_early()
    first.destroy()
    assert (h1.read("/etc/docker/daemon.json"), containers(h1)) == (OWN_DAEMON_JSON, [])
    assert len(checks.pids(h1, "probe.py")) == 1
