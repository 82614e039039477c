"""`trainup status`, `logs`, `wait` and `stop`, and the virtualenv's `pulumi`."""

from tests.support import UP, until
from tests.support.jobs import end, is_alive, output_of, quick, starts, steered


def test_the_commands_work_while_an_up_holds_the_lock(project):
    project.create({"long": steered(nodes=2, wait="finished"), "other": steered(), "later": quick(after="other")})
    assert "not started" in project.trainup("status")
    assert "has not run" in project.trainup("logs", "long", code=2)
    assert "Did you mean long?" in project.trainup("wait", "lnog", code=2)
    assert "Did you mean dev?" in project.trainup("status", "--stack", "deb", code=2)

    up = project.start("pulumi", *UP)
    [pid] = starts(project, "other")
    until(lambda: len(starts(project, "long")) == 2)
    following = project.start("trainup", "logs", "-f", "long")
    assert project.trainup("wait", "long", "--timeout", "0.2s", "--json", code=124, data=True)["long"]["execution"] == 1
    assert "Name one of: long, other" in project.trainup("logs", code=2)

    end(project, "long")
    assert project.trainup("wait", "long", "--json", data=True)["long"]["state"] == "succeeded"
    lines = following.communicate(timeout=60)[0].splitlines()
    assert following.returncode == 0
    assert {"node 1 | begun on node 1", "node 0 | ending", "node 1 | ending"} <= set(lines)
    assert "begun on node 1\n" in project.trainup("logs", "long", "--node", "1")

    # People look at a run while the next edit is half done.
    project.set(overrides={"other": {"nodez": 1}})
    assert project.trainup("stop", "other", "--json", data=True)["other"]["state"] == "stopped"
    assert not is_alive(pid) and (output_of(project, "other") / "checkpoint").exists()
    assert "it waits for other, which was stopped" in up.communicate(timeout=120)[0]
    assert up.returncode
    assert project.trainup("wait", "later", "--json", code=1, data=True)["later"]["state"] == "queued"


def test_each_stack_has_runs_of_its_own(project):
    project.create({"job": quick()})
    project.pulumi("stack", "init", "second")
    project.up()
    assert project.status("job")["output"].endswith("/second/outputs/job/1")
    assert project.trainup("status", "--stack", "dev", "--json", data=True) == {"job": None}


def test_the_users_own_back_end_is_used(project, tmp_path):
    (own := tmp_path / "own state").mkdir()
    project.folder.mkdir()
    project.pulumi("login", f"file://{own}")
    project.create({"job": quick()})
    project.up()
    assert (own / ".pulumi/stacks/demo/dev.json").exists()
    assert not (project.folder / ".trainup/.pulumi").exists()
