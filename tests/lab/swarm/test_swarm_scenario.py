"""One stack, from three hosts without Docker to `destroy`. The tests run in order."""

import json
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from tests.support import until

from ..hosts import FOURTH, PLANS, checks
from ..hosts.checks import hosts_project
from ..hosts.host import OWN_DAEMON_JSON
from . import IMAGE, lend, programs, start
from .looks import docker, nodes, roles, swarm_state

TOOLKIT = "/etc/nvidia-container-runtime/config.toml"
OWN_TOOLKIT = '#swarm-resource = "DOCKER_RESOURCE_GPU"\n\n[nvidia-container-cli]\nload-kmods = true\n'
AT_BOOT = "/etc/tmpfiles.d/trainup.conf"
SECRET = "kestrel-9 $HOME"
WITH_ANOTHER_KEY = """
ssh-keygen -q -t ed25519 -N '' -f /tmp/other
ssh -G node-1 | grep -E '^(hostname|port|user|hostkeyalias|userknownhostsfile|batchmode) ' >/tmp/config
! ssh -F /tmp/config -i /tmp/other node-1 true 2>&1
"""


@pytest.fixture(scope="module")
def lab():
    """Only the fourth host has Docker, with settings of its own."""
    with start("swarm", (*(replace(plan, bare=True) for plan in PLANS), FOURTH)) as started:
        yield started


@pytest.fixture(scope="module")
def story(lab, tmp_path_factory):
    project = hosts_project(lab, tmp_path_factory.mktemp("project"))
    project.use_hosts("h1", "h2", "h3")
    project.target["hosts"]["h2"]["labels"] = {"rack": "b 2"}
    project.target["network"] = {"subnet": "10.201.0.0/24", "mtu": 1400}
    uuids = lab.hosts["h2"].give_gpus(4)
    lab.hosts["h2"].write(TOOLKIT, OWN_TOOLKIT)
    return SimpleNamespace(lab=lab, project=project, uuids=uuids, before=snapshot(lab), **lab.hosts)


def snapshot(lab):
    return checks.inventories(lab) | {f"h4 has the network {each}" for each in networks(lab.hosts["h4"])}


def networks(host):
    return docker(host, "network", "ls", "--format={{.Name}}")


def in_desk(host, script, *arguments):
    [container] = docker(host, "ps", "-q", "--filter=name=desk")
    return host.run(["docker", "exec", container, "sh", "-ec", script, "sh", *arguments])


def cpu(**job):
    return {"resources": {"gpu": 0}, **job}


def test_a_preview_changes_nothing(story):
    checks.add_mnist(story.project, steps=60, **cpu())
    assert "swarm@h3" in story.project.preview()
    assert snapshot(story.lab) == story.before


def test_a_host_with_another_key_is_refused(story):
    settings = story.project.target["hosts"]["h3"]
    settings["hostKey"] = story.h4.host_key
    try:
        assert "target.hosts.h3" in (said := story.project.refused_early()) and "host key" in said
    finally:
        settings["hostKey"] = story.h3.host_key


def test_three_bare_hosts_become_a_swarm_and_train_over_its_overlay(story):
    assert not [host for host in (story.h1, story.h2, story.h3) if host.path("/usr/bin/docker").exists()]

    story.project.up()

    run = story.project.runs()["mnist"]
    assert (run["state"], run["metrics"]["worldSize"]) == ("succeeded", 3)
    assert run["metrics"]["accuracy"] > 0.7
    assert "meeting at 10.201.0." in story.h1.read(f"{run['logs']}/node-0.log")
    assert roles(story.h1) == {"h1": "manager", "h2": "worker", "h3": "worker"}
    assert nodes(story.h1)["h2"]["Spec"]["Labels"]["rack"] == "b 2"
    story.project.assert_settled()


