"""`trainup doctor` on healthy hosts, and on hosts that are really broken."""

import json
import time
from contextlib import ExitStack, contextmanager

import pytest

from tests.support import until

from . import REGISTRY, checks, start
from .checks import FOR_EVER, probe

HOLDS_A_PORT = "import socket, sys, time; s = socket.create_server(('', int(sys.argv[1]))); time.sleep(600)"


@pytest.fixture(scope="module")
def lab():
    with start("containers") as lab:
        yield lab


def doctor(project, code, *options):
    began, process = time.monotonic(), project.start("trainup", "doctor", "--json", *options)
    said = process.communicate(timeout=300)[0]
    print(f"doctor took {time.monotonic() - began:.1f} s")
    assert process.returncode == code, said
    report = json.loads(said)
    assert all(each["remedy"] for each in report["findings"] if each["state"] not in ("ok", "skipped"))
    return report


def told(report, state="problem"):
    """The messages by place and check."""
    found = {}
    for each in (each for each in report["findings"] if each["state"] == state):
        found[each["where"], each["check"]] = found.get((each["where"], each["check"]), "") + each["message"]
    return found


@contextmanager
def rule(host, *words):
    host.run(["iptables", "-I", "INPUT", *words])
    try:
        yield
    finally:
        host.run(["iptables", "-D", "INPUT", *words])


@contextmanager
def moved_away(host, path):
    host.run(["mv", path, "/var/tmp/moved-away"])
    try:
        yield
    finally:
        host.run(["mv", "/var/tmp/moved-away", path])


@contextmanager
def port_taken(host, port):
    host.spawn("squatter", ["python3", "-c", HOLDS_A_PORT, str(port)])
    until(lambda: host.run(["ss", "-Hltn", f"sport = :{port}"]), 60, what="the port")
    try:
        yield
    finally:
        checks.kill(host, checks.pids(host, "create_server"))


@contextmanager
def switched_off(host):
    host.stop()
    try:
        yield
    finally:
        host.start()


def use_the_training_network(lab, project):
    for name, host in project.target["hosts"].items():
        host["trainingAddress"] = lab.hosts[name].training_address


def everything(lab, project):
    """The inventory, and what it overlooks as being allowed to stay after a `destroy`."""
    homes = {name: host.run(["find", "/home", "/tmp"]) for name, host in lab.hosts.items()}
    packages = {name: host.read("/var/lib/dpkg/status") for name, host in lab.hosts.items()}
    images = [lab.hosts[name].run(["docker", "images", "-aq"]) for name in ("h1", "h2")]
    return checks.inventories(lab), homes, packages, images, sorted((project.folder / "state").rglob("*"))


def test_before_the_first_up_it_finds_all_well_and_leaves_nothing(lab, project):
    use_the_training_network(lab, project)
    project.jobs["train"] = probe(nodes=3)
    before = everything(lab, project)
    report = doctor(project, 0)
    assert everything(lab, project) == before

    well = told(report, "ok")
    assert "for `up` to install" in well["h3", "docker"] and "Docker 2" in well["h2", "docker"]
    assert well["h2", "network"] == "reached at 10.99.0.12 on ibp1s0"
    assert well["the stack", "images"] == "1 image found"
    speeds = {(sender, to): speed for sender, row in report["bandwidth"].items() for to, speed in row.items()}
    assert set(speeds) == {(a, b) for a in lab.hosts for b in lab.hosts if a != b} and all(speeds.values())


