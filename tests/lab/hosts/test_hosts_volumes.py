"""Storage that exists already, and volumes that would harm what exists."""

import re

import pytest

from . import PLANS, checks, start
from .checks import FOR_EVER, probe
from .host import OWN_FSTAB, PASSWORD, USER


@pytest.fixture(scope="module")
def lab():
    with start("cpu-hosts", PLANS[:2]) as lab:
        lab.hosts["h1"].run(["smbpasswd", "-s", "-a", USER], input=f"{PASSWORD}\n{PASSWORD}\n")
        yield lab


def test_a_share_of_the_users_is_mounted_and_one_stack_can_build_on_anothers(lab, new_project):
    h1, h2 = lab.hosts.values()
    before, project = checks.inventories(lab), new_project()
    theirs = {"kind": "smb", "mount": "/nas", "server": h1.address, "share": "alice", "username": USER}
    project.config["trainup:volumes"] = {"nas": {**theirs, "password": project.secret("not the password")}}
    said = project.up(code=None)
    assert "Traceback" not in said
    assert "and the credentials" in said
    assert h2.read("/etc/fstab") == OWN_FSTAB
    project.config["trainup:volumes"]["nas"]["password"] = project.secret(PASSWORD)
    project.up()

    other = new_project("other")
    other.volumes["data"] = {"mount": "/nas"}
    assert "/nas is a share already" in other.refused_early()
    other.volumes["data"] = {"kind": "shared", "mount": "/nas"}
    other.jobs["long"] = probe(FOR_EVER, nodes=2)
    other.up()
    assert len(checks.seen(h1, f"/home/{USER}/outputs/trainup/other/long/1", 2)) == 2
    assert "/nas stays, since the stack trainup/other uses it" in project.pulumi("destroy", "-yf", code=None)
    other.assert_settled()
    assert other.runs()["long"]["state"] == "running"
    other.destroy()
    assert h2.succeeds(["mountpoint", "/nas"])
    checks.assert_nowhere(project, PASSWORD, "not the password")
    project.destroy()
    assert checks.inventories(lab) == before


@pytest.mark.extended
def test_a_path_that_only_looks_shared_is_found_out(lab, project):
    for host in lab.hosts.values():
        host.run(["install", "-d", "-o", USER, "/scratch"])
    project.volumes["data"] = {"kind": "shared", "mount": "/scratch"}
    project.jobs["short"] = probe()
    assert "/scratch is not shared: a file written on h1 does not show here" in project.up(code=None)
    project.destroy()
    assert [host.run(["ls", "-A", "/scratch"]) for host in lab.hosts.values()] == ["", ""]


def test_nothing_of_the_users_is_hidden_or_taken_over(lab, project):
    for host in lab.hosts.values():
        host.write("/precious/thesis.tex", "")
    project.volumes["data"] = {"mount": "/precious"}
    project.volumes["second"] = {"mount": "/second", "share": "alice"}
    said = project.refused_early()
    assert "hosts.h1: /precious is not a folder that alice can write to" in said
    assert "hosts.h2: /precious is not an empty folder" in said
    assert "already has a share named alice" in said

    lab.hosts["h1"].run(["chown", USER, "/precious"])
    project.write("thesis.tex", "another")
    project.config["trainup:volumes"] = {"data": {"mount": "/precious", "files": {".": "thesis.tex"}}}
    assert "would overwrite /precious/thesis.tex on h1, which this stack did not put there" in project.refused_early()


def test_destroy_outwaits_a_passing_user_of_a_share_and_names_a_lasting_one(lab, project):
    h2, before = lab.hosts["h2"], checks.inventories(lab)
    project.up()
    # Once told, it stays for five seconds of the next unmounting.
    stay = "until [ -e /run/leave ] && pgrep -f 'agent.pyz [r]emove'; do sleep 0.1; done; rm /run/leave; sleep 5"
    h2.spawn("visitor", ["dash", "-c", stay], cwd="/data")

    try:
        said = project.pulumi("destroy", "-yf", code=None)
    finally:
        h2.write("/run/leave", "")
    assert re.search(r"/data cannot be unmounted.*It is used by .*dash \(\d+\)", " ".join(said.split()))
    assert h2.succeeds(["mountpoint", "/data"])

    project.destroy()
    assert checks.inventories(lab) == before


def test_guests_come_in_on_request_and_the_share_survives_losing_its_server(lab, project):
    h1, h2 = lab.hosts.values()
    project.volumes["data"] |= {"allow": ["10.88.0.1"], "guest": True, "password": project.secret(PASSWORD)}
    project.up()
    lab.sandbox.run(["smbclient", f"//{h1.address}/lab-data", "-N", "-c", "mkdir from-a-guest"])
    assert h2.as_user(["ls", "/data"]).split() == ["from-a-guest"]
    h1.stop()
    project.target["hosts"]["h1"]["abandon"] = True
    assert "volumes.data: its files are on h1, which is abandoned." in project.refused_early()
    project.volumes["data"]["server"] = "h2"
    assert "h2 takes over as its server" in project.up()
    checks.assert_nowhere(project, PASSWORD)
    project.destroy()
    assert "trainup" not in h2.read("/etc/fstab") + h2.read("/etc/samba/smb.conf")
