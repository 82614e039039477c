"""The ways in: passwords, keys, aliases and a bastion, and the hosts that must not be trusted."""

import json

import pytest

from tests.support import UP, until

from . import PLANS, checks, doors, start
from .checks import FOR_EVER, probe
from .doors import Door
from .host import PASSWORD, USER

SHARE_PASSWORD = """ a "share" $ecret, it's #1\\ """
# Unlike a stack's hosts, these may all be one machine.
MACHINES = """
import json, pathlib, pulumi, trainup
from trainup.machines.reach import Remote, ask_all
from trainup.spec.machines import Host

written = json.loads(pathlib.Path("machines.json").read_text())
hosts = [Remote(name, Host.model_validate(each), "trainup/lab") for name, each in written.items()]
ask_all(hosts, lambda host: host.facts)
for host in hosts:
    trainup.Machine(host.name, trainup.MachineArgs(host))
"""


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


@pytest.fixture(scope="module")
def keys(lab):
    """A folder of key files, and of ssh_configs that each name an agent. h2 lets in all of them."""
    h2, folder = lab.hosts["h2"], lab.sandbox.folder / "keys"
    folder.mkdir()
    accepted = [doors.fido_key(folder / "fido"), doors.new_key(lab, folder / "plain")]
    accepted.append(doors.new_key(lab, folder / "pem", "-m", "PEM"))
    (folder / "pem.pub").unlink()
    for name, *options in ("pkcs8", "-m", "PKCS8"), ("gcm", "-Z", "aes256-gcm@openssh.com"), ("locked",):
        accepted.append(doors.new_key(lab, folder / name, *options, passphrase="sesame"))
    accepted.append("cert-authority " + doors.new_key(lab, folder / "authority"))
    doors.new_key(lab, folder / "signed")
    lab.sandbox.run(["ssh-keygen", "-s", folder / "authority", "-I", "lab", "-n", USER, folder / "signed.pub"])
    file = f"/home/{USER}/.ssh/authorized_keys"
    h2.write(file, h2.read(file) + "".join(accepted))
    strangers = [folder / f"stranger{number}" for number in range(6)]
    for each in strangers:
        doors.new_key(lab, each)
    agents = {
        "strangers": strangers,
        "sixth": [*strangers[:5], folder / "plain"],
        "seventh": [*strangers, folder / "plain"],
        "certificate": [folder / "signed"],
    }
    for name, held in agents.items():
        own_file = "none" if name == "certificate" else folder / "plain.pub"
        agent = doors.new_agent(lab, f"/run/{name}", *held)
        (folder / name).write_text(f"IdentityAgent {agent}\nIdentityFile {own_file}\n")
    return folder


def on_h2(lab, **settings) -> dict:
    return {"address": lab.hosts["h2"].address, "hostKey": lab.hosts["h2"].host_key, "user": USER, **settings}


def test_logins_that_only_openssh_can_make_are_refused_before_anything_changes(lab, project, keys):
    h1, h2 = lab.hosts.values()
    del project.env["SSH_AUTH_SOCK"]
    sesame, usual = project.secret("sesame"), {"key": str(lab.key)}
    chatter = "printf 'Gr\\374ezi\\n' {}; eval \"$SSH_ORIGINAL_COMMAND\""
    project.target["hosts"] = {
        "fido": on_h2(lab, key=str(keys / "fido")),
        "pkcs8": on_h2(lab, key=str(keys / "pkcs8"), keyPassphrase=sesame),
        "gcm": on_h2(lab, key=str(keys / "gcm"), keyPassphrase=sesame),
        "signed": on_h2(lab, key=str(keys / "signed")),
        "seventh": on_h2(lab, sshConfig=str(keys / "seventh")),
        "gated": on_h2(lab, address=h1.address, hostKey=h1.host_key, bastion=on_h2(lab), **usual)
        | {"sshConfig": str(keys / "seventh")},
        "out": Door(h2, ForceCommand=chatter.format("")).settings | usual,
        "err": Door(h2, ForceCommand=chatter.format(">&2")).settings | usual,
    }
    said = project.refused_early()
    too_many = f"Pulumi's SSH provider offers all of the agent's keys in turn, and {h2.address} hangs up"
    for words in (
        "It takes a FIDO key",
        f"encrypted PKCS#8 form. Rewrite it with `ssh-keygen -p -f {keys}/pkcs8`",
        "which is encrypted with aes256-gcm@openssh.com",
        f"hosts.signed: {h2.address} takes {keys}/signed only with its certificate",
        f"hosts.seventh: {too_many}",
        f"hosts.gated: {too_many}",
        "hosts.out: Each login there prints text that is not UTF-8",
        "hosts.err: Each login there prints text that is not UTF-8",
    ):
        assert words in said


