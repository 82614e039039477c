"""What every back end and every infrastructure must do. One job goes through two executions, so the tests build on
each other. They are all `slow`, since only `make test-lab` keeps the tests of a file together and in order.
"""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.lab.promises import places
from tests.support import until

HERE = Path(__file__).parent
SECRETS = ("first-planted-token", "second-planted-token")
CODE = "# planted in the code"

pytestmark = pytest.mark.slow
place = places.fixture(in_ci=("local", "cpu-hosts", "swarm", "trainer"))


def call(place, method, *arguments):
    """The result, and what was printed before it."""
    said = place.project.run("python", str(HERE / "driver.py"), method, *map(str, arguments))
    printed, _, result = said.rstrip("\n").rpartition("\n")
    return json.loads(result), printed


def executions(place, job="train"):
    return call(place, "list", job)[0]


def configure(place, rate, nodes, secret):
    job = {"command": "python job.py", "code": "train", "args": f"{place.mark} --rate {rate}", "nodes": nodes}
    # The launcher warns of this variable, before the job prints anything.
    env = {"GLOO_SOCKET_IFNAME": "eth99"}
    place.project.set_jobs({"train": {**job, "env": env, "stopGrace": 5, **place.job_settings}})
    place.project.set(overrides={"train": {"env": {"TOKEN": place.project.secret(secret)}}})


def requests_in(document):
    """Every launch request, wherever the target's own form has it."""
    if isinstance(document, str) and document.startswith("{"):
        yield from requests_in(json.loads(document))
    elif isinstance(document, dict) and "runId" in document:
        yield document
    elif isinstance(document, dict | list):
        for each in document.values() if isinstance(document, dict) else document:
            yield from requests_in(each)


@pytest.fixture(scope="module")
def rendered(place):
    place.project.write("train/job.py", (HERE / "job.py").read_text())
    place.project.write("train/__init__.py", "")
    configure(place, 0.125, 1, SECRETS[0])
    return place.project.trainup("render")


def test_an_empty_target_lists_nothing_and_looking_changes_nothing(place, rendered):
    before = place.inventory()

    assert (call(place, "list")[0], executions(place)) == ([], [])
    place.project.preview()

    assert place.inventory() == before


def test_what_was_rendered_is_what_is_sent(place, rendered):
    place.project.up()

    [status] = executions(place)
    assert (status["state"], status["execution"], status["open"], status["nodes"]) == ("running", 1, True, 1)
    file = "/trainup/delivery/request.json" if place.is_cluster else f"{status['logs']}/../request.json"
    [sent] = requests_in(call(place, "exec", "train", 1, 0, "cat", file)[1].strip())
    [shown] = requests_in(list(yaml.safe_load_all(rendered)))
    # Only the target can tell these, or only an `up`.
    late = {"provenance", "origin", "port", "python", "root", "leader", "notes", "release", "secretEnv", "format"}
    late |= {"gpuChoices", "busyGpus", "gpuVariable", "sparePorts", "boot", "comesBack"}
    assert {key: sent[key] for key in sent.keys() - late} == {key: shown[key] for key in shown.keys() - late}
    assert SECRETS[0] not in rendered + json.dumps(sent)


def test_events_make_the_status_and_a_warning_outlasts_any_output(place):
    until(lambda: executions(place)[0]["metrics"] == {"rate": 0.125}, interval=1)

    [status], events = executions(place), call(place, "events", "train", 1)[0]

    assert any("GLOO_SOCKET_IFNAME=eth99 names no interface" in each for each in status["warnings"])
    assert {"started", "running"} <= {each["kind"] for each in events}
    assert [each["at"] for each in events] == sorted(each["at"] for each in events)
    assert (status["attempt"], status["progress"]) == (1, "step 199")


def test_logs_are_read_whole_or_from_their_end_and_only_once(place):
    whole, tail = call(place, "logs", "train", 1)[0], call(place, "logs", "train", 1, 2)[0]

    assert "rate 0.125 on node 0\nstep 0\n" in whole["texts"]["0"]
    assert (tail["texts"], whole["after"], tail["after"]) == ({"0": "step 198\nstep 199\n"}, {}, {})


