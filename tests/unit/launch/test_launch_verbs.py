"""Executions, their numbers and their files."""

import json
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from launch_machines import archive

from tests.support import until
from trainup import node
from trainup.node.errors import LaunchError
from trainup.node.launch import verbs

SECRET = 'plover7 "quoted"\nsecond-line-of-it'


def test_starts_of_one_run_share_one_execution_and_another_run_must_wait(machine):
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(lambda _: machine.start("time.sleep(600)", notes={"hosts": ["a"]}), range(3)))

    assert [(report.execution, report.notes.hosts) for report in reports] == [(1, ["a"])] * 3
    with pytest.raises(LaunchError, match="Execution 1 of job train is still running"):
        machine.start(runId="second")


def test_each_execution_has_a_new_output_unless_it_resumes(machine):
    outputs = machine.root / "outputs/train"
    (outputs / "7").mkdir(parents=True)
    seen = []
    for request in ({}, {"runId": "second", "resume": True}, {"runId": "third"}):
        machine.start(**request)
        seen.append((machine.ended().execution, machine.report().output))

    assert seen == [(8, str(outputs / "8")), (9, str(outputs / "8")), (10, str(outputs / "10"))]
    assert sorted(os.listdir(machine.root / "cwd/train")) == ["10", "8"]


def test_an_output_that_has_outlived_its_record_is_not_reused(machine):
    (machine.root / "outputs/train/1").mkdir(parents=True)

    assert machine.start(execution=1).output == str(machine.root / "outputs/train/1-2")


def test_a_resumed_execution_reports_only_metrics_that_it_has_written(machine):
    writes = '(out / "metrics.json").write_text(json.dumps({"accuracy": 1}))'
    seen = []
    for run, source in enumerate([writes, "", writes]):
        machine.start(source, runId=str(run), resume=True)
        seen.append(machine.ended().metrics)

    assert seen == [{"accuracy": 1}, {}, {"accuracy": 1}]


def test_close_keeps_logs_and_outputs_and_the_same_run_can_start_again(machine):
    machine.start('print("step 1"); ready(); time.sleep(600)')
    machine.noted("ready-1-0")

    for _ in range(2):
        verbs.close(*machine.about())

    report = machine.report()
    assert (report.state, report.open, report.progress) == ("stopped", False, "step 1")
    assert Path(report.output, "ready-1-0").exists()
    assert machine.start().execution == 2


def test_close_removes_the_code_of_a_start_that_broke_off(machine, monkeypatch):
    def killed(*_):
        raise SystemExit

    monkeypatch.setattr("trainup.node.launch.detaching.Detached.hand_over", killed)
    with pytest.raises(SystemExit):
        machine.start()
    assert list(machine.root.rglob("*.gz"))

    verbs.close(*machine.about(), 1)

    assert not list(machine.root.rglob("*.gz"))


def test_all_executions_are_listed_with_their_events(machine):
    for run, source in enumerate(["sys.exit(attempt < 2)", ""]):
        machine.start(source, runId=str(run), restarts=1)
        machine.ended()

    first, second = verbs.reports(*machine.about())

    told = [(each.kind, each.attempt) for each in first.events if each.kind in ("started", "restarted", "succeeded")]
    assert told == [("started", 1), ("restarted", 1), ("started", 2), ("succeeded", 2)]
    assert [each.record for each in verbs.reports(str(machine.root))] == [second.record]


def test_a_run_of_many_attempts_keeps_its_first_start_and_its_latest_events(machine):
    machine.start("sys.exit(1)", restarts=70, checks="off")

    ended = machine.ended()

    starts = [each.attempt for each in ended.events if each.kind == "started"]
    assert (ended.attempt, starts[0], starts[-2:]) == (71, 1, [70, 71]) and len(ended.events) < 110


def test_nothing_is_made_by_looking(machine):
    assert verbs.reports(str(machine.root)) == []
    verbs.close(*machine.about())
    with pytest.raises(LaunchError, match="Job train has no run"):
        machine.log()
    assert not machine.root.exists()


