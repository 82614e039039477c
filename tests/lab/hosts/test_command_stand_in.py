"""The provider, be it the real one or the stand-in, is as unkind as trainup must expect."""

import json
import time

import pytest

from tests.support import UP, until

from .. import command_stand_in
from . import PLANS, doors, start
from .doors import Door
from .host import USER

PROGRAM = """
import json, pulumi, pulumi_command
for name, inputs in json.load(open("commands.json")).items():
    made = pulumi_command.remote.Command(name, **inputs)
    pulumi.export(name, made.stdout)
"""


@pytest.fixture(scope="module")
def lab():
    with start("cpu-hosts", PLANS[:1]) as lab:
        yield lab


@pytest.fixture
def project(project):
    project.write("__main__.py", PROGRAM)
    return project


def declare(project, **commands):
    usual = {"logging": "none", "add_previous_output_in_env": False}
    login = {"host": project.lab.hosts["h1"].address, "user": USER, "dial_error_limit": 0}
    for inputs in commands.values():
        inputs.update(usual, connection={**login, **inputs.get("connection", {})})
    project.write("commands.json", json.dumps(commands))


def test_updates_replacements_and_deletes(lab, project):
    scripts = {"create": "sed 's/^/create /' >>story", "delete": "sed 's/^/delete /' >>story"}
    declare(project, one={**scripts, "stdin": "first\n", "triggers": ["a"]})
    project.preview()
    project.up()
    declare(project, one={**scripts, "stdin": "second\n", "triggers": ["a"]})
    project.up()
    declare(project, one={**scripts, "stdin": "third\n", "triggers": ["b"]})
    project.up()
    project.destroy()
    assert lab.hosts["h1"].read(f"/home/{USER}/story").splitlines() == [
        "create first",
        "create second",
        "create third",
        "delete second",
        "delete third",
    ]


def test_failures(lab, project):
    h1, stranger = lab.hosts["h1"], lab.key.with_suffix(".pub").read_text()
    doors.fido_key(project.folder / "fido")
    doors.new_key(lab, project.folder / "pkcs8", "-m", "PKCS8", passphrase="sesame")
    pkcs8 = {"private_key": (project.folder / "pkcs8").read_text(), "private_key_password": "sesame"}
    doors.new_key(lab, other := project.folder / "other")
    two_keys = doors.new_agent(lab, "/run/two-keys", other, lab.key)
    key = {"private_key": lab.key.read_text(), "agent_socket_path": "/run/gone"}
    declare(
        project,
        loud={"create": "cat; false", "stdin": "told to all"},
        impostor={"create": "true", "connection": {"host_key": stranger}},
        stale={"create": "true", "connection": key},
        fido={"create": "true", "connection": {"private_key": (project.folder / "fido").read_text()}},
        pkcs8={"create": "true", "connection": pkcs8},
        late={"create": "true", "connection": {"port": Door(h1, MaxAuthTries=1).port, "agent_socket_path": two_keys}},
        latin1={"create": r"touch ran; printf 'gr\374n' >&2"},
        cut={"create": "kill -KILL $PPID"},
    )
    said = project.up("--continue-on-error", code=None)
    for words in ("told to all", "cat; false", "host key mismatch", "dial unix /run/gone"):
        assert words in said
    for words in ("unhandled key type", "not an encrypted key", "Too many authentication failures"):
        assert words in said
    assert "invalid UTF-8" in said and h1.path(f"/home/{USER}/ran").exists()
    assert "exited without exit status" in said
    assert not project.commands()


def test_connections_stay_open_and_behind_a_bastion_a_dropped_login_is_final(lab, project):
    h1 = lab.hosts["h1"]
    bastion, full = Door(h1), Door(h1, MaxStartups=1)
    proxy = {"host": h1.address, "port": bastion.port, "user": USER}
    declare(
        project,
        left={"create": "sh -c 'sleep 1; kill -0 $0 && touch open' $PPID >/dev/null 2>&1 &"},
        slow={"create": "for _ in $(seq 300); do [ -e open ] || sleep 0.1; done; rm open"},
        behind={"create": "true", "connection": {"port": full.port, "dial_error_limit": 3, "proxy": proxy}},
    )
    with full.occupied():
        before = full.count("drop connection")
        assert "proxy: after 3 failed attempts" in project.up("--continue-on-error", code=None)
    assert full.count("drop connection") - before == 1
    assert set(project.commands()) == {"left", "slow"}


def test_no_timeout_covers_the_handshake(lab, project):
    h1 = lab.hosts["h1"]
    door = Door(h1)
    declare(project, one={"create": "true", "connection": {"port": door.port, "per_dial_timeout": 1}})
    h1.run(["kill", "-STOP", door.pid])
    up = project.start("pulumi", "--non-interactive", *UP)
    until(lambda: h1.run(["ss", "-Ht", f"sport = {door.port}"]) or up.poll() is not None, 120)
    time.sleep(2.5)
    h1.run(["kill", "-CONT", door.pid])
    said = up.communicate(timeout=120)[0]
    assert up.returncode == 0, said


def test_the_stand_in_refuses_what_it_does_not_implement(project):
    declare(project, one={"create": "true", "environment": {"A": "b"}})
    real = command_stand_in.real_plugin_installed()
    said = project.up(code=None)
    assert ("could not set environment" if real else "does not implement this input") in said