def test_the_provider_repeats_every_other_kind_of_login(lab, project, keys):
    del project.env["SSH_AUTH_SOCK"]
    both = Door(lab.hosts["h2"], AuthenticationMethods="publickey,password")
    machines = {
        "pem": on_h2(lab, key=str(keys / "pem")),
        "certificate": on_h2(lab, sshConfig=str(keys / "certificate")),
        "sixth": on_h2(lab, sshConfig=str(keys / "sixth"), key=str(keys / "plain")),
        "seventh": on_h2(lab, sshConfig=str(keys / "seventh"), key=str(keys / "plain"), password=PASSWORD),
        "password": on_h2(lab, sshConfig=str(keys / "strangers"), password=PASSWORD),
        "both": both.settings | {"key": str(keys / "locked"), "keyPassphrase": "sesame", "password": PASSWORD},
    }
    project.write("__main__.py", MACHINES)
    project.write("machines.json", json.dumps(machines))
    project.up()
    state = project.pulumi("stack", "export", "--show-secrets", data=True)["deployment"]["resources"]
    with_a_key = {each["urn"].rpartition("@")[2] for each in state if "PRIVATE KEY" in json.dumps(each.get("inputs"))}
    assert with_a_key == {"pem", "seventh", "both"}
    project.destroy()


def test_a_job_outlives_a_new_route_and_a_full_bastion_is_waited_for(lab, project):
    h1, h2 = lab.hosts.values()
    project.use_hosts("h2")
    project.jobs["long"] = probe(FOR_EVER)
    project.up()
    checks.seen(h2, project.runs()["long"]["output"], 1)
    before = checks.pids(h2, "probe.py"), h2.read("/run/samba/smbd.pid"), project.commands()
    bastion = Door(h1, MaxStartups=1)
    project.target["hosts"]["h2"]["bastion"] = bastion.settings

    def with_six_logins_dropped(*words):
        with bastion.occupied():
            enough = bastion.count("drop connection") + 6
            pulumi = project.start("pulumi", "--non-interactive", *words)
            until(lambda: bastion.count("drop connection") >= enough or pulumi.poll() is not None, 300)
        said = pulumi.communicate(timeout=600)[0]
        assert pulumi.returncode == 0, said
        return said

    assert "run.long@h2 updated" in with_six_logins_dropped(*UP)
    assert (checks.pids(h2, "probe.py"), h2.read("/run/samba/smbd.pid"), project.commands()) == before
    with_six_logins_dropped("destroy", "--yes", "--skip-preview")
    assert not checks.pids(h2, "probe.py")


@pytest.mark.extended
def test_many_hosts_behind_a_bastion_with_the_default_max_startups(lab, project):
    h1, h2 = lab.hosts.values()
    # As where the keys come from a slow directory service.
    h1.write("/usr/bin/slow-keys", f"#!/bin/sh\nsleep 2\ncat /home/{USER}/.ssh/authorized_keys\n", 0o755)
    slowly = {"AuthorizedKeysCommand": "/usr/bin/slow-keys", "AuthorizedKeysCommandUser": "root"}
    bastion, many = Door(h1, AuthorizedKeysFile="none", **slowly), Door(h2, MaxStartups=100)
    project.write("__main__.py", MACHINES)
    project.write(
        "machines.json", json.dumps({f"m{n}": many.settings | {"bastion": bastion.settings} for n in range(48)})
    )
    project.up("--parallel=64")
    assert len(project.commands()) == 48
    dropped = bastion.count("drop connection")
    project.pulumi("destroy", "--yes", "--skip-preview", "--parallel=64")
    assert bastion.count("drop connection") > dropped
