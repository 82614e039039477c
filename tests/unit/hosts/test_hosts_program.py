"""The program for the hosts, run here as it is run there."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from trainup.machines.ssh import route, session
from trainup.node import system
from trainup.node.launch import verbs as launcher
from trainup.node.provision import installation, verbs, wire
from trainup.runs.lifecycle import decide
from trainup.targets.hosts import requests, staging
from trainup.targets.hosts.assignment import Assignment
from trainup.targets.preparation import prepare


@pytest.fixture
def ready(tmp_path, monkeypatch):
    """A stack whose one host is this machine, reached by a shell in place of ssh."""
    monkeypatch.setattr(route, "resolve", lambda *_: SimpleNamespace(address="here", port=22, bastion=None))
    client = SimpleNamespace(argv=lambda: ["sh", "-c"], environment=lambda: None, login=bool)
    monkeypatch.setattr(session, "Client", lambda *_: client)
    host = {"address": "192.0.2.1", "trainingAddress": "127.0.0.1", "workDir": str(tmp_path / "work"), "sudo": False}
    target = {"kind": "hosts", "hosts": {"h1": host | {"python": sys.executable}}}
    return prepare("demo", "dev", tmp_path, {"target": target, "jobs": {"a": {"command": "true", "checks": False}}})


@pytest.fixture
def host(ready):
    return ready.backend.fleet.hosts["h1"]


def as_a_command(host, verb, **fields):
    program = [sys.executable, "-I", f"{host.facts.folder}/{installation.PROGRAM}", verb]
    return subprocess.run(program, input=json.dumps(host.message(**fields)), capture_output=True, text=True)


def test_each_verb_that_is_stored_or_sent_has_its_function():
    package = Path(verbs.__file__).parent
    modules = "|".join(path.stem for path in package.glob("*.py"))
    sources = [
        *package.glob("*.py"),
        *(path for top in ("machines", "targets") for path in (package.parents[1] / top).rglob("*.py")),
    ]
    sent = {verb for path in sources for verb in re.findall(rf'"((?:{modules})\.[a-z_]+)"', path.read_text())}
    sent -= {"docker.io", "docker.socket", "docker.mounts", "mount.cifs", "mount.nfs"}
    assert len(sent) > 35
    assert all(callable(verbs._function(verb)) for verb in (*sent, *verbs._STORED))


def test_a_fresh_host_has_nothing_and_a_look_leaves_nothing(ready, host, tmp_path):
    assert (host.facts.agent, host.facts.parts, ready.backend.list().latest) == (None, {}, {})
    assert not (tmp_path / "work").exists()


def test_a_run_is_staged_started_and_closed(ready, host):
    statuses, run = lambda: ready.backend.list().latest, {"job": "a", "ticket": "t1", "secrets": {}}
    host.call("install", token="first")
    launch = staging.Launch(decide(ready.runs["a"], None), [host], "t1", None, None, Assignment([host.name]))
    placed, _ = staging.prepare(launch, ready.stack.settings, staging.fetch_all(launch, ready.stack.settings, print))
    more = {host.name: {"container": None, "gpuVariable": None}}
    staging.stage(launch, requests.launch_requests(ready.runs["a"], ready.stack, placed), more, {})
    assert as_a_command(host, "start-run", **run).stderr == ""
    system.wait_until(lambda: statuses()["a"].ended, 120)
    assert (statuses()["a"].state, statuses()["a"].open) == ("succeeded", True)
    assert as_a_command(host, "close-run", **run).stderr == ""
    assert not statuses()["a"].open
    assert as_a_command(host, "uninstall").stderr == ""
    assert sorted(os.listdir(host.facts.folder)) == ["cwd", "outputs", "runs"]


def test_only_the_copy_that_was_sent_confirms_itself(host):
    host.call("install", token="first")
    assert as_a_command(host, "confirm", token="first").returncode == 0
    assert "not brought up to date" in as_a_command(host, "confirm", token="second").stderr


def test_an_installed_host_compiles_only_the_entry_and_does_without_its_bytecode_too(host):
    host.call("install", token="first")
    (compiled,) = Path(host.facts.folder, "programs").iterdir()
    program = [sys.executable, "-I", "-v", f"{host.facts.folder}/{installation.PROGRAM}", "runs.listing"]
    message = json.dumps(host.message(job=None))
    for is_there in (True, False):
        done = subprocess.run(program, input=message, capture_output=True, text=True, check=True)
        assert wire.unwrap(wire.find_reply(done.stdout))["reports"] == []
        assert bool(re.search(r"import 'trainup_node.store' # .*/proc/self/fd/", done.stderr)) == is_there
        compiled.unlink(missing_ok=True)


def test_the_program_can_be_deleted_twice(host, tmp_path):
    host.call("install", token="first")
    words = [*wire.IF_INSTALLED, f"{host.facts.folder}/{installation.PROGRAM}", "uninstall"]
    for _ in range(2):
        subprocess.run(words, input=json.dumps(host.message()), text=True, check=True)
        assert not (tmp_path / "work").exists()


def test_a_shell_or_a_command_runs_in_the_jobs_working_folder(tmp_path):
    (code := tmp_path / "it's a run/code").mkdir(parents=True)
    words = launcher.shell_in(str(code))

    assert subprocess.check_output([*words, "printf", "%s|", "a b", "$HOME"], text=True) == "a b|$HOME|"
    shell = subprocess.run(words, input="pwd; exit 3", capture_output=True, text=True)
    assert (shell.stdout, shell.returncode) == (f"{code}\n", 3)
