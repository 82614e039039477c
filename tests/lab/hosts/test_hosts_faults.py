"""Real faults, each of which `up` or `status` must name. `pytest -s` shows how long that took."""

import itertools
import json
import time
from contextlib import ExitStack

import pytest

from tests.support import until

from .. import naming
from . import REGISTRY, checks, start
from .checks import FOR_EVER, hosts_project, probe
from .host import USER

extended = pytest.mark.extended
UP = ("pulumi", "--non-interactive", "up", "--yes", "--skip-preview")
RUNS = itertools.count(1)


@pytest.fixture(scope="module")
def lab():
    with start("containers") as lab:
        yield lab


@pytest.fixture(scope="module")
def trio(lab, tmp_path_factory):
    """Three hosts that are set up, and train on their second network."""
    project = hosts_project(lab, tmp_path_factory.mktemp("faults") / "trio", "trio")
    checks.use_processes(project)
    project.volumes.clear()
    for name, host in lab.hosts.items():
        project.target["hosts"][name]["trainingAddress"] = host.training_address
    project.up()
    return project


@pytest.fixture
def inject():
    """Runs a command as root on a machine, and its opposite after the test or at `inject.mend()`."""
    with ExitStack() as undoing:

        def inject(machine, command, opposite):
            machine.run(command.split())
            undoing.callback(machine.run, opposite.split())

        inject.mend = undoing.close
        inject.rule = lambda host, rule, table="filter": inject(
            host, f"iptables -t {table} -I {rule}", f"iptables -t {table} -D {rule}"
        )
        yield inject


def set_job(project, *args, **settings):
    defaults = {"nodes": len(project.target["hosts"]), "wait": "started" if args else "finished", "stopGrace": "1s"}
    project.jobs["job"] = probe(*args, run=next(RUNS), interrupt=True) | defaults | settings


def latest_record(project):
    """Of the launcher that began last."""
    pattern = "*/*/*/runs/job/*/record.json"
    records = [
        each for host in project.lab.hosts.values() for each in host.path(f"/home/{USER}/.trainup").glob(pattern)
    ]
    return max((json.loads(each.read_text()) for each in records), key=lambda each: each["createdAt"])


def up_names(project, fault, words, *, fails=True, since=None):
    process = project.start(*UP)
    said, when = naming.heard(process, words)
    print(said)
    naming.report(fault, when - (since() if since else latest_record(project)["createdAt"]))
    assert bool(process.returncode) == fails
    return said


def status_names(project, fault, words, since):
    said, when = naming.asked(lambda: project.attempt("trainup", "status").stdout, words)
    naming.report(fault, when - since)
    return said


def pass_only_ssh(inject, host):
    inject.rule(host, "INPUT ! -i lo -j DROP")
    inject.rule(host, "INPUT -p tcp --dport 22 -j ACCEPT")
    inject.rule(host, "INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT")


def test_a_firewall_on_node_0_holds_the_run_until_it_opens(lab, trio, inject):
    pass_only_ssh(inject, lab.hosts["h1"])
    set_job(trio)

    said = up_names(trio, "a firewall on node 0", "a firewall or a route is in the way")

    assert "cannot reach node 0 at 10.99.0.11" in said
    inject.mend()
    assert "warning" not in trio.trainup("wait")


@extended
def test_a_firewall_on_another_node_and_a_job_that_does_not_mind(lab, trio, inject):
    pass_only_ssh(inject, lab.hosts["h2"])
    set_job(trio)

    said = up_names(trio, "a firewall on node 1", "h1 cannot connect to h2 at 10.99.0.12")

    assert "Likewise from h3 to h2" in said and "Allow all TCP ports" in said
    set_job(trio, checks=False)
    trio.up()


def test_one_way_loss_between_one_pair(lab, trio, inject):
    inject.rule(lab.hosts["h2"], "INPUT -s 10.99.0.13 -j DROP")
    set_job(trio)

    said = up_names(trio, "one-way loss", "Packets from h3 to h2 (10.99.0.12) are lost, while the other way works.")

    assert "Likewise" not in said


def test_an_mtu_black_hole(lab, trio, inject):
    """The switch drops, without a word, the jumbo frames that the hosts believe in."""
    for host in lab.hosts.values():
        link = f"ip link set {host.plan.interfaces[1]}"
        inject(host, f"{link} mtu 9000 gso_max_segs 1", f"{link} mtu 1500 gso_max_segs 65535")
    set_job(trio)

    said = up_names(trio, "an MTU black hole", "Small messages get from h1 to h2 (10.99.0.12), but large ones are lost")

    assert "Lower the MTU" in said


@extended
def test_sshd_on_the_rendezvous_port(lab, trio, inject):
    """Ports are chosen among the free ones, so it takes a forwarding rule to put sshd there."""
    h1 = lab.hosts["h1"]
    inject.rule(h1, "PREROUTING -p tcp --dport 20000:29399 -j REDIRECT --to-ports 22", "nat")
    set_job(trio)

    said = up_names(trio, "sshd on the launcher's port", "an SSH server answers there: 'SSH-2.0-OpenSSH")
    assert "Remove the rule or proxy that forwards it" in said

    # Now the launchers meet, and torch's own port still leads to sshd.
    inject.rule(h1, f"PREROUTING -p tcp --dport {latest_record(trio)['port']} -j ACCEPT", "nat")
    status_names(trio, "sshd on torch's port", "the rendezvous port, but an SSH server answers there", time.time())