def test_each_fault_is_named_on_its_own_host(lab, project):
    h1, h2, h3 = lab.hosts.values()
    use_the_training_network(lab, project)
    project.volumes["data"]["server"] = "h3"
    project.jobs["train"] = probe(nodes=3, image="team/absent:1")
    with ExitStack() as faults:
        faults.enter_context(rule(h1, "-p", "tcp", "-s", h3.training_address, "--syn", "-j", "DROP"))
        faults.enter_context(moved_away(h2, "/etc/sudoers.d/lab"))
        faults.enter_context(port_taken(h3, 445))
        report = doctor(project, 1)
        table = project.trainup("doctor", "--no-bandwidth", code=None)
    problems = told(report)
    assert set(problems) == {
        ("h1", "network"),
        ("h2", "docker"),
        ("h2", "setup"),
        ("h3", "ports"),
        ("the stack", "images"),
    }
    assert problems["h1", "network"].startswith("h3 cannot reach it at 10.99.0.11 on a random TCP port")
    assert "Mounting /data needs root" in problems["h2", "setup"]
    assert "TCP 445" in problems["h3", "ports"] and "python3" in problems["h3", "ports"]
    assert f"{REGISTRY}/team/absent:1 is missing" in problems["the stack", "images"]
    assert report["bandwidth"]["h3"]["h1"] is None and report["bandwidth"]["h1"]["h3"]
    assert "Remedy: Open every TCP port between the hosts" in table and "Gbit" not in table


def test_a_dead_host_and_an_impostor_hide_nothing(lab, project):
    project.jobs["train"] = probe(nodes=3)
    with switched_off(lab.hosts["h3"]):
        report = doctor(project, 3)
        assert report["hosts"]["h3"] == "unknown" and told(report) == {}
        assert report["bandwidth"]["h1"]["h2"] and report["bandwidth"]["h2"]["h1"]

        project.target["hosts"]["h2"]["hostKey"] = lab.hosts["h1"].host_key
        project.volumes["more"] = {"kind": "shared", "mount": "/absent"}
        problems = told(doctor(project, 1))
    assert set(problems) == {("h2", "ssh"), ("h1", "setup")}
    assert "does not have the host key" in problems["h2", "ssh"] and "/absent" in problems["h1", "setup"]


@pytest.mark.extended
def test_the_ports_of_a_swarm_that_is_yet_to_be_made(lab, project):
    h1, h2, h3 = lab.hosts.values()
    project.target["kind"] = "swarm"
    del project.target["runtime"]
    project.jobs["train"] = probe(nodes=3)
    before = everything(lab, project)
    # A swarm needs no other ports than its own.
    with rule(h1, "-p", "tcp", "--syn", "-m", "multiport", "!", "--dports", "22,445,2377,7946", "-j", "DROP"):
        assert doctor(project, 0)["bandwidth"]["h2"]["h1"]
    assert everything(lab, project) == before

    with rule(h2, "-p", "udp", "--dport", "4789", "-j", "DROP"), port_taken(h3, 7946):
        problems = told(doctor(project, 1))
    assert "h1, h3 cannot reach it at 10.88.0.12 on UDP 4789" in problems["h2", "network"]
    assert "TCP 7946" in problems["h3", "ports"]
    assert {where for where, _ in problems} == {"h2", "h3"}


