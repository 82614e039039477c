"""What trainup has set up on hosts with systemd is there again after a power cut, with no `up`."""

import time
from dataclasses import replace

import pytest

from tests.support import until

from ..cache import say
from . import PLANS, checks, start
from .checks import FOR_EVER, probe
from .host import BOOT_ID

pytestmark = pytest.mark.extended

AT_BOOT = "x-systemd.before=docker.service"


@pytest.fixture(scope="module")
def lab():
    with start("containers", [PLANS[1], replace(PLANS[2], systemd=True)]) as lab:
        yield lab


def reads(host):
    return host.succeeds(["cat", "/data/note"], timeout=150)


def test_docker_samba_and_the_mount_come_back_in_any_order(lab, project):
    client, server = lab.hosts.values()
    before = checks.inventories(lab)
    project.volumes["data"]["server"] = "h3"
    project.up()
    server.as_user(["touch", "/data/note"])
    assert reads(client)

    server.write("/tmp/passing", "")
    boot = server.read(BOOT_ID)
    server.stop()
    server.start()
    assert server.read(BOOT_ID) != boot and not server.path("/tmp/passing").exists()
    assert server.run(["systemctl", "is-active", "docker", "smbd"]).split() == ["active", "active"]
    began, tries = time.monotonic(), []
    until(lambda: tries.append(reads(client)) or tries[-1], 180, what="the mount that survived")
    say(f"the mount that survived answered after {time.monotonic() - began:.1f} s and {len(tries) - 1} failures")

    server.stop()
    client.stop()
    client.start()
    assert client.succeeds(["findmnt", "/data"])
    began = time.monotonic()
    assert not reads(client)
    say(f"with the server off, a read failed after {time.monotonic() - began:.1f} s")
    server.start()
    began, tries = time.monotonic(), []
    until(lambda: tries.append(reads(client)) or tries[-1], 180, what="the mount that was made first")
    say(f"the mount that was made first answered after {time.monotonic() - began:.1f} s and {len(tries) - 1} failures")

    project.assert_settled()
    project.destroy()
    # Samba's package brings its settings.
    assert {line for line in checks.inventories(lab) ^ before if "h3 has /etc/samba/smb.conf" not in line} == set()


def test_an_entry_with_an_automount_is_rewritten_under_a_running_job(lab, project):
    client, server = lab.hosts.values()
    project.volumes["data"]["server"] = "h3"
    project.jobs["long"] = probe(FOR_EVER, nodes=2, image=lab.image)
    project.up()
    output = project.runs()["long"]["output"]
    checks.seen(server, output, 2)
    if AT_BOOT not in client.read("/etc/fstab"):
        pytest.skip("the kernel mounts on first use")
    client.run(["sed", "-i", f"s/{AT_BOOT}/x-systemd.automount/", "/etc/fstab", "/var/lib/trainup/ledger.json"])
    processes = checks.pids(client, "rclone"), checks.pids(client, "probe.py")
    project.up()
    assert AT_BOOT in client.read("/etc/fstab")
    assert all(processes) and (checks.pids(client, "rclone"), checks.pids(client, "probe.py")) == processes
