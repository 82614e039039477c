"""What the components of hosts put into the state as their inputs."""

import pulumi
import pytest
from pydantic import SecretStr

from trainup.machines import machine
from trainup.spec.machines import Host


class Registered(Exception):
    pass


@pytest.mark.parametrize("secret", ["pl4nted", SecretStr("pl4nted")])
def test_a_machine_shows_its_settings_but_no_credential_and_no_path(monkeypatch, secret):
    def register(self, kind, name, inputs, opts):
        raise Registered(inputs)

    monkeypatch.setattr(pulumi.ComponentResource, "__init__", register)
    login = {"user": "alice", "key": secret, "keyPassphrase": secret, "password": secret}
    files = {"knownHosts": "/project/known", "sshConfig": "/project/config"}
    host = Host(address="gpu1", sudoPassword=secret, bastion={"address": "gate", **login}, **login, **files)
    with pytest.raises(Registered) as registered:
        machine.Machine("h1", machine.MachineArgs(host))
    usual = {"user": "alice", "sudo": True, "workDir": "~/.trainup"}
    assert registered.value.args == ({"address": "gpu1", "bastion": {"address": "gate", "user": "alice"}, **usual},)