def test_held_nodes_reach_each_other_by_name_and_two_jobs_get_separate_gpus(story):
    project = story.project
    env = {"TOKEN": project.secret(SECRET)}
    project.jobs.clear()
    project.jobs["desk"] = {"hold": True, "nodes": 3, "image": IMAGE, "env": env, "resources": {"gpu": 0, "shm": "1Gi"}}
    for name in ("one", "two"):
        project.jobs[name] = checks.probe(checks.FOR_EVER, env=env, resources={"gpu": 2})
    project.up()

    said = project.trainup(
        "shell", "desk", "h3", "-c", "ssh node-1 'hostname; echo ${#TOKEN} ${PYTHONPATH##*:}; df -m /dev/shm'"
    )
    assert said.splitlines()[:2] == ["node-1", f"{len(SECRET)} /opt/deepspeed"]
    assert " 1024 " in said
    names = ["node-0", "node-1", "node-2"]
    for host in (story.h1, story.h2, story.h3):
        assert in_desk(host, 'for each in "$@"; do ssh "$each" hostname; done', *names).split() == names
    assert in_desk(story.h1, "cat /sys/class/net/eth0/mtu") == "1350\n"  # less VXLAN's own

    envs = [checks.seen(story.h1, project.runs()[name]["output"], 1)[0]["env"] for name in ("one", "two")]
    assert sorted(uuid for env in envs for uuid in env["DOCKER_RESOURCE_GPU"].split(",")) == story.uuids
    assert [env["CUDA_VISIBLE_DEVICES"] for env in envs] == ["0,1", "0,1"]
    assert story.h2.read(TOOLKIT) == f'swarm-resource = "DOCKER_RESOURCE_GPU"\n{OWN_TOOLKIT}'
    checks.assert_nowhere(project, SECRET, *docker(story.h1, "swarm", "join-token", "-q", "worker"))


def test_only_the_swarm_s_own_ports_are_open_and_a_node_lets_no_stranger_in(story):
    opened = {tuple(line.split()[::2]) for line in snapshot(story.lab) - story.before if " listens " in line}
    # Docker cannot be told where to listen for VXLAN. h1 also serves the volume.
    wanted = {(host.name, f"{host.address}:7946") for host in (story.h1, story.h2, story.h3)}
    wanted |= {(name, "0.0.0.0:4789") for name in ("h1", "h2", "h3")} | {("h1", f"{story.h1.address}:2377")}
    assert {(name, where) for name, where in opened if not where.endswith(":445")} == wanted
    assert not "".join(docker(story.h1, "service", "ls", "--format={{.Ports}}"))

    assert "Permission denied (publickey)" in in_desk(story.h1, WITH_ANOTHER_KEY)
    assert "Host key verification failed" in in_desk(story.h1, "! ssh -oHostKeyAlias=node-2 node-1 true 2>&1")


def test_a_driver_that_fails_is_refused_and_docker_is_left_alone(story):
    before, working = story.h2.read("/etc/docker/daemon.json"), story.h2.read("/etc/lab-gpus")
    story.h2.write("/etc/lab-gpus", "! 18 Driver/library version mismatch")
    try:
        assert "target.hosts.h2: nvidia-smi fails: Driver/library" in story.project.refused_early()
        assert story.project.runs()["one"]["state"] == "running"
    finally:
        story.h2.write("/etc/lab-gpus", working)
    assert story.h2.read("/etc/docker/daemon.json") == before


def test_too_many_gpus_are_refused_and_taken_ones_name_their_holders(story):
    story.project.jobs["three"] = checks.probe(resources={"gpu": 5})
    assert "h2 has 4" in story.project.refused_early()

    story.project.jobs["three"] = checks.probe(resources={"gpu": 1}, wait="queued")
    story.project.up()
    checks.waits_for(story.project, "three", "on h2: job one of trainup/lab holds 2")
    del story.project.jobs["three"]

    assert not [name for name in docker(story.h1, "service", "ls", "--format={{.Name}}") if "three" in name]


def test_a_host_joins_and_leaves_and_changes_by_hand_are_repaired_while_jobs_run(story):
    project, hosts = story.project, story.project.target["hosts"]
    containers = {name: docker(story.lab.hosts[name], "ps", "-q") for name in hosts}
    story.h1.run(["docker", "node", "update", "--label-rm", "rack", "h2"])
    story.h2.run(["rm", AT_BOOT])
    assert "labels, role or availability of h2 have changed" in " ".join(project.preview().split())
    hosts["h4"] = story.lab.config["trainup:target"]["hosts"]["h4"]

    project.up()
    assert nodes(story.h1)["h4"]["Status"]["State"] == "ready"
    assert json.loads(story.h4.read("/etc/docker/daemon.json")).items() > json.loads(OWN_DAEMON_JSON).items()
    assert nodes(story.h1)["h2"]["Spec"]["Labels"]["rack"] == "b 2"
    story.h2.run(["mkdir", "/srv/fresh"])
    story.h2.run(["systemd-tmpfiles", "--create", "--root=/srv/fresh", AT_BOOT])
    assert story.h2.run(["stat", "-c", "%a", "/srv/fresh/tmp/trainup-gpu-locks"]) == "1777\n"

    del hosts["h4"]
    project.up()
    assert sorted(nodes(story.h1)) == ["h1", "h2", "h3"]
    assert swarm_state(story.h4) == "inactive"
    assert {name: docker(story.lab.hosts[name], "ps", "-q") for name in hosts} == containers
    statuses = json.loads(project.trainup("status", "--json"))
    assert {(each["state"], each["attempt"]) for each in statuses.values()} == {("running", 1)}