def test_inspect_shows_where_the_rank_stands(place):
    said = place.project.trainup("inspect", "train")

    assert re.match(r"rank 0 is in the script's top level \(job\.py:1[678]\)\n", said), said


def test_reading_changes_nothing(place):
    before = place.versions()

    for verb in (["status"], ["status", "train:1"], ["logs", "train"]):
        place.project.trainup(*verb)
    place.project.trainup("wait", "--timeout", "1s", code=124)

    assert place.versions() == before


def test_exec_runs_in_the_working_folder_and_gives_its_exit_code(place):
    code, printed = call(place, "exec", "train", 1, 0, "sh", "-c", 'ls *.py; echo "$0"; exit 7', "a b $HOME")

    assert (code, printed.split("\n")[:3]) == (7, ["__init__.py", "job.py", "a b $HOME"])


def test_an_edit_is_held_back_by_name_while_the_run_goes_on(place):
    configure(place, 0.0625, 2, SECRETS[0])
    place.project.write("train/job.py", (HERE / "job.py").read_text() + CODE)

    said = " ".join(place.project.preview("--expect-no-changes").split())

    assert "have changed while it runs (args, nodes, job.py)" in said


def test_the_diff_of_an_edit_is_in_the_users_terms(place):
    assert call(place, "exec", "train", 1, 0, "touch", "end")[0] == 0
    place.project.trainup("wait")
    configure(place, 0.0625, 2, SECRETS[1])
    place.project.write("train/__init__.py", CODE)

    diff = place.project.preview("--diff")

    for line in (
        rf'args *: "{place.mark} --rate 0.125" => "{place.mark} --rate 0.0625"',
        r"nodes *: 1 => 2",
        r'job\.py"? *: "\w{8}" => "\w{8}"',
        r'__init__\.py"? *: "\w{8}" => "\w{8}"',
        r"~ ?trainup:index:Secret: \(update\)\s+\S+::train\.env\.TOKEN\]",
    ):
        assert re.search(line, diff), diff
    assert ("node-1" in diff, "trainingRuntime" in diff) == (place.kind == "swarm", place.kind == "trainer"), diff


def test_a_second_up_is_empty_and_the_state_has_no_secret_and_no_code(place):
    place.project.up()
    place.project.assert_settled()

    everything = place.project.state_file().read_text() + place.project.transcript
    assert [each for each in (*SECRETS, CODE) if each in everything] == []


def test_stop_ends_the_run_and_leaves_its_record_open(place):
    stopped = call(place, "stop", "train", 2)[0]

    assert (stopped["state"], stopped["open"], stopped["execution"]) == ("stopped", True, 2)
    assert call(place, "stop", "train", 2)[0]["state"] == "stopped"
    assert [(each["job"], each["execution"]) for each in call(place, "list")[0]] == [("train", 2)]


@pytest.mark.parametrize("is_destroyed", [False, True], ids=["while the stack is up", "after destroy"])
def test_all_executions_are_listed_and_read(place, is_destroyed):
    if is_destroyed:
        place.project.destroy()

    first, second = executions(place)

    assert (first["state"], first["open"], first["metrics"], first["nodes"]) == ("succeeded", False, {"rate": 0.125}, 1)
    assert (second["state"], second["open"], second["nodes"]) == ("stopped", not is_destroyed, 2)
    assert first["run_id"] != second["run_id"] and first["output"] != second["output"]
    assert first["started_at"] <= first["ended_at"]
    assert "rate 0.125 on node 0" in place.project.trainup("logs", "train:1")
    assert "rate 0.0625 on node 1" in place.project.trainup("logs", "train:2")
    assert "The run succeeded." in place.project.trainup("status", "train:1")
    assert "Its executions are 1, 2." in place.project.trainup("logs", "train:3", code=2)
