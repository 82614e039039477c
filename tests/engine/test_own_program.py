"""The components in a Pulumi program that is not trainup's."""

import shutil

import pytest

from tests.support import CHECKOUT

pytestmark = pytest.mark.slow

START = """
import asyncio, pathlib, time
import pulumi
from pulumi import ResourceOptions, dynamic
from pulumi.runtime.sync_await import _sync_await
from pydantic import SecretStr
from trainup import TrainingJob, TrainingJobArgs, TrainingTarget
from trainup.spec.job import Job

class Slowly(dynamic.ResourceProvider):
    def create(self, props):
        time.sleep(3)
        pathlib.Path(props["path"]).touch()
        return dynamic.CreateResult("file", props)

class File(dynamic.Resource):
    pass

def file(name, **options):
    return File(Slowly(), name, {"path": str(pathlib.Path(name).absolute())}, ResourceOptions(**options))

def job(name, line, depends_on=None, **settings):
    settings = Job(command=["sh", "-c", line], **{"wait": "finished", **settings})
    return TrainingJob(name, TrainingJobArgs(target, settings), ResourceOptions(depends_on=depends_on))

target = TrainingTarget("target")
pulumi.export("runs", target.runs)
"""


def states(project):
    return {job: run["state"] for job, run in project.runs().items()}


def test_the_example(project):
    project.create()
    example = CHECKOUT / "examples/own-program"
    shutil.copytree(example, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("Pulumi*", ".*"))
    project.up()
    outputs = project.pulumi("stack", "output", "--json", data=True)
    assert outputs["bestRate"] == "0.5"
    assert outputs["runs"]["fit-0.5"]["metrics"]["slope"] == pytest.approx(3)
    project.assert_settled()
    project.destroy()
    assert not project.pulumi("stack", "export", data=True)["deployment"].get("resources")
    assert project.status("points")["open"] is False


@pytest.mark.extended
def test_jobs_and_other_resources_wait_for_each_other(project):
    project.env["PULUMI_CONFIG_PASSPHRASE"] = "only for the test"
    project.create(overrides={"second": {"env": {"WORD": "overridden"}}, "off": {"enabled": False}})
    here = f"'{project.folder}'"
    body = f"""
first = job("first", "sleep 2; test -e {here}/before && touch {here}/done", [file("before")])
# As a provider's function does, this runs the event loop before the other jobs are declared.
_sync_await(asyncio.sleep(0.5))
env = {{"WORD": "plain", "KEY": SecretStr("planted-" + "key")}}
second = job("second", 'test $WORD = overridden -a ${{#KEY}} = 11 && test -e ' + "{here}/done", first, env=env)
file("after", depends_on=second.ready)
pulumi.export("logs", second.logs.apply(str.upper))
pulumi.export("off", job("off", "false").state.apply(str))
"""
    project.write("__main__.py", START + body)
    project.preview()
    assert not (project.folder / "before").exists()
    project.up()
    assert states(project) == {"first": "succeeded", "second": "succeeded"}
    assert (project.folder / "after").stat().st_mtime > project.folder.joinpath("done").stat().st_mtime + 3
    assert project.pulumi("stack", "output", "off").strip() == "None"
    assert "planted-key" not in project.pulumi("stack", "export", "--show-secrets")
    project.assert_settled()
    project.destroy()


@pytest.mark.extended
def test_a_failure_holds_back_what_depends_on_it(project):
    project.create()
    program = START + 'bad = job("bad", "exit 3")\njob("next", "true", [bad])\n'
    project.write("__main__.py", program)
    said = project.refused()
    assert "jobs.bad: the run failed" in said and "not started, since it depends on bad" in said
    assert states(project) == {"bad": "failed", "next": "queued"}

    project.write("__main__.py", program + 'file("after", depends_on=bad.ready)\n')
    said = project.up(code=None)
    assert "it is not ready" in said and "Traceback" not in said and not (project.folder / "after").exists()
    project.destroy()


@pytest.mark.extended
def test_a_running_job_moves_from_the_settings_to_a_program_and_is_not_dropped(project):
    project.create({"long": {"command": ["sh", "-c", "sleep 600"]}}, volumes={"data": {}})
    project.up()
    before = project.status("long")
    project.set_jobs({})
    project.write("__main__.py", START + 'job("long", "sleep 600", wait="started")\n')
    said = project.up()
    assert "1 created" in said and "delete" not in said and "replace" not in said
    assert "If your own program declares it" in project.trainup("doctor")

    project.write("__main__.py", START)
    assert "it was removed, but is still running" in project.refused()
    assert project.status("long") == before
    project.destroy()


@pytest.mark.extended
def test_a_program_that_breaks_off_starts_nothing_and_shows_why(project):
    project.create()
    project.write("__main__.py", START + 'file("after", depends_on=job("a", "true").ready)\n{}["oversight"]\n')
    assert "KeyError: 'oversight'" in project.up(code=None)
    assert project.trainup("status", "--json", data=True) == {} and not (project.folder / "after").exists()


@pytest.mark.extended
def test_mistakes_are_told_with_no_traceback(project):
    project.create()
    for line, words in {
        'TrainingJob("a", TrainingJobArgs(target, {"command": "true", "nodez": 2}))': "Did you mean nodes?",
        'TrainingJob("a", TrainingJobArgs(target, {"command": target.urn}))': "jobs.a.command: it is an Output",
        'job("a", "true"); job("a", "false")': "two jobs of this name",
        'job("b", "true", job("a", "true", after="b").ready)': "so none of them could start",
        'job("a", "true", env={"KEY": SecretStr("x")})': "this stack's passphrase is empty",
        'TrainingTarget("another")': "a stack has one target",
        'target.urn.apply(lambda _: job("late", "true"))': "after its target has planned",
    }.items():
        project.write("__main__.py", START + line)
        said = project.refused()
        assert words in said and "Traceback" not in said, said
