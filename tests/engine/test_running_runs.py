"""What `up` and `destroy` do about jobs that are still running."""

import os
import signal

import pytest

from tests.support import UP, descendants, kill_all, until
from tests.support.jobs import end, executions, is_alive, output_of, processes_of, quick, starts, steered


def test_an_edit_is_held_back_until_the_user_says_otherwise(project):
    project.write("code/model.py", "LAYERS = 1")
    project.create({"long": steered(code="code")})
    project.up()
    [pid], running = starts(project, "long"), project.runs()["long"]
    assert running["state"] == "running"

    project.write("code/model.py", "LAYERS = 2")
    project.set_jobs({"long": steered(code="code"), "other": quick(), "report": quick(after="long")})
    output = project.up()
    assert "held back" in output and "trainup stop long" in output
    assert is_alive(pid) and project.runs()["long"] == running
    assert (executions(project, "other"), executions(project, "report")) == ([1], [])

    project.set_jobs({"long": steered(code="code", interrupt=True)})
    assert "will be stopped" in project.preview()
    assert is_alive(pid)
    project.up()
    assert not is_alive(pid) and (output_of(project, "long") / "checkpoint").exists()
    assert is_alive(*starts(project, "long", 2))


def test_a_running_job_cannot_be_removed_or_left_behind_by_accident(project):
    project.create({"long": steered()})
    project.up()
    [pid] = starts(project, "long")

    project.set_jobs({"other": quick()})
    assert "jobs.long: it was removed, but is still running" in project.refused()
    assert executions(project, "other") == []

    project.set_jobs({"long": steered()})
    project.set(target={"workDir": "elsewhere"})
    assert "target.workDir: it has changed, but long is still running" in project.refused()
    assert is_alive(pid) and project.runs()["long"]["state"] == "running"

    project.set(target=None, overrides={"long": {"enabled": False, "interrupt": True}})
    project.up()
    assert not is_alive(pid) and project.runs() == {}


def test_destroy_gives_time_to_checkpoint_and_leaves_only_data(project):
    project.create({"long": steered(nodes=2)})
    project.up()
    logs = project.runs()["long"]["logs"]
    until(lambda: len(starts(project, "long")) == 2)
    assert processes_of(project)

    project.destroy()
    until(lambda: not processes_of(project), 10)
    assert (output_of(project, "long") / "checkpoint").read_text() == "saved\n"
    assert sorted(os.listdir(logs)) == ["node-0.log", "node-1.log"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill"])
def test_a_run_outlives_its_up_and_the_next_one_carries_on(project, how):
    project.create({"long": steered(), "next": quick(after="long")})
    up = project.start("pulumi", *UP)
    [pid] = starts(project, "long")
    until(lambda: project.status("long")["state"] == "running")
    plugins = descendants(up.pid)
    os.killpg(up.pid, how)
    up.wait(60)
    if how == signal.SIGKILL:
        kill_all(plugins)  # A killed Pulumi leaves them behind.
        project.pulumi("cancel", "--yes")
    assert is_alive(pid)

    again = project.start("pulumi", *UP)
    next(line for line in again.stdout if "waits for long" in line)
    end(project, "long")
    output = again.communicate(timeout=120)[0]
    assert again.returncode == 0, output
    assert (starts(project, "long"), executions(project, "long")) == ([pid], [1])
    assert (len(starts(project, "next")), executions(project, "next")) == (1, [1])
    until(lambda: not processes_of(project), 30)


def test_one_failure_ends_the_wait_for_all_and_harms_no_other_run(project):
    project.create({"long": steered(wait="finished"), "bad": steered(), "late": quick(after="long")})
    up = project.start("pulumi", *UP)
    [pid] = starts(project, "long")
    until(lambda: project.status("bad")["state"] == "running")
    end(project, "bad", 3)
    output = up.communicate(timeout=120)[0]
    assert up.returncode and "jobs.bad: the run failed" in output
    assert is_alive(pid)
    states = {job: run["state"] for job, run in project.runs().items()}
    assert states == {"long": "running", "bad": "failed", "late": "queued"}