def test_secrets_reach_the_job_and_no_file_or_argument_list(machine):
    source = """
        key = os.environ["KEY"]
        print(key, repr(key), json.dumps(key))
        (out / "metrics.json").write_text(json.dumps({"key": key, "loss": float("nan"), "steps": [3]}))
        ready()
        wait_for("go")
        sys.exit("refused: " + key)
    """
    output = Path(machine.start(source, secretEnv={"KEY": SECRET}, token="the-plover7-token").output)
    machine.noted("ready-1-0")
    assert b"plover7" not in subprocess.check_output(["ps", "-Awwo", "command"])
    assert until(lambda: machine.report().metrics) == {"key": "[secret]\n[secret]", "loss": "nan", "steps": [3]}
    (output / "go").touch()

    assert machine.ended().cause.endswith("refused: [secret]\n[secret]")
    ours = b"".join(path.read_bytes() for path in (machine.root / "runs").rglob("*") if path.is_file())
    assert b"plover7" not in ours
    assert b"second-line" not in ours


@pytest.mark.parametrize(("content", "why"), [("json.dumps({'a': 'x' * 70000})", "64 KiB"), ("'[1]'", "JSON object")])
def test_unfit_metrics_are_explained_in_the_log(machine, content, why):
    machine.start(f'(out / "metrics.json").write_text({content})')

    assert (machine.ended().state, machine.report().metrics) == ("succeeded", {})
    assert why in machine.log()


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"job": "../x"}, "cannot name a job"),
        ({"args": ["a\0b"]}, "Argument 1 contains a NUL"),
        ({"secretEnv": {"KEY": "x" * 200_000}}, "KEY is longer than"),
        ({"procsPerNode": 1000}, "procsPerNode is 1000"),
        ({"nodes": 2, "ranks": [2]}, "do not fit"),
        ({"nodes": 2, "ranks": [1]}, "same token and port"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_made(machine, request_, words):
    with pytest.raises(LaunchError, match=words):
        machine.start(**request_)
    assert not machine.root.exists()


@pytest.mark.parametrize(("name", "length", "words"), [("../x", None, "outside"), ("a", 30, "damaged")])
def test_bad_code_fails_the_run(machine, name, length, words):
    verbs.start(machine.request(runId="first", command=["true"]), archive({name: "b"})[:length])

    assert words in machine.ended().cause
    assert not list(machine.root.rglob("x"))


def test_a_missing_program_is_named(machine):
    machine.start(command=["no-such-program"])

    assert machine.ended().cause == "node 0 (alpha) cannot start no-such-program: No such file or directory."


def test_a_record_from_a_newer_trainup_is_refused(machine):
    machine.start()
    record = Path(machine.ended().logs).parent / "record.json"
    original = record.read_text()
    record.write_text(json.dumps({**json.loads(original), "format": 2}))

    with pytest.raises(LaunchError, match="newer trainup"):
        machine.report()
    record.write_text(original)


def test_a_run_started_from_a_zip_outlives_the_zip_and_the_starters_process_group(machine, tmp_path):
    packed = tmp_path / "node.zip"
    with zipfile.ZipFile(packed, "w") as bundle:
        for source in Path(node.__file__).parent.rglob("*.py"):
            bundle.write(source, f"trainup_node/{source.relative_to(node.__path__[0])}")
    request = machine.request(command=["sh", "-c", 'until [ -e "$0" ]; do sleep 0.02; done', "go"])
    starter = (
        f"import os, sys; sys.path.insert(0, {str(packed)!r}); from trainup_node.launch import verbs; "
        "from trainup_node.protocol import *; "
        f"verbs.start({request!r}, None); os.killpg(0, 9)"
    )

    assert subprocess.run([sys.executable, "-IS", "-c", starter], start_new_session=True).returncode == -9
    os.remove(packed)
    (machine.root / "cwd/train/1/go").touch()

    assert machine.ended().state == "succeeded"