@pytest.mark.extended
def test_drivers_disks_clocks_and_links(lab, project):
    h1, h2, h3 = lab.hosts.values()
    use_the_training_network(lab, project)
    project.jobs["train"] = probe(nodes=2, resources={"gpu": 2})
    project.target["hosts"]["h2"]["workDir"] = "/mnt/work"
    with ExitStack() as faults:
        h1.give_gpus(2)
        faults.callback(h1.run, ["rm", "/usr/bin/nvidia-smi"])
        h2.write("/usr/bin/nvidia-smi", "#!/bin/sh\necho 'Driver/library version mismatch'\nexit 18\n", 0o755)
        faults.callback(h2.run, ["rm", "/usr/bin/nvidia-smi"])
        for folder in ("/mnt", "/dev/shm"):
            h2.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder])
            faults.callback(h2.run, ["umount", folder])
        # No namespace has a wall clock of its own, so it is Python's that is set.
        h3.write("/usr/lib/python3/dist-packages/late.pth", "import time; time.time = lambda t=time.time: t() - 900\n")
        faults.callback(h3.run, ["rm", "/usr/lib/python3/dist-packages/late.pth"])
        too_long = ("-s", h1.training_address, "-m", "length", "--length", "1000:65535", "-j", "DROP")
        faults.enter_context(rule(h3, *too_long))
        h2.run(
            ["tc", "qdisc", "add", "dev", "ibp1s0", "root", "tbf", "rate", "50mbit", "burst", "64k", "latency", "50ms"]
        )
        faults.callback(h2.run, ["tc", "qdisc", "del", "dev", "ibp1s0", "root"])
        report = doctor(project, 1)
    problems, warnings = told(report), told(report, "warning")
    assert told(report, "ok")["h1", "drivers"] == "2 x Lab GPU with driver 570.0"
    assert "CUDA could not be tried" in warnings["h1", "drivers"]
    assert "version mismatch" in problems["h2", "drivers"]
    assert "h1 has 2, h2 has 0" in problems["the stack", "jobs"]
    assert "64 MiB are free for /mnt/work" in problems["h2", "disk"] and "64 MiB" in warnings["h2", "shm"]
    assert "900 s behind" in problems["h3", "clock"]
    assert "Small messages from h1 reach it" in problems["h3", "network"]
    print(report["bandwidth"])
    assert 0 < report["bandwidth"]["h2"]["h1"] < 60e6 and ("h2", "bandwidth") in warnings


@pytest.mark.extended
@pytest.mark.parametrize("kind", ["hosts", "swarm"])
def test_beside_a_running_job_and_a_held_lock(lab, project, kind):
    project.use_hosts("h1", "h2")
    if kind == "swarm":
        project.target["kind"] = "swarm"
        del project.target["runtime"]
    project.jobs["train"] = probe(FOR_EVER, nodes=2, wait="finished")
    up = project.start("pulumi", "--non-interactive", "up", "--yes", "--skip-preview")
    until(
        lambda: up.poll() is not None or len(list(lab.hosts["h1"].path("/data").rglob("rank-*.json"))) > 1,
        600,
        what="ranks",
        interval=1,
    )
    assert up.poll() is None, up.communicate()[0]
    before = checks.inventories(lab)
    report = doctor(project, 0)
    assert checks.inventories(lab) == before and report["bandwidth"]["h1"]["h2"]
    assert json.loads(project.trainup("status", "--json"))["train"]["state"] == "running"
    project.trainup("stop", "train")
    if kind == "swarm":
        with rule(lab.hosts["h2"], "-p", "udp", "--dport", "4789", "-j", "DROP"):
            assert "UDP 4789" in told(doctor(project, 1))["h2", "network"]
    up.communicate(timeout=300)
    lab.hosts["h1"].run(["rm", "-r", "/data/outputs"])


@pytest.mark.extended
def test_plain_processes_and_a_mistake_in_a_job(lab, project):
    checks.use_processes(project)
    project.jobs["train"] = {"script": "payloads/allreduce.py", "nodes": 3}
    assert told(doctor(project, 0, "--no-bandwidth"), "ok")["h3", "torch"].startswith("torch 2.")

    project.target["hosts"]["h2"]["python"] = "/usr/bin/python3"
    project.target["hosts"]["h3"]["python"] = "/opt/absent/python"
    problems = told(doctor(project, 1, "--no-bandwidth"))
    assert set(problems) == {("h2", "torch"), ("h3", "setup")}

    project.jobs["train"]["nodez"] = 2
    report = doctor(project, 2)
    assert "nodez" in told(report)["the stack", "settings"] and report["bandwidth"]["h1"]["h2"]


@pytest.mark.extended
def test_past_16_hosts_each_sends_to_four(lab, project):
    """The same three machines under more names, which is a problem of its own."""
    real = list(project.target["hosts"].values())
    project.target["hosts"] = {f"n{number}": dict(real[number % 3]) for number in range(18)}
    project.volumes.clear()
    report = doctor(project, 1)
    assert [sum(map(bool, row.values())) for row in report["bandwidth"].values()] == [4] * 18
    assert all("same machine" in message for message in told(report).values())
