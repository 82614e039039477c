"""cpu-hosts and containers from bare hosts to `destroy`. A scenario's tests follow one stack, and run in order."""

import json
import re
from types import SimpleNamespace

import pytest

from . import REGISTRY, checks, start
from .checks import hosts_project
from .host import OWN_DAEMON_JSON, OWN_FSTAB, OWN_SHARE, USER

in_both = pytest.mark.parametrize("story", ["cpu-hosts", "containers"], indirect=True)
in_one = pytest.mark.parametrize("story", ["cpu-hosts"], indirect=True)


@pytest.fixture(scope="module")
def story(request, tmp_path_factory):
    with start(request.param) as lab:
        project = hosts_project(lab, tmp_path_factory.mktemp("project"))
        checks.add_mnist(project)
        if not (docker := request.param == "containers"):
            # The bare host installs Samba here, and Docker in the other scenario.
            project.volumes["spare"] = {"mount": "/mnt/spare room", "server": "h3", "path": "/srv/spare"}
        yield SimpleNamespace(lab=lab, project=project, docker=docker, before=checks.inventories(lab), **lab.hosts)


@in_both
def test_a_preview_changes_nothing(story):
    assert "run.mnist@h3" in story.project.preview()
    assert checks.inventories(story.lab) == story.before
    assert not any(host.path(f"/home/{USER}/.trainup").exists() for host in story.lab.hosts.values())


@in_both
def test_three_hosts_train_on_mnist_from_the_share(story):
    story.project.up()
    run = story.project.runs()["mnist"]
    assert (run["state"], run["worldSize"], run["output"]) == ("succeeded", 3, "/data/outputs/trainup/lab/mnist/1")
    assert (run["metrics"]["dataset"], run["metrics"]["worldSize"]) == ("mnist", 3)
    assert run["metrics"]["accuracy"] > 0.8
    for host in story.lab.hosts.values():
        assert json.loads(host.as_user(["cat", f"{run['output']}/metrics.json"])) == run["metrics"]
        log = host.run(["sh", "-c", 'cat "$0"/*', run["logs"].replace("/h1/", f"/{host.name}/")])
        assert f"through {host.plan.interfaces[0]}" in log
    assert story.h1.run(["stat", "-c", "%U", f"{run['output']}/metrics.json"]).strip() == USER


@in_both
def test_a_second_up_is_empty_even_after_a_refresh(story):
    story.project.up("--refresh", "--expect-no-changes")
    assert story.h1.run(["ls", "/data/outputs/trainup/lab/mnist"]).split() == ["1"]


@in_both
def test_a_diff_shows_edits_in_the_users_terms(story):
    project, host = story.project, story.project.target["hosts"]["h2"]
    shown = {each["type"].rpartition(":")[2]: each.get("inputs") for each in project.resources()}
    assert shown["Machine"]["user"] == USER and "key" not in shown["Machine"]
    assert not story.docker or shown["DockerEngine"]["insecureRegistries"] == [REGISTRY]
    before = dict(host)
    host["trainingAddress"] = story.h2.address
    project.volumes["data"]["allow"] = ["10.88.0.1"]
    try:
        diff = project.preview("--diff")
    finally:
        del project.volumes["data"]["allow"]
        project.target["hosts"]["h2"] = before
    assert re.search(r'\+ allow *: \[\s+\+ +\[0\]: "10.88.0.1/32"', diff)
    assert re.search(rf'trainingAddress *: .*"{story.h2.address}"', diff)


@in_both
def test_the_users_own_settings_survive(story):
    assert OWN_SHARE in story.h1.read("/etc/samba/smb.conf")
    assert story.h2.read("/etc/fstab").startswith(OWN_FSTAB + "\n")
    added = {"insecure-registries": [REGISTRY]} if story.docker else {}
    assert json.loads(story.h2.read("/etc/docker/daemon.json")) == json.loads(OWN_DAEMON_JSON) | added


@in_one
def test_the_share_obeys_no_stranger(story):
    def opens(machine, *login):
        return machine.succeeds(["smbclient", f"//{story.h1.address}/lab-data", *login, "-c", "ls"])

    [account] = [each for key, each in _ledger(story.h1).items() if key.startswith("account")]
    [user] = story.h1.run(["pdbedit", "-L"]).splitlines()
    login = ["-U", f"{user.partition(':')[0]}%{account['generated']}"]
    assert opens(story.h2, *login)
    assert not opens(story.h2, "-N")
    assert not opens(story.h2, *login, "--max-protocol=SMB2")
    assert not opens(story.lab.sandbox, *login)
    checks.assert_nowhere(story.project, account["generated"], but="ledger.json")
    new = checks.inventories(story.lab) - story.before
    assert {line for line in new if " listens " in line and "127.0.0.1:" not in line} == {"h3 listens 10.88.0.13:445"}


def _ledger(host):
    return json.loads(host.read("/var/lib/trainup/ledger.json"))["entries"]


@in_both
def test_changes_by_hand_show_in_a_preview_and_are_repaired(story):
    healthy, labels = checks.inventories(story.lab), "/data/mnist/t10k-labels-idx1-ubyte.gz"
    untouched = ["stat", "-c", "%i %y", "/data/mnist/t10k-images-idx3-ubyte.gz"]
    stamp, content = story.h1.run(untouched), story.h1.path(labels).read_bytes()
    story.h1.run(["sed", "-i", "/hosts deny/d", "/etc/samba/smb.conf"])
    story.h1.run(["rm", labels])
    story.h2.run(["umount", "/data"])
    story.h3.run(["sh", "-c", f"rm /home/{USER}/.trainup/trainup/lab/h3/agent.pyz"])
    signs = ["smb.conf was changed", "/data is not mounted", "labels-idx1-ubyte.gz went missing", "agent@h3"]
    if story.docker:
        story.h2.write("/etc/docker/daemon.json", OWN_DAEMON_JSON)
        signs.append("daemon.json needs changes to insecure-registries")
    said = story.project.preview()
    assert [sign for sign in signs if sign not in said] == []
    story.project.up()
    story.project.assert_settled()
    assert checks.inventories(story.lab) == healthy
    assert (story.h1.run(untouched), story.h1.path(labels).read_bytes()) == (stamp, content)


@in_one
def test_mounts_come_back_after_a_reboot(story):
    story.h2.stop()
    story.h2.start()
    assert story.h2.as_user(["ls", "/data"]).split() == ["cwd", "mnist", "outputs"]


@in_both
def test_destroy_leaves_only_data_and_packages(story):
    story.project.destroy()
    assert checks.inventories(story.lab) ^ story.before == set()
    assert story.h1.run(["ls", "/data"]).split() == ["cwd", "mnist", "outputs"]


@in_one
def test_a_later_up_finds_the_data_again(story):
    project = story.project
    del project.volumes["spare"], project.volumes["data"]["files"]
    project.target["hosts"]["a-newcomer"] = project.target["hosts"].pop("h2")
    project.jobs["mnist"] = checks.probe("/data/mnist", nodes=3, wait="finished")
    project.up()
    notes = checks.seen(story.h1, "/data/outputs/trainup/lab/mnist/2", 3)
    assert [(note["host"], note["uid"]) for note in notes] == [("h2", 2002), ("h1", 2001), ("h3", 2003)]
