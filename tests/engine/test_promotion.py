"""`trainup:promoteFrom` and `trainup promote`, between two local stacks."""

import pytest

from tests.support import until
from tests.support.jobs import end, shell, steered

pytestmark = pytest.mark.slow

GATED = {"stack": "dev", "gates": {"job": {"score": 0.9}}}


def test_only_what_passed_in_the_earlier_stack_starts(project):
    project.write("code/model.py", "LAYERS = 1")
    job = steered(code="code", env={"SCORE": "0.95"})
    job["command"][2] = 'echo "{\\"score\\": $SCORE}" > "$TRAINUP_OUTPUT/metrics.json"' + job["command"][2]
    project.create({"job": job})
    project.up()
    project.pulumi("stack", "init", "prod")
    project.set("prod", promoteFrom=GATED, overrides={"job": {"nodes": 2, "interrupt": True}})
    assert "this release is still going in dev" in project.preview(code=None)

    # Nobody has run `up` in dev since its run ended, and an edit to its settings is waiting there.
    end(project, "job")
    until(lambda: project.trainup("status", "--all", "--json", data=True)["dev"]["job"]["state"] == "succeeded")
    project.set(overrides={"job": {"run": 2}})
    output = project.trainup("promote", "dev", "prod", "--yes")
    assert "only its code is promoted" in output
    by_stack = project.trainup("status", "--all", "--json", data=True)
    assert by_stack["dev"]["job"]["execution"] == 1
    assert (by_stack["prod"]["job"]["state"], by_stack["prod"]["job"]["worldSize"]) == ("running", 2)
    assert by_stack["prod"]["job"]["release"] == by_stack["dev"]["job"]["release"]

    project.write("code/model.py", "LAYERS = 2")
    assert "this is not what ran in dev: changed model.py" in project.refused()
    assert project.status("job")["state"] == "running"

    # The earlier release still counts after dev has moved on: this is a rollback.
    project.up("--stack", "dev")
    project.write("code/model.py", "LAYERS = 1")
    project.set("prod", overrides={"job": {"interrupt": True}})
    project.up()
    assert project.status("job")["execution"] == 2

    project.pulumi("destroy", "--yes", "--skip-preview", "--remove", "--stack", "dev")
    project.assert_settled()


def test_a_success_counts_even_if_no_up_saw_it_end(project):
    project.write("code/model.py", "LAYERS = 1")
    project.create({"job": steered(code="code")})
    project.up()
    end(project, "job")
    project.set_jobs({"job": steered(code="code"), "new": steered()})
    assert "Not started: new" in project.trainup("wait", code=1)

    project.set_jobs({"job": steered(code="code")})
    project.write("code/model.py", "LAYERS = 2")
    project.up()
    project.write("code/model.py", "LAYERS = 1")
    project.pulumi("stack", "init", "prod")
    project.set("prod", promoteFrom="dev")
    assert "succeeded in dev" in project.preview()


def test_a_stack_with_another_passphrase_is_named_as_the_cause(project):
    project.create({"job": steered()})
    # A newer Pulumi reads such a stack unless one of its outputs is a secret.
    project.write("__main__.py", "import pulumi, trainup\ntrainup.main()\npulumi.export('a', pulumi.Output.secret(1))")
    project.up()
    project.env["PULUMI_CONFIG_PASSPHRASE"] = "another"
    project.pulumi("stack", "init", "prod")
    project.set("prod", promoteFrom="dev")
    assert "dev has another passphrase" in project.refused()


def test_a_stale_score_does_not_promote_a_model_that_has_diverged(project):
    score = shell("""echo '{"score": 1}' > "$TRAINUP_OUTPUT/metrics.json" """, after="train", wait="finished")
    project.write("code/model.py", "RATE = 0.1")
    project.create({"train": shell("cat model.py", code="code"), "job": score})
    project.up()
    project.pulumi("stack", "init", "prod")
    project.set("prod", promoteFrom=GATED)
    project.trainup("promote", "dev", "prod", "--yes")

    project.write("code/model.py", "RATE = 1e9")
    project.up("--stack", "dev")
    project.trainup("wait", "--stack", "dev")
    assert "jobs.job: its result in dev is stale" in project.trainup("promote", "dev", "prod", "--yes", code=2)
    assert project.status("train")["execution"] == 1

    project.set(overrides={"job": {"run": 2}})
    project.up("--stack", "dev")
    project.trainup("promote", "dev", "prod", "--yes")
    assert project.status("train")["execution"] == 2


@pytest.mark.parametrize("how", ["killed", "targeted"])
def test_an_up_that_was_cut_short_hides_no_stale_result(project, how):
    score = shell("""echo '{"score": 1}' > "$TRAINUP_OUTPUT/metrics.json" """, after="train", wait="finished")
    project.create({"train": shell("sleep $0", args="0", wait="finished"), "job": score})
    project.up()
    project.set(overrides={"train": {"args": "600" if how == "killed" else "0.1", "stopGrace": 0}})
    if how == "killed":
        project.kill_up_when(lambda: project.status("train")["execution"] == 2)
    else:
        project.up("--target", "**TrainingJob::train", "--target-dependents")
    project.pulumi("stack", "init", "prod")
    project.set("prod", promoteFrom=GATED)
    assert "the last `up` of dev has not finished" in project.refused()
    assert "jobs.job: its result in dev is stale" in project.trainup("promote", "dev", "prod", "--yes", code=2)
