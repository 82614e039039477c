"""Sweeps and pipelines under the real engine. tests/lab/promises has the whole story on every target."""

import pytest

from tests.support import until
from tests.support.jobs import end, executions, made_up_gpus, output_of, processes_of, quick, shell, starts, steered

pytestmark = pytest.mark.slow


def test_a_queued_run_is_replaced_by_an_edit_in_its_place_and_one_too_large_is_refused(project):
    project.env |= made_up_gpus(project.folder.with_name("gpus"), 1, project.env)
    project.write("code/README.md", "")
    project.create({"first": steered()})
    project.up()
    queued = {
        "second": steered(wait="queued", code="code"),
        "third": steered(wait="queued"),
        "gone": quick(wait="queued"),
    }
    project.set_jobs({"first": steered(), "second": queued["second"]})
    project.up()
    project.set_jobs({"first": steered(), **queued})
    project.up()

    project.write("code/README.md", "edited")
    project.assert_settled()
    project.write("code/model.py", "")
    project.set_jobs({"first": steered(), **queued, "gone": quick(resources={"gpu": 2})})
    assert "jobs.gone.resources.gpu: The run needs 2 GPUs on this machine, which has 1" in project.refused()
    project.set_jobs({"first": steered(), **queued, "gone": quick(enabled=False)})
    assert "second is queued anew, because of model.py" in project.up()

    end(project, "first")
    starts(project, "second", 2)
    assert (project.status("third")["state"], project.status("gone")["state"]) == ("queued", "stopped")
    project.destroy()
    until(lambda: not processes_of(project), 10)
    assert [executions(project, job) for job in ("second", "gone")] == [[2], []]


def test_the_evaluation_can_be_edited_while_the_sweep_goes_on(project):
    project.write("code/evaluate.sh", "exit 1")
    sweep = steered(args="${matrix.n}", matrix={"n": [1, 2]}, parallel=1, code="code", wait="queued")
    project.create({"t": sweep, "e": {"command": "sh evaluate.sh", "code": "code", "after": "t", "wait": "queued"}})
    project.up()
    until(lambda: project.status("t-n-1")["state"] == "running")

    project.write("code/evaluate.sh", "exit 0")
    project.up()
    end(project, "t-n-1")
    end(project, "t-n-2", execution=2)

    project.trainup("wait", "--timeout", "1m")
    assert "runs again" not in project.up()
    assert [executions(project, job) for job in ("t-n-1", "t-n-2", "e")] == [[1], [2], [2]]


def test_rerun_takes_along_the_jobs_that_name_its_folders_and_no_other(project):
    reader = shell('cp "${jobs.make.output}/starts" "$TRAINUP_OUTPUT"', wait="finished")
    project.create({"make": quick(), "read": reader, "later": quick(after="make")})
    project.up()

    project.trainup("rerun", "make")

    assert [executions(project, job) for job in ("make", "read", "later")] == [[1, 2], [1, 2], [1]]
    assert starts(project, "read", 2) == starts(project, "make", 2) != starts(project, "read", 1)
    project.assert_settled()


def test_up_outlasts_a_failed_trial_and_takes_numbers_as_they_are_typed(project):
    trial = 'echo "loss: ${matrix.lr}"; echo ${matrix.lr} > "$TRAINUP_OUTPUT/lr"; [ ${matrix.lr} != 1e-5 ]'
    project.create(
        {
            "t": shell(trial, matrix={"lr": "RATES"}, parallel=1, best={"min": "loss"}, wait="finished"),
            "e": shell('cp "${jobs.t.output}/lr" "$TRAINUP_OUTPUT"', wait="finished"),
        }
    )
    file = project.folder / "Pulumi.yaml"
    file.write_text(file.read_text().replace("RATES", "[1e-5, 0.10, 3e-4]"))

    assert "jobs.t-lr-1e-5: the run failed" in project.refused()

    assert (output_of(project, "e") / "lr").read_text() == "3e-4\n"
    assert sorted(project.runs()) == ["e", "t-lr-0.10", "t-lr-1e-5", "t-lr-3e-4"]
    assert "loss: 3e-4" in project.trainup("logs", "t")
    file.write_text(file.read_text().replace("min:", "max:"))
    project.up()
    assert (output_of(project, "e", 2) / "lr").read_text() == "0.10\n"


