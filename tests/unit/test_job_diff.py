"""A job's inputs, which make its diff."""

import os

import pytest

from trainup import diffs
from trainup.program import job_diff
from trainup.runs.building import RunBuilder
from trainup.runs.lifecycle import decide
from trainup.runs.status import RunStatus
from trainup.spec.job import Job


@pytest.fixture
def run(tmp_path):
    (tmp_path / "train.py").write_text("print('planted')")
    return lambda **settings: RunBuilder(tmp_path, {}).build(
        "j", Job.model_validate({"script": "train.py", **settings})
    )


def test_they_are_the_settings_as_written_and_a_digest_of_each_file(run):
    inputs = job_diff.inputs([decide(run(args=["--name", "a b"], env={"A": "1"}), None)], {}, {"runtime": "x"})

    assert (inputs["args"], inputs["env"], inputs["nodes"]) == ("--name 'a b'", {"A": "1"}, 1)
    assert (list(inputs["files"]), inputs["target"], inputs["execution"]) == (["train.py"], {"runtime": "x"}, 1)
    assert "planted" not in str(inputs) and inputs.keys() <= set(job_diff.KEYS)


@pytest.mark.parametrize(("state", "is_shown"), [("running", False), ("succeeded", True)])
def test_an_edit_shows_only_when_it_starts_a_run(run, state, is_shown):
    first = run(nodes=2)
    stored = job_diff.inputs([decide(first, None)], {}, {})

    step = decide(run(nodes=3), RunStatus("j", first.id, 1, state))

    assert (job_diff.inputs([step], stored, {}) != stored, job_diff.changed(step, stored)) == (is_shown, ["nodes"])


@pytest.mark.parametrize("stored", [{}, {"execution": 1, "nodes": 9}], ids=["from a release", "from a killed up"])
def test_a_kept_run_that_the_state_does_not_describe_is_described(run, stored):
    step = decide(run(nodes=2), RunStatus("j", run(nodes=2).id, 2, "running"))

    assert job_diff.inputs([step], stored, {})["nodes"] == 2


def test_the_fullest_folders_are_one_entry_each_and_the_rest_stay_files():
    digests = {"train.py": "a" * 64, "src/model.py": "b" * 64, **{f"data/{n}": "c" for n in range(diffs.MOST_FILES)}}

    before, after = diffs.files(digests), diffs.files({**digests, "data/7": "d"})

    assert sorted(before) == ["data/", "src/model.py", "train.py"]
    assert [name for name in before if before[name] != after[name]] == ["data/"]


def test_any_files_name_can_be_stored_and_shown():
    assert list(diffs.files({os.fsdecode(b"caf\xe9.py"): "a", "__init__.py": "b"})) == ["./__init__.py", "caf\\xe9.py"]
