"""Nodes as containers run them."""

import json
import subprocess
import sys

import pytest
from launch_machines import program, status_of

from tests.support import until
from trainup.node import launch
from trainup.node.launch import report
from trainup.node.store import Execution

MAIN = """
import json, sys
sys.path.insert(0, sys.argv[1])
from node.launch import supervisor
from node.protocol import LaunchRequest, from_json
request = from_json(LaunchRequest, json.loads(sys.argv[2]))
sys.exit(supervisor.in_foreground(request, sys.argv[3], on_term=sys.argv[4]))
"""
SAVES = """
    signal.signal(signal.SIGTERM, lambda *_: (note(f"saved-{rank}"), sys.exit()))
    print("attempt", attempt)
    ready()
    time.sleep(600 if attempt == 1 else 0)
"""


@pytest.fixture
def pod(tmp_path, group):
    started = []

    def start(rank, source, on_term="stop", folder=None):
        command = [sys.executable, "-Suc", program(source)]
        request = {**group, "job": "train", "command": command, "ranks": [rank], "restarts": 1}
        request |= {"runId": "first", "execution": 1, "output": str(tmp_path), "cwd": str(tmp_path / f"cwd-{rank}")}
        arguments = [f"{launch.__path__[0]}/../..", json.dumps(request), tmp_path / (folder or str(rank)), on_term]
        started.append(subprocess.Popen([sys.executable, "-ISc", MAIN, *arguments], stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.communicate()


def test_sigterm_to_one_node_stops_them_all(pod, tmp_path):
    pods = [pod(rank, SAVES) for rank in (0, 1)]
    until(lambda: len(list(tmp_path.glob("ready-1-*"))) == 2)

    pods[1].terminate()

    assert [each.wait(90) for each in pods] == [143, 143]
    assert len(list(tmp_path.glob("saved-*"))) == 2
    assert "\nattempt 1\n" in pods[0].stdout.read()


@pytest.mark.parametrize("evicted", [0, 1])
def test_all_save_when_a_node_leaves_and_go_on_with_its_replacement(pod, tmp_path, evicted):
    pods = [pod(rank, SAVES, "leave") for rank in (0, 1)]
    until(lambda: len(list(tmp_path.glob("ready-1-*"))) == 2)

    pods[evicted].terminate()
    assert pods[evicted].wait(90) == 143
    assert len(list(tmp_path.glob("saved-*"))) == 2
    pods[evicted] = pod(evicted, SAVES, "leave", "replacement")

    assert [each.wait(90) for each in pods] == [0, 0]
    assert status_of(report.of(Execution(tmp_path / "replacement"))).attempt == 2


def test_a_restarted_container_does_not_run_an_ended_job_again(pod, tmp_path):
    assert [each.wait(90) for each in [pod(rank, "sys.exit(3 * rank)") for rank in (0, 1)]] == [1, 1]

    assert pod(0, "").wait(90) == 1
    assert "exited with code 3" in status_of(report.of(Execution(tmp_path / "0"))).cause