@extended
def test_a_wrong_forced_interface(lab, trio):
    """h1 and h2 each have a Docker bridge, which leads nowhere. h3 has none."""
    set_job(trio, command=None, script="jobs/probe.py", env={"GLOO_SOCKET_IFNAME": "docker0"})

    said = up_names(trio, "a wrong interface", "GLOO_SOCKET_IFNAME=docker0 makes h2 listen at 172.17.0.1, which h1")

    assert "On h3, GLOO_SOCKET_IFNAME=docker0 names no interface. It has lo, enp5s0, bond0." in said


@extended
def test_a_missing_module_on_one_node(lab, trio):
    for name in ("h1", "h2"):
        lab.hosts[name].write("/srv/packages/tokenizers.py", "")
    command = ["python", "-c", "import time, tokenizers; time.sleep(600)"]
    set_job(trio, command=command, env={"PYTHONPATH": "/srv/packages"})

    said = up_names(trio, "a missing module", "No module named 'tokenizers'")

    assert "The command on node 2 (h3)" in said and "Cause: A Python package is missing" in said


def test_a_host_that_is_cut_off_and_a_rank_that_is_killed(lab, trio, inject):
    _, h2, h3 = lab.hosts.values()
    set_job(trio, FOR_EVER)
    assert "warning: jobs.job" not in trio.up()
    ranks = until(lambda: checks.pids(h2, "probe.py"), 60, what="the rank")

    inject(h3, "ip link set bond0 down", "ip link set bond0 up")
    status_names(trio, "a host cut off from its peers", "Nothing has been heard from node 2 (h3)", time.time())
    inject.mend()
    until(lambda: "heard" not in trio.attempt("trainup", "status").stdout, 120, what="the warning to go")
    assert checks.pids(h2, "probe.py") == ranks

    checks.kill(h2, ranks)
    said = status_names(trio, "signal 9", "The command on node 1 (h2) was killed by SIGKILL", time.time())
    assert "out-of-memory killer" in said


@extended
def test_a_host_that_is_cut_off_from_everything(lab, trio, inject):
    set_job(trio, FOR_EVER)
    trio.up()

    inject.rule(lab.hosts["h2"], "INPUT -j DROP")

    assert "unknown" in status_names(trio, "a host cut off", "10.88.0.12 does not answer", time.time())
    inject.mend()
    trio.trainup("stop", "job")


@extended
def test_a_stall_is_flagged_or_restarted(trio):
    set_job(trio, FOR_EVER, stallAfter="2s")
    trio.up()
    status_names(trio, "a stall of 2 s", "running, stalled for", time.time())
    assert json.loads(trio.trainup("status", "--json"))["job"]["stalled"]

    set_job(trio, FOR_EVER, stallAfter="2s", onStall="restart", restarts=1, wait="finished")
    assert "The run stalled" in trio.up(code=None)
    assert json.loads(trio.trainup("status", "--json", code=None))["job"]["attempt"] == 2


@extended
def test_a_volume_that_is_not_shared(lab, project):
    checks.use_processes(project)
    project.use_hosts("h1", "h2")
    project.volumes["data"] = {"kind": "shared", "mount": "/srv/apart"}
    for host in lab.hosts.values():
        host.run(["install", "-d", "-m", "777", "/srv/apart"])
    set_job(project, FOR_EVER)

    def proof_written():
        return max(each.stat().st_mtime for each in lab.hosts["h1"].path("/srv/apart").glob(".trainup-shared-*"))

    up_names(project, "a volume that is not shared", "/srv/apart is not shared", since=proof_written)


@extended
def test_an_output_folder_that_a_local_disk_hides(lab, project, inject):
    checks.use_processes(project)
    project.use_hosts("h1", "h2")
    project.up()
    lab.hosts["h1"].as_user(["mkdir", "-p", "/data/outputs"])
    inject(lab.hosts["h2"], "mount -t tmpfs -o size=2g,mode=777 scratch /data/outputs", "umount --lazy /data/outputs")
    set_job(project, FOR_EVER)
    project.up()

    said = status_names(project, "hidden outputs", "is not shared: what h1 writes", latest_record(project)["createdAt"])

    assert "running" in said and "does not show on h2" in said


@extended
def test_a_full_disk(lab, project, inject):
    h1 = lab.hosts["h1"]
    checks.use_processes(project)
    project.use_hosts("h1", "h2")
    # Large enough that the other node's trial write is lost in the rounding.
    inject(h1, "mount --mkdir -t tmpfs -o size=2m,mode=777 small /data", "umount --lazy /data")
    set_job(project)
    assert "has only 2 MiB free. Likewise on h2." in project.up()

    h1.succeeds(["dd", "if=/dev/zero", "of=/data/filler"])
    set_job(project)

    said = up_names(project, "a full disk", "On h1, the disk of the output folder /data/outputs/")

    assert "is full" in said and "Free space there" in said
    project.destroy()


@extended
def test_a_missing_image_and_a_tiny_shm(project):
    project.use_hosts("h1", "h2")
    project.volumes.clear()
    set_job(project, resources={"shm": "1Mi"})
    said = up_names(project, "a tiny shm", "On h1, /dev/shm has only 1 MiB free.", fails=False)
    assert "Likewise on h2. Raise resources.shm" in said

    set_job(project, image=f"{REGISTRY}/team/nothing:1")
    began = time.time()
    assert "Check its name and tag" in up_names(project, "a missing image", "nothing:1 is missing", since=lambda: began)
