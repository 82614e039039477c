"""On every target: nothing that a job wrote is lost, and no result looks better than it is."""

import copy
import json
import re
import shutil
import subprocess
import time
from pathlib import Path
from signal import SIGKILL, SIGSTOP

import psutil
import pytest
import yaml

from tests.support import kill_all, until

from ..hosts.host import USER
from . import places
from .places import FOR_EVER

COUNTER = Path(__file__).with_name("counter.py").read_text()

place = places.fixture()


@pytest.fixture
def project(place):
    yield place.project
    place.project.attempt("trainup", "stop", "--all")


def shell(place, script, **settings):
    return {"command": ["sh", "-c", script], "wait": "finished", **place.job_settings, **settings}


def counter(place, **settings):
    place.project.write("counter/counter.py", COUNTER)
    command = {"command": "python counter.py ${TRAINUP_OUTPUT}/notes", "code": "counter"}
    return {**command, "nodes": 2, "resume": True, "wait": "finished", **place.job_settings, **settings}


def test_the_working_folder_outlasts_a_restart_an_edit_and_destroy(place, project):
    def check(count, version):
        status = project.status("count")
        cwd, output = place.path(status["cwd"]), place.path(status["output"])
        assert (cwd / "checkpoints/count").read_text() == count and (cwd / "beside.pt").exists()
        seen = [json.loads((output / f"notes/seen.{node}.json").read_text()) for node in (0, 1)]
        assert seen == [{"version": version, "linked": "a file for the volume"}] * 2
        assert not cwd.is_relative_to(output)
        return cwd

    job = counter(place, restarts=1, links={"data/set": "${volumes.data}/set"})
    project.set_jobs({"count": job | {"env": {"FAIL": "1", "AWAIT": "2"}}})
    project.up()
    first = check("2", 1)

    project.write("counter/counter.py", COUNTER.replace("VERSION = 1", "VERSION = 2"))
    project.set_jobs({"count": job | {"env": {"AWAIT": "3"}}})
    project.up()
    project.destroy()
    assert check("3", 2) == first

    project.set_jobs({"count": job | {"env": {"AWAIT": "4"}}})
    project.up()
    assert check("4", 2) == first


@pytest.mark.extended_on_trainer
def test_a_result_is_stale_once_what_it_came_from_has_changed(place, project):
    jobs = {
        "train": shell(place, "true"),
        "evaluate": shell(place, """echo '{"score": NaN}' > "$TRAINUP_OUTPUT/metrics.json" """, after="train"),
        "read": shell(place, 'cat "$0/set/one"', args="${volumes.data}"),
    }
    project.set_jobs(jobs)
    project.up()
    assert [run["stale"] for run in project.runs().values()] == [None] * 3
    assert "score=nan" in project.trainup("status")

    project.write("set/two", "a further file")
    project.up()
    assert "volume data have changed" in project.runs()["read"]["stale"] == project.status("read")["stale"]

    project.set_jobs(jobs | {"train": jobs["train"] | {"run": 2}, "read": jobs["read"] | {"run": 2}})
    assert "jobs.evaluate: its result is stale" in project.up()
    assert "evaluate: stale: it came after train, which has run again" in project.trainup("status")
    assert project.status("read")["stale"] is None


@pytest.mark.extended_on_trainer
def test_a_file_that_was_left_out_is_named_before_and_after(place, project):
    project.write("ignoring/.gitignore", "*.pkl")
    project.write("ignoring/data/meta.pkl", "")
    job = shell(place, """python -c "open('data/meta.pkl')" """, code="ignoring")
    project.set_jobs({"misses": job})
    assert "data/meta.pkl (.gitignore lists it)" in project.preview()
    said = project.refused()
    assert "data/meta.pkl was left out of the job's code" in said and "not really shared" not in said

    project.write("ignoring/.trainupignore", "!data/meta.pkl")
    project.up()
    assert project.runs()["misses"]["state"] == "succeeded"


@pytest.mark.extended_on_trainer
def test_an_update_that_leaves_a_job_out_does_not_interrupt_it(place, project):
    jobs = {"left": place.witness("left", FOR_EVER, interrupt=True), "named": shell(place, "true")}
    project.set_jobs(jobs)
    project.up()
    place.wait_for_start("left")
    processes = place.processes()

    only_named = ("--target", "**TrainingJob::named", "--target-dependents")
    for change in ({"run": 2}, {"enabled": False}):
        project.set_jobs(jobs | {"left": jobs["left"] | change, "new": place.witness("new", FOR_EVER)})
        project.up(*only_named)
        assert project.status("new") is None
        assert place.processes() == processes and project.status("left")["state"] == "running"

    project.set_jobs(jobs | {"left": jobs["left"] | {"run": 2, "interrupt": False}})
    project.up()
    assert "running, edit held back" in project.trainup("status") and project.status("left")["heldBack"]

    project.set_jobs(jobs | {"left": place.witness("anew", 0, interrupt=True, wait="finished")})
    project.up("--target", "**TrainingJob::left", "--target-dependents")
    assert not place.processes() and len(list(place.output_of("left").glob("saved.*"))) == 2
    assert (project.status("left")["state"], project.status("left")["heldBack"]) == ("succeeded", False)


