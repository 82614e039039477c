"""The ways in: passwords, keys, aliases and a bastion, and the hosts that must not be trusted."""

import pytest

from . import PLANS, checks, start
from .checks import FOR_EVER, probe
from .host import PASSWORD, USER

SHARE_PASSWORD = """ a "share" $ecret, it's #1\\ """


@pytest.fixture(scope="module")
def lab():
    with start("cpu-hosts", PLANS[:2]) as lab:
        yield lab


def test_awkward_passwords_work_and_show_nowhere(lab, project):
    h1, h2 = lab.hosts.values()
    del project.env["SSH_AUTH_SOCK"]
    project.target["defaults"]["password"] = project.secret(PASSWORD)
    project.volumes["data"]["password"] = project.secret(SHARE_PASSWORD)
    project.jobs["long"] = probe(FOR_EVER, nodes=2, env={"TOKEN": project.secret(PASSWORD)})
    for host in (h1, h2):
        host.write("/etc/sudoers.d/zz-password", f"{USER} ALL=(ALL) PASSWD: ALL\n", 0o440)
    try:
        project.up("--diff")
        notes = checks.seen(h1, project.runs()["long"]["output"], 2)
        assert {note["secretLength"] for note in notes} == {len(PASSWORD)}
        assert not [name for note in notes for name in note["env"] if name.startswith("PULUMI_")]
        account = h1.run(["pdbedit", "-L"]).partition(":")[0]
        h2.run(["smbclient", f"//{h1.address}/lab-data", "-U", account, "-c", "ls"], env={"PASSWD": SHARE_PASSWORD})
        assert "token:" in project.trainup("logs", "long")
        project.assert_settled()

        project.target["defaults"]["sudoPassword"] = project.secret("a wrong 'one'")
        assert "sudo refused the password" in project.refused_early()
        checks.assert_nowhere(project, PASSWORD, SHARE_PASSWORD.strip(), "a wrong 'one'")
        project.destroy()
    finally:
        for host in (h1, h2):
            host.run(["rm", "/etc/sudoers.d/zz-password"])


def test_an_alias_a_bastion_a_locked_key_and_a_training_network(lab, project):
    h1, h2 = lab.hosts.values()
    del project.env["SSH_AUTH_SOCK"]
    project.write("key", lab.key.read_text())
    (project.folder / "key").chmod(0o600)
    project.run("ssh-keygen", "-p", "-N", "open sesame", "-f", "key")
    project.write("known_hosts", f"{h1.address} {h1.host_key}\n[{h2.training_address}]:2222 {h2.host_key}\n")
    project.write(
        "ssh_config",
        f"Host gate\n HostName {h1.address}\n"
        f"Host inner\n HostName {h2.training_address}\n Port 2222\n"
        f"Host *\n User {USER}\n UserKnownHostsFile {project.folder}/known_hosts\n",
    )
    h2.run(["/usr/sbin/sshd", "-p", "2222", "-o", "PidFile=none"])
    key = {"key": "key", "keyPassphrase": project.secret("open sesame")}
    project.target["defaults"] |= {"sshConfig": "ssh_config", **key}
    project.target["hosts"] = {
        "h1": {"address": "gate", "trainingAddress": h1.training_address},
        # The laptop has no route to this one.
        "h2": {"address": "inner", "bastion": {"address": "gate", **key}},
    }
    project.jobs["allreduce"] = {"script": "payloads/allreduce.py", "nodes": 2, "wait": "finished"}
    project.up()
    assert project.runs()["allreduce"]["worldSize"] == 2
    logs = project.trainup("logs", "allreduce")
    assert "through eth1" in logs
    assert "through ibp1s0" in logs


def test_hosts_that_cannot_be_trusted_or_entered_are_named_together(lab, project):
    h1, h2 = lab.hosts.values()
    project.write("known_hosts", "")
    project.target["hosts"] = {
        "unknown": {"address": h1.address, "knownHosts": "known_hosts"},
        "impostor": {"address": h1.address, "hostKey": h2.host_key},
        "shut": {"address": h2.address, "hostKey": h2.host_key, "user": "bob"},
        "deaf": {"address": h2.address, "hostKey": h2.host_key, "port": 23},
    }
    said = project.refused_early()
    for words in (
        f"hosts.unknown: The host key of {h1.address} is unknown",
        f"Run `ssh {USER}@{h1.address}` once",
        f"hosts.impostor: {h1.address} does not have the host key that is known",
        f"hosts.shut: {h2.address} refused the login of bob",
        f"hosts.deaf: {h2.address} port 23 does not answer (Connection refused)",
    ):
        assert words in said


def test_a_user_without_sudo_trains_in_a_virtualenv(lab, project):
    h1 = lab.hosts["h1"]
    project.use_hosts("h1")
    project.target["defaults"] = {"user": USER, "sudo": False}
    assert "Serving a share needs root, but sudo is turned off" in project.refused_early()
    project.volumes.clear()
    project.write("requirements.txt", "labextra\n")
    check = "import labextra; assert labextra.ANSWER == 42"
    job = {"command": ["python", "-c", check], "requirements": "requirements.txt", "wait": "finished"}
    project.jobs |= {"first": job, "second": {**job, "after": ["first"]}}
    project.up()
    assert {run["state"] for run in project.runs().values()} == {"succeeded"}
    assert len(list(h1.path(f"/home/{USER}/.trainup/environments").iterdir())) == 1

    project.write("requirements.txt", "labextra\nnot-in-the-mirror\n")
    said = project.up(code=None)
    assert "No matching distribution found for not-in-the-mirror" in said
    assert "Traceback" not in said


@pytest.mark.extended
def test_a_name_keeps_its_machine(lab, project):
    project.volumes.clear()
    hosts = project.target["hosts"]
    second = hosts.pop("h2")
    project.up()
    project.target["hosts"] = {"h1": second, "twin": second | {"trainingAddress": "10.99.0.99"}}
    said = project.refused_early()
    assert "hosts.h1: it is now another machine" in said
    assert "hosts.twin: it is the same machine as h1" in said
    assert "cannot reach it at 10.99.0.99. Set trainingAddress to one of 10.88.0.12, 10.99.0.12" in said
    project.target["hosts"] = {"renamed": hosts["h1"]}
    assert "this machine was set up under the name h1" in project.refused_early()


def test_a_private_key_stays_out_of_a_state_that_anyone_can_read(lab, new_project):
    project = new_project(passphrase="")
    project.target["defaults"]["key"] = str(lab.key)
    assert "can read the share's password" in " ".join(project.preview().split())
    del project.env["SSH_AUTH_SOCK"]
    assert "its private key would be kept in the state" in project.refused_early()
