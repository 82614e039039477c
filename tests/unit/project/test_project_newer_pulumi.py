"""The files and words of Pulumi 3.277. tests/engine/test_newer_pulumi.py checks the same against that program."""

import hashlib
import json
import os
import subprocess
import sys

import pytest
import yaml

from tests.support import CHECKOUT
from trainup.bundle.project import redacted
from trainup.cli.stacks import chosen
from trainup.project import REAL_PULUMI, backend, wrapper
from trainup.project.files import Project

RELEASED = "name: demo\nruntime:\n  name: python\n  options:  # größe\n    virtualenv: .venv\n"
ENCRYPTED = {"$pulumiSecureStore": 1, "backend": "linux-secretservice", "algo": "aes-256-gcm", "nonce": "", "data": ""}


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "demo").mkdir()
    (folder / "Pulumi.yaml").write_text(RELEASED)
    for stack in ("old", "own", "other"):
        (folder / f"Pulumi.{stack}.yaml").write_text("config:\n  trainup:overrides: {j: {nodes: 1, env: {V: 1.10}}}\n")
    (tmp_path / "home/workspaces").mkdir(parents=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PULUMI_")}
    monkeypatch.setattr(os, "environ", {**inherited, "PULUMI_HOME": str(tmp_path / "home")})
    monkeypatch.chdir(folder)
    return Project.around(folder)


@pytest.fixture
def wrapped(project, monkeypatch):
    """Runs the wrapper, and returns the environment that it hands to Pulumi."""

    def run(line):
        handed = {}
        monkeypatch.setattr(os, "execve", lambda _program, _words, environment: handed.update(environment))
        wrapper.main(str(project.folder / "pulumi"), line.split())
        return handed

    return run


def answer(project, script):
    (program := project.folder / "pulumi").write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    os.environ[REAL_PULUMI] = str(program)


def test_each_back_end_has_its_selected_stack(project, tmp_path):
    stacks = {f"file://{project.folder}/.trainup": "organization/demo/own", "s3://b": "organization/demo/other"}
    file = tmp_path / f"home/workspaces/demo-{hashlib.sha1(bytes(project.file)).hexdigest()}-workspace.json"
    file.write_text(json.dumps({"stack": "organization/demo/old", "stacks": stacks}))
    assert chosen(None)[1] == "organization/demo/own"
    os.environ["PULUMI_BACKEND_URL"] = "s3://b"
    assert chosen(None)[1] == "organization/demo/other"
    os.environ["PULUMI_BACKEND_URL"] = "https://api.example.com/"
    answer(project, 'test "$2 $3" = "stack --show-name" && echo own')
    assert chosen(None)[1] == "own"


@pytest.mark.parametrize(
    ("whoami", "url"),
    [
        ("""echo '{"user": "me", "url": "s3://bucket"}'""", "s3://bucket"),
        ("""echo '{"user": "me", "url": "https://app.example.com/me"}'""", "https://api.example.com"),
        ("echo 'error: this command requires logging in; try running `pulumi login` first' >&2; exit 1", None),
    ],
    ids=["a bucket", "Pulumi Cloud", "logged out"],
)
def test_pulumi_is_asked_about_encrypted_credentials(project, wrapped, tmp_path, whoami, url):
    (tmp_path / "home/credentials.json").write_text(json.dumps(ENCRYPTED))
    answer(project, whoami)
    assert ("PULUMI_BACKEND_URL" in wrapped("stack ls")) is (url is None)
    assert backend.of_the_user(project) == url


@pytest.mark.parametrize(
    "verb", ["rm", "remove", "delete", "rm-all", "remove-all", "delete-all", "set-all --plaintext"]
)
def test_no_name_of_a_command_rewrites_what_the_user_typed(wrapped, verb):
    with pytest.raises(SystemExit, match=r"this would rewrite 1\.10"):
        wrapped(f"-v 3 config {verb} trainup:overrides.j.nodes --path -s own")


@pytest.mark.parametrize("verb", ["init", "new", "create", "setup", "select", "rm", "remove", "delete"])
def test_the_passphrase_is_that_of_the_stack_which_is_named(project, wrapped, verb):
    project.stack_file("own").write_text("encryptionsalt: not the empty one's\n")
    assert "PULUMI_CONFIG_PASSPHRASE" not in wrapped(f"stack {verb} own")


@pytest.mark.parametrize("file", ["Pulumi.yaml", "examples/own-program/Pulumi.yaml"])
def test_our_projects_name_their_toolchain(file):
    assert yaml.safe_load((CHECKOUT / file).read_text())["runtime"]["options"]["toolchain"] == "pip"


@pytest.mark.parametrize(
    "text",
    [
        RELEASED,
        RELEASED.replace("\n", "\r\n"),
        "name: demo\nruntime: {name: python, options: {virtualenv: .venv}}\n",
        json.dumps(yaml.safe_load(RELEASED), indent=2),
    ],
    ids=["block", "Windows", "flow", "JSON"],
)
def test_a_project_with_no_toolchain_gets_one_below_a_lock_file_and_in_a_bundle(project, wrapped, tmp_path, text):
    project.file.write_bytes(text.encode())
    wrapped("up")
    assert project.file.read_bytes() == text.encode()

    (tmp_path / "uv.lock").touch()
    wrapped("up")
    now = project.file.read_bytes().decode()
    read = json.loads if text.startswith("{") else yaml.safe_load
    assert read(now)["runtime"]["options"] == {"toolchain": "pip", "virtualenv": ".venv"}
    assert ("größe" in now, "\r" in now.replace("\r\n", "")) == ("größe" in text, False)
    assert redacted(text)[0] == now


def test_the_users_own_toolchain_stays_except_in_a_bundle(project, wrapped, tmp_path):
    project.file.write_text(text := RELEASED + "    toolchain: uv\n")
    (tmp_path / "uv.lock").touch()
    wrapped("up")
    assert project.file.read_text() == text
    assert yaml.safe_load(redacted(text)[0])["runtime"]["options"]["toolchain"] == "pip"


WORK = """
import asyncio
from trainup import deferred

async def run():
    await deferred.after([], lambda: print("worked")).future()

asyncio.run(run())
"""


@pytest.mark.parametrize(
    ("line", "works"), [("-s refresh up --refresh --run-program", True), ("-p 4 dn -m up", False), ("refresh", False)]
)
def test_work_between_resources_is_done_only_in_an_up(tmp_path, line, works):
    """Two shells stand where the engine and its Python host do."""
    (host := tmp_path / "pulumi-language-python").symlink_to("/bin/sh")
    (tmp_path / "work.py").write_text(WORK)
    (tmp_path / "engine").write_text(f"""'{host}' -c '"$0" work.py; exit' '{sys.executable}'; exit\n""")
    done = subprocess.run(["sh", "engine", *line.split()], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "worked\n" * works
