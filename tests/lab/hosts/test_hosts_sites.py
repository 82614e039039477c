"""Hosts as an administrator has set them up: one home on a file server, a tunnel, apt's timer, Docker from snap."""

import pytest

from tests.support import until

from .. import packages
from . import PLANS, checks, start
from .checks import FOR_EVER, probe
from .host import COMMON, USER

HOME = f"/home/{USER}"
TUNNELS = {"h1": "100.64.0.1", "h3": "100.64.0.4"}
HOLDS_LOCK = "import fcntl, sys, time; fcntl.lockf(file := open(sys.argv[1], 'w'), fcntl.LOCK_EX); time.sleep(600)"
# The real apt-get. The program that has kept it out then ends.
BUSY_APT = r"""#!/bin/sh
/usr/bin/apt-get "$@" 2>/run/apt-errors
status=$?
cat /run/apt-errors >&2
sed -n 's/^E: Could not get lock \(.*\) It is held by process \([0-9]*\).*/\1 \2/p' /run/apt-errors |
    while read -r lock pid; do echo "$lock" >>/var/log/busy; kill "$pid"; done
exit $status
"""
extended = pytest.mark.extended


def share_the_home(host):
    keys = host.read(f"{HOME}/.ssh/authorized_keys")
    host.write(f"/etc/ssh/keys/{USER}", keys)
    host.write("/etc/ssh/sshd_config", host.read("/etc/ssh/sshd_config") + "AuthorizedKeysFile /etc/ssh/keys/%u\n")
    host.service("ssh", "restart")
    host.run(["usermod", "--uid", "2001", USER])
    host.squash_root(HOME, f"{COMMON}/home")
    assert not host.succeeds(["ls", HOME])


@pytest.fixture(scope="module")
def lab():
    with start("containers", [PLANS[0], PLANS[2]]) as lab:
        for name, host in lab.hosts.items():
            share_the_home(host)
            host.add_tunnel(TUNNELS[name])
        yield lab


def test_docker_from_snap_is_refused_and_gets_no_second_engine(lab, project):
    """It is not on the PATH of an SSH command here, and so looks like no Docker at all."""
    h3 = lab.hosts["h3"]
    h3.write("/snap/docker/3064/bin/dockerd", "")
    h3.run(["ln", "-s", "3064", "/snap/docker/current"])
    project.use_hosts("h3")
    project.volumes.clear()
    project.target["defaults"]["workDir"] = "/var/tmp/snap"
    try:
        said = project.refused_early()
    finally:
        h3.run(["rm", "-r", "/snap/docker"])
    assert "hosts.h3: Docker is installed as a snap" in said and "sudo snap remove docker" in said
    assert not h3.path("/usr/sbin/dockerd").exists() and not h3.path("/etc/docker/daemon.json").exists()


@pytest.mark.parametrize("sudo", [pytest.param(True, marks=extended), False])
def test_folders_that_docker_cannot_mount_are_refused_before_anything_changes(lab, project, sudo):
    h1 = lab.hosts["h1"]
    h1.as_user(["mkdir", "-p", f"{HOME}/sets"])
    project.use_hosts("h1")
    project.volumes.clear()
    project.target["defaults"]["sudo"] = sudo
    project.target["docker"] = {"mounts": [{"path": f"{HOME}/sets"}, {"path": "/dev/shm", "mount": "/fast"}]}
    before = h1.as_user(["ls", "-A", HOME])

    said = project.refused_early()

    assert "hosts.h1.workDir: ~/.trainup: Docker mounts it as root" in said and "on the host's own disk" in said
    assert f"hosts.h1: {HOME}/sets: Docker mounts it as root" in said and "/dev/shm" not in said
    assert h1.as_user(["ls", "-A", HOME]) == before and not h1.run(["docker", "ps", "-aq"])


@extended
def test_containers_run_with_their_work_folder_on_a_disk(lab, project):
    project.use_hosts("h1")
    project.volumes.clear()
    project.target["defaults"]["workDir"] = "/var/tmp/work"
    project.jobs["job"] = probe(wait="finished")
    project.up()
    assert checks.seen(lab.hosts["h1"], project.runs()["job"]["output"], 1)[0]["container"]


@extended
def test_a_share_in_the_home_is_refused(project):
    checks.use_processes(project)
    project.volumes["data"]["mount"] = f"{HOME}/data"
    said = project.refused_early()
    assert all(f"hosts.{name}: {HOME}/data is in a place where root cannot make folders" in said for name in TUNNELS)


def test_a_job_trains_from_one_closed_home_over_a_tunnel_while_apt_is_busy(lab, project):
    h1, h3 = lab.hosts.values()
    # Her own Pythons: one that has torch, and one that her login finds first.
    h1.as_user(["mkdir", f"{HOME}/bin"])
    h1.as_user(["ln", "-s", packages.torch_env(), f"{HOME}/env"])
    h1.as_user(["ln", "-s", "/usr/bin/python3", f"{HOME}/bin/python3"])
    h1.as_user(["tee", f"{HOME}/.bashrc"], input="PATH=~/bin:$PATH\n")
    checks.use_processes(project)
    project.target["defaults"]["python"] = "~/env/bin/python"
    for name, address in TUNNELS.items():
        project.target["hosts"][name]["trainingAddress"] = address
    project.volumes["data"]["server"] = "h3"
    project.jobs["job"] = probe(FOR_EVER, nodes=2)
    # The host's own sources, whose lists it has yet to fetch, as on a first boot.
    for host in (h1, h3):
        host.write("/etc/apt/sources.list", project.target["packages"]["apt"][0] + "\n")
    del project.target["packages"]["apt"]
    for folder in ("/var/lib/apt/lists", "/var/cache/apt/archives"):
        h3.spawn("timer", ["python3", "-c", HOLDS_LOCK, f"{folder}/lock"])
    h3.write("/usr/local/sbin/apt-get", BUSY_APT, 0o755)
    until(lambda: h3.run(["lslocks"]).count("/apt/") == 2, 60, what="apt's locks")

    project.up()

    assert h3.read("/var/log/busy").split() == ["/var/lib/apt/lists/lock.", "/var/cache/apt/archives/lock."]
    notes = checks.seen(h3, "/data/outputs/trainup/lab/job/1", 2)
    assert {note["host"] for note in notes} == {"h1", "h3"}
    assert {line.split()[3] for line in h3.run(["ss", "-Hltn", "sport", "445"]).splitlines()} == {
        "127.0.0.1:445",
        "100.64.0.4:445",
    }
    project.destroy()
    assert not checks.pids(h1, "probe.py") + checks.pids(h3, "probe.py")


@extended
def test_a_stack_on_other_machines_of_the_home_does_not_hold_a_volume_back(lab, new_project):
    owner, other = new_project("owner"), new_project("other")
    lab.hosts["h3"].run(["install", "-d", "-o", USER, "/pool"])
    for project, host, volume in (owner, "h1", {}), (other, "h3", {"kind": "shared"}):
        checks.use_processes(project)
        project.use_hosts(host)
        project.volumes["data"] = {"mount": "/pool", **volume}
        project.up()
    owner.destroy()
    assert "pool" not in lab.hosts["h1"].read("/etc/samba/smb.conf")
