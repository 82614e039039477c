"""`rerun`, `history`, `diff`, `metrics`, `tensorboard` and `prune`, and promotion past an edit, on `local`."""

import json
import re
import signal
import urllib.request
from contextlib import suppress

import psutil
import pytest

from tests.support import until
from tests.support.jobs import end, executions, output_of, quick, shell, steered

pytestmark = pytest.mark.slow


def reading(**settings):
    return shell('cat model.py; echo "step 1 loss $RATE"; echo "step 2 loss $RATE"', code="code", **settings)


def test_rerun_starts_that_job_alone_and_the_next_up_nothing(project):
    project.create({"a": quick(), "b": quick(), "long": steered()})
    project.up()
    assert "long is still running" in project.trainup("rerun", "long", code=2)
    project.set(overrides={"b": {"run": 2}})

    project.trainup("rerun", "a")
    project.trainup("rerun", "a", "--resume")

    assert (executions(project, "a"), executions(project, "b"), project.status("a")["execution"]) == ([1, 2], [1], 3)
    assert len((output_of(project, "a", 2) / "starts").read_text().split()) == 2
    project.set(overrides=None)
    project.assert_settled()


def test_prune_leaves_the_folders_that_a_later_execution_has_or_may_have(project):
    project.create({"a": quick(resume=True)})
    project.up()
    for _ in range(2):
        project.trainup("rerun", "a")

    project.trainup("prune", "a:1", "--yes")
    for record in project.store.glob("demo/dev/runs/a/3/record.*"):
        record.write_text("{")

    assert "the record of a:3 is damaged" in project.trainup("prune", "a:2", "--yes", code=2)
    assert len((output_of(project, "a") / "starts").read_text().split()) == 3


def test_a_run_that_comes_to_an_edited_file_later_is_out_of_date(project):
    job = steered(code="code")
    job["command"][2] = job["command"][2].replace('echo "ending"', "cat late.md")
    project.write("code/late.md", "1")
    project.create({"long": {**job, "interrupt": True}})
    project.up()
    project.write("code/late.md", "2")
    assert "has not used so far: late.md" in project.assert_settled()

    project.set_jobs({"long": job, "next": quick(after="long")})
    up = project.start("pulumi", "--non-interactive", "up", "--yes", "--skip-preview")
    next(line for line in up.stdout if "waiting for long" in line)
    end(project, "long")

    assert "its result is out of date: late.md" in up.communicate()[0] and executions(project, "next") == []
    assert "long runs again, because of late.md" in project.preview()


def test_promotion_passes_an_edit_only_to_what_the_run_did_not_use(project):
    project.write("code/model.py", "1")
    project.write("code/README.md", "1")
    project.create({"job": reading(env={"RATE": "0.5"}, wait="finished")})
    project.up()
    project.pulumi("stack", "init", "prod")
    project.set("prod", promoteFrom={"stack": "dev", "gates": {"job": {"loss": "low"}}})
    assert 'gates.job.loss: "low" must be a number' in project.trainup("promote", "dev", "prod", code=2)
    project.set("prod", promoteFrom={"stack": "dev", "gates": {"job": {"loss": {"max": 0.6}}}})
    project.write("code/README.md", "2")
    project.write("code/NOTES.md", "2")

    project.write("code/model.py", "2")
    assert "this is not what ran in dev: changed model.py." in project.refused()
    project.write("code/model.py", "1")
    project.trainup("promote", "dev", "prod", "--yes")

    assert project.status("job")["state"] == "succeeded"


def test_history_keeps_no_secret_and_prune_no_job_that_is_gone(project):
    project.env["PULUMI_CONFIG_PASSPHRASE"] = "only for this test"
    project.write("code/model.py", "")
    project.create({"job": reading(wait="finished")})
    for rate in ("0.5", "nan", "0.25"):
        project.write("code/.env", f"KEY=planted-{rate}")
        project.set(overrides={"job": {"env": {"RATE": rate, "TOKEN": project.secret("planted-token")}}})
        project.up()

    table, diff = project.trainup("history", "--sort", "loss"), project.trainup("diff", "job:1", "job")
    assert re.findall(r"(job:\d) .* (env\S+) +(loss=\S+)", table) == [
        ("job:3", "env.RATE=0.25", "loss=0.25"),
        ("job:1", "env.RATE=0.5", "loss=0.5"),
        ("job:2", "env.RATE=nan", "loss=nan"),
    ]
    assert re.search(r"env.RATE +0.5 +0.25\n(?s:.*)\.env has changed", diff), diff
    assert "planted" not in diff + project.trainup("history", "--json")
    assert "Did you mean loss" in project.trainup("history", "--sort", "los", code=2)
    assert "* job:1   o job:3" in project.trainup("metrics", "job:1", "job:2", "job")

    assert "Nothing was deleted" in project.trainup("prune")
    assert "is the latest execution" in project.trainup("prune", "job:2-3", "--yes", code=2)
    project.set_jobs({})
    project.set(overrides=None)
    project.up()
    assert "goes only with all before it" in project.trainup("prune", "job:3", "--yes", code=2)
    assert executions(project, "job") == [1, 2, 3]
    project.trainup("prune", "job", "--yes")
    assert (executions(project, "job"), project.trainup("history", "--json", data=True)) == ([], [])


def test_tensorboard_follows_a_run_on_loopback_and_leaves_nothing(project):
    script = """
import os, time
from tensorboard.summary import Writer
writer = Writer("runs")
for step in range(600):
    writer.add_scalar("accuracy", step / 2, step)
    writer.flush()
    print(f"step {step} loss 0.5")
    time.sleep(0.5)
"""
    project.write("code/main.py", script)
    project.create({"job": {"command": "python main.py", "code": "code"}})
    project.up()
    server = project.start("trainup", "tensorboard", "--port", "0")
    url = re.search(r"http://127.0.0.1:\d+", server.stdout.readline())[0]

    def points(run, tag):
        with suppress(OSError):
            return len(json.load(urllib.request.urlopen(f"{url}/data/plugin/scalars/scalars?run={run}&tag={tag}")))
        return 0

    for run, tag in (("job:1/cwd/runs", "accuracy"), ("job:1", "loss")):
        first = until(lambda: points(run, tag), 120, interval=1)  # noqa: B023
        until(lambda: points(run, tag) > first, 120, interval=1)  # noqa: B023
    [child] = psutil.Process(server.pid).children()
    assert {each.laddr.ip for each in child.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}

    server.send_signal(signal.SIGINT)
    assert server.wait(30) == 0 and not child.is_running()
