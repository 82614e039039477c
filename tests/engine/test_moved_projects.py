"""A project on `local` that is copied, moved, cleaned or cloned."""

import copy
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import until
from tests.support.jobs import end, executions, is_alive, shell, starts, steered

pytestmark = pytest.mark.slow


def counter(**settings):
    return shell('echo step >> steps; echo step >> "$TRAINUP_OUTPUT/steps"', resume=True, wait="finished", **settings)


def steps(project):
    status = project.status("count")
    return [len(Path(status[key], "steps").read_text().split()) for key in ("cwd", "output")]


@pytest.fixture(params=[None, "my/runs"], ids=["default", "own-workDir"])
def going(project, request):
    """The process of a job that runs beside one that has ended."""
    project.create({"long": steered(), "count": counter()}, target={"workDir": request.param})
    project.up()
    output = Path(project.status("long")["output"])
    return int(until(lambda: (output / "starts").exists() and (output / "starts").read_text()))


def test_a_copy_goes_on_from_its_own_checkpoint_and_leaves_the_original_alone(project, going):
    twin = copy.copy(project)
    twin.folder = project.folder.with_name("copy")
    subprocess.run(["cp", "-a", project.folder, twin.folder], check=True)
    twin.pulumi("stack", "select", "dev")
    twin.set_jobs({"count": counter(run=2)})
    twin.up()
    twin.destroy()
    assert (steps(twin), steps(project)) == ([2, 2], [1, 1])
    assert is_alive(going) and project.status("long")["state"] == "running"


def test_a_moved_project_resumes_and_its_run_goes_on(project, going):
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    project.pulumi("stack", "select", "dev")
    project.set_jobs({"long": steered(), "count": counter(run=2)})
    project.up()
    assert steps(project) == [2, 2] and is_alive(going)
    stopped = project.trainup("stop", "long", "--json", data=True)["long"]
    assert stopped["state"] == "stopped" and Path(stopped["output"], "checkpoint").exists()


def test_git_clean_costs_nothing(project, going):
    project.run("sh", "-c", "git init -q && git add Pulumi*.yaml __main__.py && git clean -xffd")
    assert not (project.folder / ".trainup").exists()
    (project.folder / ".venv").symlink_to(sys.prefix)
    assert project.status("long")["state"] == "running"
    project.assert_settled()
    assert steps(project) == [1, 1] and is_alive(going)
    assert project.run("git", "ls-files", "--others", "--exclude-standard").split() == [".venv"]


def test_a_second_clone_with_the_same_work_folder_takes_nothing_over_unasked(project, tmp_path):
    settings = {"target": {"workDir": str(tmp_path / "work")}}
    project.create({"long": steered()}, **settings).up()
    clone = copy.copy(project)
    clone.folder = project.folder.with_name("clone")
    clone.create({"long": steered(run=2, interrupt=True)}, **settings)
    assert f"from another copy of this project, {project.folder}" in clone.refused()
    assert "from another copy" in clone.trainup("stop", "long", code=2)
    clone.destroy()
    assert project.status("long")["state"] == "running"

    clone.set_jobs({"long": steered()})
    clone.run("env", "TRAINUP_TAKE_OVER=true", "pulumi", "up", "--yes", "--skip-preview")
    assert clone.trainup("stop", "long", "--json", data=True)["long"]["execution"] == 1


def test_a_new_stack_may_take_the_name_that_another_has_given_up(project):
    project.create({"long": steered()}).up()
    [pid] = starts(project, "long")
    project.pulumi("stack", "rename", "old")
    project.pulumi("stack", "init", "dev")
    project.up()
    project.destroy()
    assert is_alive(pid) and executions(project, "long") == [1]
    end(project, "long")
    project.trainup("wait", "--stack", "old")