def test_stopping_all_starts_nothing_and_a_running_trial_is_not_removed_by_accident(project):
    sweep = steered(args="${matrix.n}", matrix={"n": [1, 2, 3]}, parallel=1, best={"min": "loss"}, wait="queued")
    project.create({"t": sweep, "e": quick(after="t", wait="queued")})
    project.up()
    starts(project, "t-n-1")

    project.set(overrides={"t": {"matrix": {"n": [2, 3]}}})
    assert "jobs.t-n-1: it was removed, but is still running" in project.refused()
    project.set(overrides={"t": {"parallel": 2}})
    project.up()
    starts(project, "t-n-2", 2)

    ended = project.trainup("stop", "--all", "--json", data=True)
    assert {name: bool(each["startedAt"]) for name, each in ended.items()} == {
        "t-n-1": True,
        "t-n-2": True,
        "t-n-3": False,
        "e": False,
    }
    until(lambda: not processes_of(project), 10)


def test_an_up_that_is_killed_between_two_executions_loses_no_trial(project):
    sweep = steered(args="${matrix.n}", matrix={"n": [1, 2, 3, 4]}, parallel=1, code="code", wait="queued")
    project.write("code/README.md", "")
    project.create({"t": sweep, "e": quick(after="t-n-3", wait="queued")})
    project.up()
    project.trainup("stop", "t-n-4")
    entries = project.store / project.name / project.stack / "queue/entries"

    project.write("code/README.md", "edited")
    project.set(overrides={"t": {"parallel": 2}})
    project.kill_up_when(lambda: not (entries / "t-n-3@1.json").exists())
    project.set(overrides={"t": {"parallel": 1}})
    project.up()

    states = {name: each["state"] for name, each in project.runs().items()}
    assert states == {"t-n-1": "running", "t-n-2": "queued", "t-n-3": "queued", "t-n-4": "stopped", "e": "queued"}


def test_a_stopped_job_stays_so_and_a_failed_trial_holds_up_only_its_own_successor(project):
    trials = {"matrix": {"n": [1, 2]}, "wait": "queued"}
    reader = shell('ls "${jobs.t-n-${matrix.n}.output}"', **trials)
    jobs = {"a": steered(interrupt=True), "b": quick(after="a", wait="queued")}
    project.create({**jobs, "t": shell("[ ${matrix.n} = 1 ]", **trials), "e": reader})
    project.up()
    project.trainup("stop", "b")
    project.trainup("wait", "t", "e", "--keep-going", code=1)

    project.set(overrides={job: {"env": {"EDITED": "yes"}} for job in ("a", "e")})
    assert "e-n-2: not started, since t-n-2 must succeed first" in project.up()

    project.trainup("wait", "e-n-1")
    assert [project.status(job)["execution"] for job in ("a", "b", "e-n-1", "e-n-2")] == [2, 1, 2, 1]


def test_a_queued_run_gets_a_new_secret_and_still_resumes(project):
    project.env |= made_up_gpus(project.folder.with_name("gpus"), 1, project.env)
    project.env["PULUMI_CONFIG_PASSPHRASE"] = "only for this test"
    noting = shell('echo "$TOKEN" >> "$TRAINUP_OUTPUT/tokens"', wait="queued")
    project.create({"a": noting})
    project.set(overrides={"a": {"env": {"TOKEN": project.secret("first-token")}}})
    project.up()
    project.trainup("wait")
    project.set_jobs({"a": noting, "long": steered()})
    project.up()
    project.trainup("rerun", "a", "--resume")
    project.assert_settled()

    project.set(overrides={"a": {"env": {"TOKEN": project.secret("second-token")}}})
    assert "a secret has changed" in project.up()
    end(project, "long")
    project.trainup("wait")

    assert (output_of(project, "a") / "tokens").read_text().split() == ["first-token", "second-token"]
    project.assert_settled()
