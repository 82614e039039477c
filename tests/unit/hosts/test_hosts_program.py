"""The program for the hosts, run here as it is run there."""

import base64
import json
import subprocess
import sys

import pytest

from trainup.machines import agent
from trainup.node.launch import verbs as launcher
from trainup.node.provision import protocol, verbs, visits


@pytest.fixture
def message(tmp_path):
    return {"format": 1, "stack": "demo/dev", "host": "h1", "workDir": str(tmp_path / "work"), "sudo": False}


def served(message, *requests):
    """The replies of one session."""
    lines = [agent.program(), *(json.dumps(message | each) for each in requests)]
    argv = [sys.executable, *protocol.CARRIED[1:], "serve"]
    done = subprocess.run(argv, input="\n".join(lines) + "\n", capture_output=True, text=True, check=True)
    return [protocol.unwrap(protocol.find_reply(line)) for line in done.stdout.splitlines()[1:]]


@pytest.mark.parametrize("verb", verbs._VERBS)
def test_each_verb_has_its_function(verb):
    assert callable(verbs._function(verb))


def test_a_fresh_host_has_nothing_and_a_look_leaves_nothing(message, tmp_path):
    facts, runs = served(message, {"verb": "look"}, {"verb": "runs"})
    assert (facts["agent"], facts["parts"], runs) == (None, {}, {"jobs": {}, "waiting": []})
    assert list(tmp_path.iterdir()) == []


def test_a_visit_runs_a_command_or_a_shell_beside_the_jobs_code(tmp_path, monkeypatch):
    (code := tmp_path / "it's a run/code").mkdir(parents=True)
    (program := tmp_path / "agent.pyz").write_bytes(base64.b64decode(agent.program()))
    monkeypatch.syspath_prepend(program)
    report = {"door": None, "logs": str(code.with_name("logs"))}
    monkeypatch.setattr(launcher, "status", lambda _: {"jobs": {"a": report}})
    words = visits.shell_command({"folder": str(tmp_path), "job": "a", "inContainer": False})["words"]

    assert subprocess.check_output([*words, "printf", "%s|", "a b", "$HOME"], text=True) == "a b|$HOME|"
    shell = subprocess.run(words, input="pwd; exit 3", capture_output=True, text=True)
    assert (shell.stdout, shell.returncode) == (f"{code}\n", 3)
