"""The provider, be it the real one or the stand-in, is as unkind as trainup must expect."""

import json

import pytest

from .. import command_stand_in
from . import PLANS, start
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
    stranger = lab.key.with_suffix(".pub").read_text()
    key = {"private_key": lab.key.read_text(), "agent_socket_path": "/run/gone"}
    declare(
        project,
        loud={"create": "cat; false", "stdin": "told to all"},
        impostor={"create": "true", "connection": {"host_key": stranger}},
        stale={"create": "true", "connection": key},
    )
    said = project.up("--continue-on-error", code=None)
    for words in ("told to all", "cat; false", "host key mismatch", "dial unix /run/gone"):
        assert words in said
    assert not project.commands()


def test_the_stand_in_refuses_what_it_does_not_implement(project):
    declare(project, one={"create": "true", "environment": {"A": "b"}})
    real = command_stand_in.real_plugin_installed()
    said = project.up(code=None)
    assert ("could not set environment" if real else "does not implement this input") in said