def test_deepspeed_open_mpi_and_horovod_each_finish_on_two_nodes(story):
    project, pair = story.project, ["h1", "h2"]
    common = cpu(nodes=2, hosts=pair, wait="finished")
    mpi, mpi_mount = lend(story.lab, pair, programs.openmpi_env())
    horovod, horovod_mount = lend(story.lab, pair, programs.horovod_env())
    project.target["docker"]["mounts"] = [mpi_mount, horovod_mount]
    project.jobs["ds"] = {"script": "payloads/deepspeed_fit.py", "launcher": "deepspeed", "image": IMAGE, **common}
    project.jobs["mpi"] = {
        "script": "payloads/mpi_sum.py",
        "launcher": "mpirun",
        "image": mpi,
        "procsPerNode": 2,
        **common,
    }
    project.jobs["hvd"] = {"script": "payloads/horovod_sum.py", "launcher": "horovod", "image": horovod, **common}

    project.up()

    runs = project.runs()
    assert (runs["ds"]["metrics"]["worldSize"], runs["ds"]["metrics"]["error"] < 0.05) == (2, True)
    assert runs["mpi"]["metrics"] == {"worldSize": 4, "sum": 10}
    assert runs["hvd"]["metrics"] == {"worldSize": 2, "sum": 3}


@pytest.mark.extended
def test_a_run_waits_for_a_service_that_is_not_trainups(story):
    project = story.project
    project.trainup("stop", "two")
    kind = nodes(story.h1)["h2"]["Description"]["Resources"]["GenericResources"][0]["NamedResourceSpec"]["Kind"]
    options = [
        "--name=foreign",
        "--detach",
        "--no-resolve-image",
        f"--generic-resource={kind}=2",
        "--stop-grace-period=1s",
    ]
    docker(story.h1, "service", "create", *options, "--entrypoint=sleep", IMAGE, "600")
    until(lambda: docker(story.h2, "ps", "-q", "--filter=name=foreign"), 60)
    project.jobs["late"] = checks.probe(resources={"gpu": 1}, wait="queued")
    project.jobs["never"] = checks.probe(resources={"gpu": 1}, wait="queued")

    project.up()
    checks.waits_for(project, "late", "GPUs that other services of the swarm hold")
    project.trainup("stop", "never")
    docker(story.h1, "service", "rm", "foreign")

    project.trainup("wait", "late", "--timeout", "3m")
    until(lambda: "never" not in "".join(docker(story.h1, "service", "ls", "--format={{.Name}}")), 60)


def test_destroy_lets_the_jobs_save_and_leaves_nothing(story):
    output = story.project.runs()["one"]["output"]

    story.project.destroy()

    assert story.h1.path(f"{output}/terminated-0").exists()
    assert story.h2.read(TOOLKIT) == OWN_TOOLKIT
    # Samba's package brings its settings. The folder of GPU claims belongs to all of a host's stacks and users.
    changed = {line for line in snapshot(story.lab) ^ story.before if not line.startswith("h1 has /etc/samba/smb.conf")}
    assert changed <= {"h2 has /tmp/trainup-gpu-locks"}
    # Docker stays installed, and is stopped. It must not merely have put the swarm to sleep.
    for host in (story.h1, story.h2, story.h3):
        host.service("docker", "start")
        until(partial(host.succeeds, ["docker", "info"]), 60, what=f"Docker on {host.name}")
        left = swarm_state(host), networks(host), docker(host, "ps", "-aq")
        assert left == ("inactive", ["bridge", "host", "none"], [])