def test_an_update_that_leaves_a_volume_out_copies_nothing(place, project):
    project.write("set/chosen", "first")
    project.set_jobs({"tells": shell(place, 'echo "$0" > "$TRAINUP_OUTPUT/volume"', args="${volumes.data}")})
    project.up()
    copy = place.path((place.path(project.runs()["tells"]["output"]) / "volume").read_text().strip()) / "set/chosen"
    project.write("set/chosen", "second")
    project.up("--target", "**TrainingJob::tells", "--target-dependents")
    assert copy.read_text() == "first"
    project.up("--target", "**::data", "--target-dependents")
    assert copy.read_text() == "second"


def test_a_file_that_was_changed_on_the_volume_is_never_overwritten(place, project):
    project.write("set/notes", "first")
    job = shell(place, 'echo by the job > "$0/set/notes"; echo "$0" > "$TRAINUP_OUTPUT/volume"', args="${volumes.data}")
    project.set_jobs({"writes": job})
    project.up()
    copies = place.path((place.path(project.runs()["writes"]["output"]) / "volume").read_text().strip()) / "set"
    project.write("set/three", "a reason to upload again")
    diff = project.preview("--diff")
    assert re.search(r"\+ +set/three *: ", diff) and str(project.folder) not in diff.partition("Diagnostics:")[0]
    assert re.search(r"left as changed on the volume: \S*set/notes", project.up())
    assert {file.name: file.read_text() for file in copies.glob("notes*")} == {"notes": "by the job\n"}
    assert (copies / "three").exists()
    project.assert_settled()

    project.write("set/notes", "second")
    project.write("set/four", "")
    assert re.search(r"changed both on the volume and here: \S*set/notes", project.refused())
    assert (copies / "notes").read_text() == "by the job\n" and not (copies / "four").exists()

    (copies / "notes").unlink()
    project.up()
    assert (copies / "notes").read_text() == "second"


def test_a_diff_shows_an_edit_of_a_volume_as_it_was_written(place, project):
    project.set_jobs({})
    project.up()
    if place.kind == "local":  # A folder has no settings but its files.
        project.write("set/extra", "new")
        assert re.search(r"\+ .*extra", project.preview("--diff"))
        return
    volumes = yaml.safe_load(project.stack_file().read_text())["config"]["trainup:volumes"]
    project.set(volumes={"data": volumes["data"] | {"mount": "/srv/moved"}})
    try:
        assert re.search(r'mount *: "/data" => "/srv/moved"', project.preview("--diff"))
    finally:
        project.set(volumes=volumes)


@pytest.mark.extended_on_trainer
def test_real_ranks_are_judged_rightly_and_meet_at_one_address(place, project):
    project.write("ranks/ranks.py", Path(__file__).with_name("ranks.py").read_text())
    job = {"script": "ranks/ranks.py", "nodes": 2, "wait": "finished", **place.job_settings}
    project.set_jobs({"healthy": job, "leaves": job | {"env": {"LEAVER": "1"}, "after": "healthy"}})
    assert re.search(r"Rank 1 on .* exited with code 0 while other ranks", project.refused())
    assert project.runs()["healthy"]["metrics"] == {"isBoundToOneAddress": True}
    tail = project.trainup("logs", "healthy", "--tail", "5")
    assert "100000 of 100000" in tail and len(tail) < 2000


def damage(place, job):
    """Every copy of the record."""
    if place.kind in ("operator", "trainer"):
        node, selector = place.lab.node, f"--selector=trainup/job={job},trainup/part=record"
        [record] = node.get("configmaps", "--all-namespaces", selector)["items"]
        patch = json.dumps({"data": dict.fromkeys(record["data"], "{")})
        node.kubectl(
            "patch", "configmap", record["metadata"]["name"], "-n", record["metadata"]["namespace"], "-p", patch
        )
        return
    tops = (
        [host.path(f"/home/{USER}/.trainup") for host in place.lab.hosts.values()]
        if place.lab
        else [place.project.store]
    )
    files = [file for top in tops for file in top.rglob(f"runs/{job}/1/record.*")]
    assert files
    for file in files:
        file.write_text("{")


