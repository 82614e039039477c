"""What `up` and `destroy` do about jobs that end."""

import shutil

from tests.support.jobs import executions, output_of, quick, shell, starts


def files_of(project):
    return [*project.folder.glob(f".trainup/{project.name}"), *project.store.glob(project.name)]


def test_only_what_was_edited_runs_again(project):
    project.create({"first": quick(), "second": quick(after=["first"])})
    assert "second" in project.preview()
    assert files_of(project) == []

    project.up()
    before = project.runs()
    assert set(before["first"]) == {"id", "state", "release", "worldSize", "output", "cwd", "logs", "metrics", "stale"}
    assert before["second"]["output"] == str(output_of(project, "second"))
    project.pulumi("refresh", "--yes", "--skip-preview", "--expect-no-changes")
    project.assert_settled()
    assert project.runs() == before

    project.set(overrides={"first": {"args": "--lr 0.1"}, "second": {"wait": "started", "after": []}})
    project.up()
    assert (executions(project, "first"), executions(project, "second")) == ([1, 2], [1])
    assert project.runs()["first"]["id"] != before["first"]["id"]

    project.set(overrides=None)
    project.up()
    assert project.runs()["first"] == before["first"] | {
        "output": str(output_of(project, "first", 3)),
        "cwd": before["first"]["cwd"].removesuffix("1") + "3",
        "logs": before["first"]["logs"].replace("/1/", "/3/"),
    }


def test_up_after_destroy_starts_afresh_unless_it_resumes(project):
    project.create({"fresh": quick(), "resumed": quick(resume=True)})
    project.up()
    project.destroy()
    project.up()
    assert executions(project, "fresh") == [1, 2]
    assert executions(project, "resumed") == [1]
    assert len(starts(project, "resumed")) == 2

    shutil.rmtree(project.folder / ".trainup/demo/dev/runs")
    project.up()
    assert executions(project, "fresh") == [1, 2, 3]


def test_a_failure_fails_up_once_and_then_blocks_only_what_comes_after(project):
    jobs = {"bad": shell("echo the disk is on fire; exit 7"), "next": quick(after="bad")}
    project.create(jobs)
    assert "the disk is on fire" in project.refused()
    assert {job: run["state"] for job, run in project.runs().items()} == {"bad": "failed", "next": "queued"}

    project.set_jobs(jobs | {"other": quick()})
    output = project.up()
    assert "failed earlier" in output
    assert "jobs.next: it waits for bad, which failed" in output
    assert [executions(project, job) for job in ("bad", "next", "other")] == [[1], [], [1]]

    project.set_jobs(jobs | {"bad": quick()})
    project.up()
    assert {job: run["state"] for job, run in project.runs().items()} == {"bad": "succeeded", "next": "succeeded"}


def test_metrics_that_json_cannot_hold_do_not_break_the_state(project):
    write = """echo '{"loss": NaN, "best": {"accuracy": 0.5}}' > "$TRAINUP_OUTPUT/metrics.json" """
    project.create({"diverged": shell(write, wait="finished")})
    project.up()
    assert project.runs()["diverged"]["metrics"] == {"loss": "nan", "best": {"accuracy": 0.5}}


def test_a_project_can_be_moved(project):
    project.create({"job": quick(args="${volumes.data}")}, volumes={"data": {}})
    project.up()
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    project.up("--stack", "dev", "--expect-no-changes")
    assert executions(project, "job") == [1]
