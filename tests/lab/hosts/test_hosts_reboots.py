"""Runs that lose power, in processes, in containers and on a swarm. No command of trainup's runs meanwhile."""

import re
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import until

from .. import swarm
from . import PLANS, checks, start
from .checks import hosts_project
from .host import USER

SECRET = "heron-4 $HOME 100%"
STEPS = 700
CUTS = {"a worker": ["h3"], "the first host": ["h1"], "all hosts": ["h1", "h2", "h3"]}
extended = pytest.mark.extended


@pytest.fixture(
    scope="module",
    params=["cpu-hosts", pytest.param("containers", marks=extended), pytest.param("swarm", marks=extended)],
)
def story(request, tmp_path_factory):
    plans = [replace(plan, systemd=True, bare=False) for plan in PLANS]
    with (swarm.start if request.param == "swarm" else start)(request.param, plans) as lab:
        project = hosts_project(lab, tmp_path_factory.mktemp("project"))
        yield SimpleNamespace(kind=request.param, lab=lab, project=project, before=checks.inventories(lab), **lab.hosts)


def records(host, job):
    """The folder of the job's latest execution, as the host sees it."""
    folder = f"/home/{USER}/.trainup/trainup/lab/{host.name}/runs/{job}"
    return f"{folder}/{max(int(each.name) for each in host.path(folder).glob('[0-9]*'))}"


def log_of(host, job):
    return "".join(file.read_text() for file in host.path(records(host, job)).glob("logs/node-*.log"))


def steps_in(host, attempt):
    """Those that the classifier has logged in that attempt."""
    text = log_of(host, "mnist").partition(f"attempt {attempt}: meeting")[2]
    return [int(each) for each in re.findall(r"\bstep (\d+)\b.*loss", text)]


def cut_power(story, names, meanwhile=lambda: None):
    """Return when the last host began to boot. The first host, which serves the volume, is the slowest."""
    hosts = [story.lab.hosts[name] for name in names]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda host: host.stop(), hosts))
    meanwhile()
    for host in reversed(hosts):
        booted = time.monotonic()
        host.start()
    return booted


def left_of_runs(lab):
    return {line for line in checks.inventories(lab) if re.search(r"/scratch|/trainup-.*\.service", line)}


def test_the_classifier_goes_on_after_each_power_cut_and_ends_with_the_same_weights(story):
    project, h1 = story.project, story.h1
    env = {"TOKEN": project.secret(SECRET), "LOG_EVERY": "10"}
    checks.add_mnist(project, steps=STEPS, env=env, restarts=len(CUTS))
    assert "does not survive a reboot" not in project.up()
    undisturbed = project.runs()["mnist"]["metrics"]
    project.jobs["mnist"] |= {"run": "2", "wait": "started"}
    project.up()

    saved = story.h2.path(f"{records(story.h2, 'mnist')}/scratch/saved.json")
    assert (stat.S_IMODE(saved.stat().st_mode), saved.stat().st_uid) == (0o600, 2002)
    checks.assert_nowhere(project, SECRET, but="saved.json")
    seconds, reached = {}, 0
    for attempt, (what, names) in enumerate(CUTS.items(), 1):
        until(lambda: max([0, *steps_in(h1, attempt)]) > reached + 50, 180, what="progress")  # noqa: B023
        reached = steps_in(h1, attempt)[-1]
        booted = cut_power(story, names)
        first, *_ = until(lambda: steps_in(h1, attempt + 1), 240, what=f"training after a cut of {what}")  # noqa: B023
        seconds[what] = round(time.monotonic() - booted, 1)
        assert first > reached - 50, "it did not go on from its checkpoint"
    print(f"{story.kind}: seconds from the last boot to the next logged step: {seconds}")

    status = project.trainup("wait", "--json", data=True)["mnist"]
    assert (status["state"], status["attempt"]) == ("succeeded", len(CUTS) + 1)
    assert status["metrics"]["weightsSha256"] == undisturbed["weightsSha256"]
    assert status["metrics"]["resumedFromStep"] > undisturbed["resumedFromStep"]
    assert max(seconds.values()) < 60
    until(lambda: not left_of_runs(story.lab), 60, what="the units and the saved secrets to go")
    checks.assert_nowhere(project, SECRET)
    project.assert_settled()


def test_a_run_that_has_ended_or_was_stopped_stays_so(story):
    project, h2 = story.project, story.h2
    project.jobs["halted"] = checks.probe(checks.FOR_EVER, nodes=3, restarts=5, stopGrace=2)
    project.jobs["fragile"] = checks.probe(checks.FOR_EVER, hosts=["h2"])
    project.up()
    checks.seen(story.h1, project.runs()["halted"]["output"], 3)

    # The stop cannot reach h2, which hears of it through the volume.
    cut_power(story, ["h2"], meanwhile=lambda: project.trainup("stop", "halted", code=None))

    until(lambda: not left_of_runs(story.lab), 120, what="the units and the saved secrets to go")
    statuses = project.trainup("status", "--json", data=True, code=1)
    assert {job: (each["state"], each["attempt"]) for job, each in statuses.items()} == {
        "mnist": ("succeeded", len(CUTS) + 1),
        "halted": ("stopped", 1),
        "fragile": ("failed", 1),
    }
    assert (
        "h2 was rebooted" in statuses["fragile"]["cause"] and "rerun fragile --resume" in statuses["fragile"]["cause"]
    )
    assert not checks.pids(h2, "probe.py")
    states = "--state=active,activating,deactivating,failed"
    listing = ["systemctl", "list-units", "--no-legend", states, "trainup-*.service"]
    until(lambda: not h2.run(listing), 30, what="systemd to give up the units, and to count none as failed")


def test_destroy_leaves_no_unit_no_lingering_and_no_secret(story):
    story.project.jobs["going"] = checks.probe(checks.FOR_EVER, nodes=3, restarts=1)
    story.project.up()
    assert left_of_runs(story.lab)

    story.project.destroy()

    assert checks.inventories(story.lab) ^ story.before == set()


@extended
def test_a_shutdown_lets_the_ranks_save_and_the_run_then_waits_for_its_gpus(story):
    """With no volume, since a shutdown ends rclone at once."""
    project, h2 = story.project, story.h2
    gpus = h2.give_gpus(2)
    project.volumes.clear()
    project.jobs = {"gpu": checks.probe(checks.FOR_EVER, hosts=["h2"], restarts=1, resources={"gpu": 1})}
    project.up()
    output = project.runs()["gpu"]["output"]
    checks.seen(h2, output, 1)
    h2.write("/etc/lab-gpus", "! 9 The driver is not loaded")

    h2.succeeds(["systemctl", "halt"])
    # Seen from outside, since a command that enters a halting host can hang.
    until(lambda: not Path(f"/proc/{h2.pid}").exists(), 120, what="the shutdown")
    cut_power(story, ["h2"])

    assert h2.path(f"{output}/terminated-0").exists()
    if story.kind != "swarm":  # where the lab's stand-in for NVIDIA's hook starts a container with no driver too
        until(lambda: "node 0 (h2) waits for its GPUs to show in nvidia-smi." in project.status("gpu")["warnings"])
    h2.write("/etc/lab-gpus", "\n".join(gpus))
    first, second = checks.seen(h2, output, 2)
    assert second["env"]["CUDA_VISIBLE_DEVICES"] == first["env"]["CUDA_VISIBLE_DEVICES"] != ""
    assert (project.status("gpu")["state"], project.status("gpu")["attempt"]) == ("running", 2)
