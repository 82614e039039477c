"""Hosts with GPUs as people have them: shared with others, with old drivers, and on InfiniBand. All are made up."""

import zipfile

import pytest

from . import PLANS, checks, start
from .checks import FOR_EVER, probe
from .test_hosts_containers import containers

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def lab():
    with start("containers", PLANS[:2]) as lab:
        yield lab


def plug_in(host, *fields):
    """One GPU for each text, which has the fields that nvidia-smi reports of it."""
    uuids = host.give_gpus(len(fields))
    host.write("/etc/lab-gpus", "\n".join(map(" ".join, zip(uuids, fields, strict=True))))
    return uuids


def variables(host, project, job):
    return checks.seen(host, project.runs()[job]["output"], 1)[0]["env"]


def test_a_container_gets_listed_gpus_that_are_idle_and_the_hosts_nccl_settings(lab, project):
    h1 = lab.hosts["h1"]
    uuids = plug_in(h1, "", "process=ollama:900", "", "")
    h1.write("/etc/nccl.conf", "NCCL_SOCKET_IFNAME=eth1\nNCCL_TOPO_FILE=/etc/topology.xml\n")
    project.use_hosts("h1")
    project.volumes.clear()
    project.target["hosts"]["h1"]["gpus"] = [1, 3]
    project.jobs["one"] = probe(FOR_EVER)
    project.up()

    [container], env = containers(h1), variables(h1, project, "one")
    h1.run(["rm", "/etc/nccl.conf"])
    assert container["HostConfig"]["DeviceRequests"][0]["DeviceIDs"] == [uuids[3]]
    assert (env["CUDA_VISIBLE_DEVICES"], env["NCCL_SOCKET_IFNAME"], "NCCL_TOPO_FILE" in env) == ("0", "eth1", False)

    project.jobs["two"] = probe(FOR_EVER, resources={"gpu": 1}, wait="queued")
    project.up()
    checks.waits_for(project, "two", "ollama (process 4242) holds 1")
    project.target["hosts"]["h1"]["gpus"] = [1, 7]
    assert "gpus lists 7" in project.refused_early()


def test_a_hosts_own_variable_holds_and_a_failing_driver_stops_only_jobs_for_its_gpus(lab, project):
    h2 = lab.hosts["h2"]
    plug_in(h2, "", "", "")
    h2.write("/etc/environment", "CUDA_VISIBLE_DEVICES=2\n")
    project.use_hosts("h2")
    project.volumes.clear()
    checks.use_processes(project)
    project.jobs["pair"] = probe(procsPerNode=2)
    assert "every rank needs a GPU: 2 on each of 1 hosts, but h2 has 1" in " ".join(project.refused_early().split())

    h2.write("/etc/environment", "")
    h2.write("/etc/lab-gpus", "! 18 Driver/library version mismatch")
    assert "nvidia-smi fails" in project.refused_early()
    project.jobs["pair"] = probe(procsPerNode=2, resources={"gpu": 0}, wait="finished")
    project.up()
    project.target["hosts"]["h2"]["gpus"] = []
    project.jobs["plain"] = probe(wait="finished")
    project.up()
    assert variables(h2, project, "plain")["CUDA_VISIBLE_DEVICES"] == ""

    h2.run(["rm", "/usr/bin/nvidia-smi"])
    del project.target["hosts"]["h2"]["gpus"]
    project.jobs["other-make"] = probe(wait="finished")
    project.up()
    assert "CUDA_VISIBLE_DEVICES" not in variables(h2, project, "other-make")


def add_torch_wheels(host, *versions):
    host.run(["mkdir", "-p", "/srv/wheels"])
    for version in versions:
        about = f"torch-{version}.dist-info"
        with zipfile.ZipFile(host.path(f"/srv/wheels/torch-{version}-py3-none-any.whl"), "w") as wheel:
            wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
            wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{about}/RECORD", "")


def test_all_hosts_get_a_torch_for_the_oldest_driver_unless_the_job_pins_one(lab, project):
    for host, driver in zip(lab.hosts.values(), ("580.65", "570.86"), strict=True):
        plug_in(host, f"driver_version={driver}", f"driver_version={driver}")
        add_torch_wheels(host, "2.10.0", "2.16.0")
    project.volumes.clear()
    checks.use_processes(project)
    del project.target["defaults"]["python"]
    for job, wanted, version in (("open", "torch", "2.10.0"), ("pinned", "torch==2.16.0", "2.16.0")):
        project.write(f"{job}.txt", f"--find-links /srv/wheels\n{wanted}\n")
        check = f"import importlib.metadata as m; assert m.version('torch') == '{version}'"
        about = {"nodes": 2, "resources": {"gpu": 1}, "wait": "finished"}
        project.jobs[job] = {"command": ["python", "-c", check], "requirements": f"{job}.txt", **about}

    project.up()

    assert {run["state"] for run in project.runs().values()} == {"succeeded"}


def test_nccl_gets_infiniband_only_if_every_host_is_on_it_and_no_setting_names_a_network(lab, project):
    h1, h2 = lab.hosts.values()
    for host in (h1, h2):
        plug_in(host, "")
        project.target["hosts"][host.name].pop("trainingAddress", None)
    project.volumes.clear()
    checks.use_processes(project)

    def interfaces(job):
        project.jobs.clear()
        project.jobs[job] = probe(nodes=2, wait="finished")
        project.up()
        logs = f"{project.runs()[job]['logs']}/node-0.log"
        return variables(h1, project, job)["NCCL_SOCKET_IFNAME"], h1.read(logs).split("NCCL will use ")[1].split("\n")[
            0
        ]

    assert interfaces("one-has-it") == ("eth0", "TCP, through NCCL_SOCKET_IFNAME=eth0")
    for change in (["eth1", "down"], ["eth1", "name", "ib0"], ["ib0", "up"]):
        h1.run(["ip", "link", "set", *change])
    assert interfaces("both-have-it") == ("ib", "TCP, through NCCL_SOCKET_IFNAME=ib")
    project.target["hosts"]["h1"]["trainingAddress"] = h1.address
    assert interfaces("named")[0] == "eth0"