@pytest.mark.extended_on_trainer
def test_a_damaged_record_blocks_no_other_job_and_doubles_no_run(place, project):
    jobs = {name: place.witness(name, FOR_EVER) for name in ("hurt", "also")}
    project.set_jobs(jobs)
    project.up()
    for name in jobs:
        place.wait_for_start(name)
        damage(place, name)
    processes = place.processes()

    project.set_jobs(jobs | {"sound": shell(place, "true")})
    assert "trainup stop hurt" in project.up()
    assert [project.status(name)["state"] for name in ("hurt", "sound")] == ["unknown", "succeeded"]

    time.sleep(12 * (place.kind in ("containers", "swarm")))  # for which a container outlives its run
    assert place.processes() == processes
    project.trainup("stop", "hurt")
    assert set(place.processes().values()) == {"also"} and len(list(place.output_of("hurt").glob("saved.*"))) == 2
    project.set_jobs(jobs | {"hurt": shell(place, "true")})
    project.up()
    assert project.status("hurt")["state"] == "succeeded"
    assert "Traceback" not in project.destroy()
    until(lambda: not place.processes(), 30, what="the end of the other job")


@pytest.mark.extended_on_trainer
def test_stop_ends_ranks_whose_launchers_were_killed(place, project):
    project.set_jobs({"orphan": place.witness("orphan", FOR_EVER)})
    project.up()
    place.wait_for_start("orphan")
    launchers = [each for pid in place.processes() for each in psutil.Process(pid).parents()[:2]]
    for signal in (SIGSTOP, SIGKILL):
        kill_all([each.pid for each in launchers], signal)
    project.trainup("stop", "orphan")
    # In a pod the launcher is the first process, and takes the ranks with it.
    until(lambda: not place.processes(), 30 if place.job_settings else 0, what="the ranks' end")
    assert project.status("orphan")["state"] in ("stopped", "failed")


@pytest.mark.extended_on_trainer
def test_a_renamed_stack_or_project_keeps_its_runs_and_a_copy_gets_none_of_them(place, project):
    project.set_jobs({"going": place.witness("going", FOR_EVER), "renamed": counter(place)})
    project.up()
    place.wait_for_start("going")
    before = project.runs(), place.processes()

    def assert_undisturbed():
        assert project.status("going")["state"] == "running"
        project.up()
        assert (project.runs(), place.processes()) == before

    twin = copy.copy(project)
    twin.folder = project.folder.with_name("copy")
    subprocess.run(["cp", "-a", project.folder, twin.folder], check=True)
    twin.pulumi("stack", "select", "dev")
    twin.attempt("trainup", "stop", "going")
    if place.kind != "local":
        assert "from another copy of this project" in twin.refused()
    twin.destroy()
    shutil.rmtree(twin.folder)
    assert_undisturbed()

    project.pulumi("stack", "rename", "other")
    assert_undisturbed()

    project.name += "-2"
    project.set_jobs(yaml.safe_load((project.folder / "Pulumi.yaml").read_text())["config"]["trainup:jobs"]["value"])
    project.pulumi("stack", "select", "--create", "other")
    assert_undisturbed()

    project.destroy()
    project.set_jobs({"renamed": counter(place)})
    project.up()
    assert (place.path(project.status("renamed")["cwd"]) / "checkpoints/count").read_text() == "2"
    project.pulumi("stack", "rename", "dev")


@pytest.mark.extended_on_trainer
def test_with_no_volume_nothing_is_lost_unasked(place, project):
    project.destroy()
    project.set(volumes=None)
    if place.kind == "local":
        project.set_jobs({"bare": counter(place)})
        project.up()
        project.set(target={"workDir": "elsewhere"})
        assert "target.workDir has changed" in project.refused()
        return
    if place.kind in ("operator", "trainer"):
        project.set_jobs({"bare": shell(place, "true")})
        assert "set keepOutput: false" in project.refused()
        project.set_jobs({"bare": shell(place, "true", keepOutput=False)})
        project.up()
        return
    job = counter(place, nodes=1)
    project.set_jobs({"bare": job | {"hosts": ["h2"]}})
    project.up()
    project.set_jobs({"bare": job | {"hosts": ["h1"], "run": 2}})
    assert "its files are on h2, and it would run on h1" in project.refused()
    project.set_jobs({"bare": job | {"run": 2}})
    project.up()
    assert place.lab.hosts["h2"].read(project.status("bare")["cwd"] + "/checkpoints/count") == "2"

    project.set(volumes={"data": {"mount": "/data"}})
    project.set_jobs({"bare": job | {"run": 3}})
    project.up()
    assert (place.path(project.status("bare")["cwd"]) / "checkpoints/count").read_text() == "3"
