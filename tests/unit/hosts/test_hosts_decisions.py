"""Where a run goes, and what several hosts' records add up to."""

import pytest

from trainup.machines.errors import UnreachableError
from trainup.node.protocol import Event, Notes, Report, RunRecord, to_json
from trainup.spec.job import Job
from trainup.targets.backend import Listing
from trainup.targets.hosts import backend, history, placement
from trainup.targets.hosts.placement import HostCapacity

OFF = UnreachableError("192.0.2.2 does not answer.")


@pytest.mark.parametrize(
    ("job", "free", "chosen"),
    [
        ({"nodes": 2}, [HostCapacity(), HostCapacity(), HostCapacity()], "ab"),
        ({"nodes": 2}, [HostCapacity(runs=1), HostCapacity(), HostCapacity()], "bc"),
        ({"nodes": 2, "hosts": ["c", "a"]}, [HostCapacity(), HostCapacity(), HostCapacity()], "ca"),
        ({"resources": {"gpu": 2}}, [HostCapacity(1, 1), HostCapacity(4, 1), HostCapacity(4, 2, runs=2)], "c"),
        ({"resources": {"gpu": 2}}, [HostCapacity(1, 1), HostCapacity(4, 1, runs=3)], "b"),
        ({"resources": {"gpu": 0}}, [HostCapacity(8, 8), HostCapacity(runs=1)], "b"),
        ({}, [HostCapacity(), HostCapacity(8, 7), HostCapacity(8, 8)], "c"),
    ],
)
def test_placement(job, free, chosen):
    job = Job.model_validate({"script": "x.py", **job})
    assert placement.choose(job, dict(zip("abc", free, strict=False))) == list(chosen)


def test_a_resumed_job_returns_to_its_checkpoints():
    job = Job(script="x.py", nodes=2)
    assert placement.choose(
        job, {"a": HostCapacity(), "b": HostCapacity(runs=1), "c": HostCapacity(runs=2)}, ["c", "b"]
    ) == ["c", "b"]


@pytest.mark.parametrize(
    ("job", "present", "asked"),
    [
        ({"procsPerNode": 2}, [8, 4], 2),
        ({"procsPerNode": 8}, [8, 4], 8),
        ({"procsPerNode": 2}, [0, 0], None),
        ({"procsPerNode": 1, "resources": {"gpu": 4}}, [8], 4),
        ({}, [8], None),
    ],
)
def test_no_job_uses_a_gpu_without_claiming_it(job, present, asked):
    assert placement.gpus_to_ask_for(Job.model_validate({"script": "x.py", **job}), present) == asked


@pytest.mark.parametrize(
    ("job", "is_refused"),
    [
        ({"procsPerNode": 4}, True),
        ({"nodes": 2}, True),
        ({"nodes": 2, "procsPerNode": 4, "resources": {"gpu": 0}}, False),
        ({"procsPerNode": 4, "hosts": ["b"]}, False),
        ({"procsPerNode": 2}, False),
    ],
)
def test_too_few_gpus_are_refused_unless_the_job_asks_for_the_cpu(job, is_refused):
    found = list(placement.shortages("train", Job.model_validate({"script": "x.py", **job}), {"a": 2, "b": 0}, "dev"))

    assert ["resources.gpu: 0" in problem.remedy for problem in found] == [True] * is_refused


def answer(state, rank=0, execution=1, waiting=(), open=True):
    notes = Notes(f"t{execution}", ["a", "b"], image_digest="sha256:abc")
    report = Report(RunRecord("j", "id", execution, 2, [rank], notes=notes), [Event(state, rank)], open)
    return {"reports": [to_json(report)] if state else [], "waiting": list(waiting)}


def latest(answers):
    return Listing(backend.executions_in(answers, ["j"])).latest


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        (answer("running"), answer("queued", 1), ("queued", 1, True)),
        (answer("running"), OFF, ("unknown", 1, True)),
        (answer("failed"), OFF, ("unknown", 1, True)),
        (answer("succeeded"), OFF, ("succeeded", 1, True)),
        (answer("stopped", open=False), OFF, ("stopped", 1, False)),
        (answer(None), OFF, ("unknown", 0, True)),
        (answer("queued", execution=2), answer("failed", 1), ("queued", 2, True)),
        (answer("running"), answer("failed", execution=5, open=False), ("running", 1, True)),
        (answer("queued"), answer(None, waiting=["t1"]), ("queued", 1, True)),
        (answer("failed"), answer(None, waiting=["t1"]), ("failed", 1, False)),
    ],
)
def test_records(a, b, expected):
    status = latest({"a": a, "b": b})["j"]
    assert (status.state, status.execution, status.open) == expected
    assert ("b: 192.0.2.2 does not answer" in status.cause) == (status.state == "unknown")


def test_a_silent_host_does_not_cloud_a_run_elsewhere():
    statuses = latest({"a": answer("running"), "b": answer("running", 1), "c": OFF})
    assert (statuses["j"].state, statuses["j"].image_digest) == ("running", "sha256:abc")


@pytest.mark.parametrize(
    ("reported", "on_other_hosts", "refused"),
    [
        ({"id": "t1", "state": "running"}, None, True),
        ({"id": "t1", "state": "succeeded"}, None, False),
        ({"id": "an earlier run", "state": "succeeded"}, None, True),
        ({"id": "t1", "state": "running"}, "failed", False),
        (None, "running", True),
    ],
)
def test_a_host_can_be_removed_only_once_its_run_has_ended(reported, on_other_hosts, refused):
    previous = [
        {"type": "pulumi:pulumi:Stack", "outputs": {"runs": {"j": reported}} if reported else None},
        {
            "type": "command:remote:Command",
            "urn": "urn:pulumi:prod::demo::trainup:index:TrainingJob$command:remote:Command::run.j@b",
            "inputs": {"create": "start-run", "triggers": ["identity", "t1"]},
        },
    ]
    statuses = latest({"a": answer(on_other_hosts)})
    assert bool(list(history.stranded(previous, ["a"], statuses))) == refused
