"""One job through one `up`, on a target that is a list of states. tests/engine has the real engine."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

import pulumi
import pytest

from trainup.program import engine
from trainup.program.job import TrainingJob, TrainingJobArgs
from trainup.program.watch import Watch
from trainup.runs import lifecycle
from trainup.runs.building import RunBuilder
from trainup.runs.status import RunStatus
from trainup.spec.job import Job
from trainup.spec.problems import refusal
from trainup.spec.settings import Settings
from trainup.targets.backend import Listing


class Engine(pulumi.runtime.Mocks):
    def new_resource(self, args):
        return args.name, args.inputs

    def call(self, args):
        return {}


class FakeTarget:
    """A run that is started goes through its job's `states`, one at each look."""

    def __init__(self, states, statuses):
        self.states, self.statuses, self.calls = states, statuses, []

    def pause(self, waited):
        return 0

    def list(self):
        for job, status in self.statuses.items():
            if ("start", job) in self.calls and self.states[job]:
                self.statuses[job] = replace(status, state=self.states[job].pop(0), cause="Boom.")
        return Listing([*self.statuses.values()])

    def start(self, step, opts):
        name = step.run.name
        self.calls.append(("start", name))
        if self.states[name] is None:
            return pulumi.Output.from_input(asyncio.sleep(0, refusal(f"jobs.{name}", "no room.")))
        self.statuses[name] = RunStatus(name, step.run.id, step.execution, "queued")
        return pulumi.Output.from_input(None)

    def keep(self, step, opts):
        self.calls.append(("keep", step.run.name))

    def stop(self, status):
        self.calls.append(("stop", status.job))
        return replace(status, state="stopped")


@pytest.fixture
def up(tmp_path, monkeypatch):
    said, failures = [], []
    monkeypatch.setattr(engine, "fail_at_the_end", lambda: failures.append(True))
    for level in ("warn", "error"):
        monkeypatch.setattr(pulumi.log, level, lambda text, *_: said.append(text))

    async def deploy(settings, states, earlier, on_target):
        pulumi.runtime.set_mocks(Engine(), preview=False)
        jobs = {name: Job.model_validate({"command": "true", **each}) for name, each in settings.items()}
        runs = {name: RunBuilder(tmp_path, {}).build(name, job) for name, job in jobs.items()}
        target = FakeTarget(states, {name: RunStatus(name, "old", 1, state) for name, state in earlier.items()})
        whole = Settings(None, jobs)
        watch, made = Watch(SimpleNamespace(backend=target, poll=target.list), target.list(), whole), {}
        for name, step in lifecycle.plan(whole, runs, target.statuses).steps.items():
            after = {each: made[each] for each in jobs[name].after}
            made[name] = TrainingJob(name, TrainingJobArgs(target, [step], watch, after, waits_on_target=on_target))
        await asyncio.gather(*(job.settled for job in made.values()))
        shown = {name: job.summary(name)["state"] for name, job in made.items()}
        return SimpleNamespace(calls=target.calls, states=shown, said=" ".join(said), failed=bool(failures))

    return lambda settings, states, on_target=True, **earlier: asyncio.run(deploy(settings, states, earlier, on_target))


@pytest.mark.parametrize(("wait", "state"), [("queued", "queued"), ("started", "running"), ("finished", "succeeded")])
def test_it_waits_as_far_as_its_wait_says(up, wait, state):
    done = up({"a": {"wait": wait}}, {"a": ["queued", "running", "running", "succeeded"]})

    assert (done.calls, done.states, done.failed) == ([("start", "a")], {"a": state}, False)


@pytest.mark.parametrize("end", ["succeeded", "failed"])
def test_a_job_that_cannot_wait_on_the_target_starts_only_after_a_success(up, end):
    done = up({"a": {}, "b": {"after": ["a"]}}, {"a": ["running", "running", end], "b": ["running"]}, on_target=False)

    assert (("start", "b") in done.calls, done.failed) == (end == "succeeded", end == "failed")
    assert ("the run failed. Boom." in done.said and "a must succeed first" in done.said) == done.failed


def test_an_edit_of_a_running_job_is_held_back(up):
    done = up({"a": {}}, {}, a="running")

    assert (done.calls, done.states, done.failed) == ([("keep", "a")], {"a": "running"}, False)
    assert "held back" in done.said


def test_with_interrupt_the_earlier_run_is_stopped_first(up):
    assert up({"a": {"interrupt": True}}, {"a": ["running"]}, a="running").calls == [("stop", "a"), ("start", "a")]


def test_a_start_that_is_refused_fails_the_up_and_shows_as_queued(up):
    done = up({"a": {}}, {"a": None})

    assert (done.states, done.failed, done.said) == ({"a": "queued"}, True, "jobs.a: no room.")
