"""Real torchrun, and the payloads, through `pulumi up`."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import CHECKOUT, UP, until
from tests.support.jobs import output_of, processes_of

MNIST = CHECKOUT.parent / "shared" / "data" / "mnist"
ECHO = """
import json, os, sys
with open(os.path.join(os.environ["TRAINUP_OUTPUT"], "given.json"), "w") as file:
    json.dump([sys.argv[1:], os.environ["NOTE"]], file)
"""
RAISES = """
import os, time
if os.environ["RANK"] == "1":
    raise ZeroDivisionError("the learning rate is zero")
time.sleep(600)
"""


def classifier(args, **settings):
    job = {"script": "payloads/classifier.py", "args": args, "nodes": 2, "resources": {"gpu": 0}}
    return {**job, "wait": "finished", **settings}


def test_arguments_arrive_unchanged(project):
    words = [
        "two words",
        "it's",
        'say "hi"',
        "$HOME",
        "a;b|c",
        "训练 数据",
        "",
        "--nnodes",
        "${local_rank}",
        "$$",
        "\\n*",
    ]
    project.write("my code/echo args.py", ECHO)
    job = {"script": "my code/echo args.py", "env": {"NOTE": "$${x} `y` 好"}, "wait": "finished"}
    line = """--name "two words" 'it is $5;' \\\n  训练 $${volumes.data}"""
    project.create({"list": {**job, "args": words}, "line": {**job, "args": line}})
    project.up()
    given = {name: json.loads((output_of(project, name) / "given.json").read_text()) for name in ("list", "line")}
    assert given["list"] == [words, "${x} `y` 好"]
    assert given["line"][0] == ["--name", "two words", "it is $5;", "训练", "${volumes.data}"]


def test_a_script_that_raises_fails_up_with_that_ranks_traceback(project):
    project.write("code/raises.py", RAISES)
    project.create({"job": {"script": "code/raises.py", "nodes": 2, "wait": "finished"}})
    output = project.refused()
    assert "ank 1" in output and 'raises.py", line 4' in output
    assert "ZeroDivisionError: the learning rate is zero" in output
    assert project.runs()["job"]["state"] == "failed"
    until(lambda: not processes_of(project), 10)


def ranks_of(project, job):
    """Process ids of the job's workers."""
    listing = subprocess.run(["ps", "-axww", "-o", "pid=,args="], capture_output=True, text=True, check=True).stdout
    mark = str(project.folder / job)
    return [int(line.split()[0]) for line in listing.splitlines() if mark in line and " -u " in line]


@pytest.mark.slow
def test_a_killed_rank_restarts_a_blocked_group_to_the_weights_of_an_undisturbed_run(project):
    project.add_payloads()
    # The unused mirror marks the job's workers in the list of processes.
    args = ["--epochs", "40", "--checkpoint-every", "20", "--mirror", str(project.folder / "disturbed")]
    project.create({"disturbed": classifier(args, restarts=1), "calm": classifier(args[:4], after="disturbed")})
    up = project.start("pulumi", *UP)
    until(lambda: list(output_of(project, "disturbed").glob("checkpoints/*.pt")))
    survivor, victim = ranks_of(project, "disturbed")
    os.kill(survivor, signal.SIGSTOP)
    os.kill(victim, signal.SIGKILL)
    output = up.communicate(timeout=600)[0]
    assert up.returncode == 0, output

    disturbed, calm = (project.runs()[job]["metrics"] for job in ("disturbed", "calm"))
    assert project.status("disturbed")["attempt"] == 2
    assert 0 < disturbed["resumedFromStep"] < disturbed["steps"]
    assert disturbed["weightsSha256"] == calm["weightsSha256"]
    project.destroy()
    assert processes_of(project) == []
    assert list(output_of(project, "disturbed").glob("checkpoints/*.pt"))


@pytest.mark.slow
def test_the_classifier_learns_mnist_from_a_volume(project):
    if not MNIST.is_dir():
        pytest.fail(f"{MNIST} is missing") if os.environ.get("CI") else pytest.skip(f"needs MNIST in {MNIST}")
    project.add_payloads()
    jobs = {"mnist": classifier(["--data", "${volumes.data}/mnist"])}
    project.create(jobs, volumes={"data": {"files": {"mnist": str(MNIST)}}})
    project.up()
    assert project.runs()["mnist"]["metrics"]["accuracy"] >= 0.97


@pytest.mark.slow
def test_resnet_101_keeps_equal_weights_on_two_nodes(project):
    project.add_payloads()
    project.create({"resnet": classifier("--model resnet101 --max-steps 3 --batch-size 8")})
    project.up()
    run = project.runs()["resnet"]
    assert (run["metrics"]["model"], run["metrics"]["steps"]) == ("resnet101", 3)
    for node in (0, 1):
        assert (
            f"rank {node} weights sha256 {run['metrics']['weightsSha256']}"
            in Path(run["logs"], f"node-{node}.log").read_text()
        )


@pytest.mark.slow
def test_an_imported_compose_file_runs(project):
    project.add_payloads()
    project.create()
    project.run("sh", "-c", 'trainup import "$0" > imported.yaml', str(CHECKOUT / "tests/unit/importing/compose.yaml"))
    project.set(jobs=yaml.safe_load((project.folder / "imported.yaml").read_text())["config"]["trainup:jobs"])
    project.up()
    assert project.trainup("wait", "--json", data=True)["allreduce"]["metrics"]["worldSize"] == 2
