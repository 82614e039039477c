"""These read ssh's settings with the real ssh, and dial nobody."""

import base64
import shutil
import subprocess

import pytest

from trainup.machines.errors import HostError
from trainup.machines.ssh import client, route
from trainup.spec.machines import Host

pytestmark = pytest.mark.skipif(not shutil.which("ssh"), reason="needs OpenSSH's client")


def public_key(filler, kind="ssh-ed25519"):
    fields = [kind.encode(), bytes([filler]) * 32]
    if kind == "ssh-rsa":
        fields = [kind.encode(), b"\1\0\1", b"\0" + b"\xc1" * 256]
    blob = b"".join(len(field).to_bytes(4, "big") + field for field in fields)
    return f"{kind} {base64.b64encode(blob).decode()}"


@pytest.fixture
def resolve(tmp_path):
    def resolve(config="", known="", **settings):
        (tmp_path / "known hosts").write_text(known)
        own_files = f'UserKnownHostsFile "{tmp_path}/known hosts"\nGlobalKnownHostsFile /dev/null'
        (tmp_path / "config").write_text(f"{config}\nHost *\n{own_files}\n")
        return route.resolve(Host.model_validate({"sshConfig": "config", **settings}), tmp_path)

    return resolve


def test_an_alias_gives_address_user_port_key_and_bastion(resolve):
    hop = resolve(
        "Host gpu\nHostName 192.0.2.11\nUser ann\nPort 2222\nIdentityFile /k\nProxyJump bob@Gate:23\n"
        "Host Gate\nHostName 192.0.2.1",
        f"[192.0.2.11]:2222 {public_key(1)}\n[192.0.2.1]:23 {public_key(2)}\n",
        address="gpu",
    )
    assert (hop.address, hop.port, hop.user, hop.key_files) == ("192.0.2.11", 2222, "ann", ("/k",))
    assert (hop.bastion.address, hop.bastion.port, hop.bastion.user) == ("192.0.2.1", 23, "bob")
    assert (hop.host_keys, hop.bastion.host_keys) == ((public_key(1),), (public_key(2),))


def test_the_settings_win_over_ssh_config(resolve):
    pinned = f"192.0.2.11 {public_key(3)} root@gpu"
    hop = resolve("User ann\nPort 2222", address="192.0.2.11", user="bob", port=22, hostKey=pinned)
    assert (hop.user, hop.port, hop.host_keys) == ("bob", 22, (public_key(3),))


def test_hashed_known_hosts_are_read(resolve, tmp_path):
    (hashed := tmp_path / "hashed").write_text(f"192.0.2.11 {public_key(1)}\n")
    subprocess.run(["ssh-keygen", "-H", "-f", hashed], check=True, capture_output=True)
    assert resolve(address="192.0.2.11", knownHosts="hashed").host_keys == (public_key(1),)


@pytest.mark.parametrize(
    ("config", "known", "complaint", "remedy"),
    [
        ("", "", "is unknown", "ssh ann@192.0.2.11"),
        ("", f"192.0.2.11 {public_key(1)}\n@revoked * {public_key(1)}", "is unknown", "hostKey"),
        ("", f"192.0.2.11 {public_key(1, 'ssh-rsa')}", "Only an RSA", "ed25519"),
        ("ProxyCommand nc %h %p", "", "ProxyCommand", "ProxyJump"),
        ("ProxyJump a.example.com,b.example.com", "", "several bastions", "one bastion"),
    ],
)
def test_what_cannot_be_used_is_refused(resolve, config, known, complaint, remedy):
    with pytest.raises(HostError, match=complaint) as refusal:
        resolve(config, known, address="192.0.2.11", user="ann")
    assert remedy in refusal.value.remedy


def test_a_missing_key_file_is_named(resolve):
    with pytest.raises(HostError, match=r"no private key at .*/nothing"):
        resolve(address="192.0.2.11", hostKey=public_key(1), key="nothing")


def test_a_password_is_in_no_argument_or_file(resolve, tmp_path):
    password = """a 'b' "c" $d"""
    hop = resolve(address="192.0.2.11", hostKey=public_key(1), password=password)
    ssh = client.Client(hop, tmp_path / "ssh")
    written = [file.read_text() for file in (tmp_path / "ssh").iterdir()]
    assert password not in "".join([*ssh.argv(), *written, repr(hop)])
    ask = [tmp_path / "ssh/askpass", "ann@192.0.2.11's password: "]
    assert subprocess.check_output(ask, env=ssh.environment(), text=True) == password + "\n"


def test_a_dead_agent_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(tmp_path / "gone"))
    with pytest.raises(HostError, match="agent that is gone"):
        client.check_agent()
