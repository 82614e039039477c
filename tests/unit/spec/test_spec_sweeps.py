import random
import re

import pytest

from trainup.node.protocol import Earlier, Need, with_folders
from trainup.runs.building import RunBuilder
from trainup.spec.base import Retyped
from trainup.spec.parsing import parse
from trainup.spec.sweeps import trial_name

SWEEP = {"command": "train --lr ${matrix.lr}", "matrix": {"lr": ["0.1", "0.2"]}}


def jobs_of(**jobs):
    parsed = parse({"jobs": jobs})
    assert parsed.problems == ()
    return parsed.settings.jobs


def test_each_combination_is_a_job_and_a_value_stays_as_typed_within_its_word():
    sweep = {
        "command": "train --lr=${matrix.lr} $${matrix.lr}",
        "args": "--note ${matrix.note}",
        "env": {"RATE": "${matrix.lr}"},
        "matrix": {"note": ["a b; $(c) ${matrix.lr}", True], "lr": [Retyped("1e-3"), 2]},
    }
    jobs = jobs_of(train=sweep)

    assert [name for name in jobs if name.endswith("true")] == ["train-lr-1e-3-note-true", "train-lr-2-note-true"]
    first = next(iter(jobs.values()))
    assert len(jobs) == 4 and first.env == {"RATE": "1e-3"}
    assert (*first.command, *first.args) == ("train", "--lr=1e-3", "$${matrix.lr}", "--note", "a b; $(c) ${matrix.lr}")


def test_a_trials_id_depends_on_no_other_trial_and_not_on_how_the_sweep_is_run(tmp_path):
    def ids(**more):
        return {name: RunBuilder(tmp_path, {}).build(name, job).id for name, job in jobs_of(t=SWEEP | more).items()}

    before = ids()
    after = ids(matrix={"lr": ["0.05", "0.2", "0.1"]}, parallel=1, best={"max": "accuracy"}, wait="queued")
    assert before.items() < after.items() and len(set(after.values())) == 3


def test_names_are_valid_and_differ_even_where_case_does_not_count():
    draw = random.Random(1)

    def text():
        return "".join(
            draw.choices(["a", "A", "1", "-", "e", "-b-", ".", " ", "/", "é", "x" * 30], k=draw.randrange(4))
        )

    pairs = {(text(), text()) for _ in range(2000)}
    names = [trial_name("train", {"a": first, "b": second}) for first, second in pairs]
    assert len({name.lower() for name in names}) == len(names)
    assert all(re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name) for name in names)


@pytest.mark.parametrize(
    ("jobs", "said"),
    [
        ({"t": SWEEP | {"matrix": {"lr": []}}}, "has no values"),
        ({"t": SWEEP | {"matrix": {"lr": [1, "1"]}}}, "has 1 twice"),
        ({"t": SWEEP | {"matrix": {"lr": [[1, 2]]}}}, "must be text"),
        ({"t": SWEEP | {"matrix": {"rl": [1]}}}, "${matrix.lr} names no key of its matrix"),
        ({"t": SWEEP | {"matrix": {"lr": [1], "bs": [2, 3]}}}, "jobs.t.matrix.bs: nothing uses it"),
        ({"t": SWEEP | {"image": "x:${matrix.lr}"}}, "jobs.t.image: it is the same for all trials"),
        ({"t": SWEEP | {"best": {"min": "a", "max": "b"}}}, "needs either min or max"),
        ({"t": SWEEP | {"parallel": 0}}, "jobs.t.parallel"),
        ({"t": {"command": "x", "parallel": 2}}, "has parallel, but no matrix"),
        ({"t": SWEEP, "t-lr-0.1": {"command": "x"}}, "its trial t-lr-0.1 is named like another job"),
        ({"t": SWEEP, "e": {"command": "x ${jobs.t.output}"}}, "Give t a best"),
        ({"train": {"command": "x"}, "e": {"command": "x ${jobs.trian.output}"}}, "Did you mean train?"),
        ({"t": {"command": "x"}, "e": {"command": "x ${jobs.t.outputs}/a"}}, "${jobs.t.outputs} is mistyped"),
        ({"t": {"command": "x"}, "e": {"command": "x ${job.t.output}"}}, "${job.t.output} is mistyped"),
        ({"t": {"command": "x ${jobs.t.cwd}"}}, "t after t is a circle"),
        ({"t": SWEEP | {"after": "e"}, "e": {"command": "x", "after": "t-lr-0.1"}}, "is a circle"),
        ({"t": {"command": "x", "enabled": False}, "e": {"command": "x ${jobs.t.cwd}"}}, "t is disabled"),
    ],
)
def test_a_mistake_is_named(jobs, said):
    assert said in "\n".join(map(str, parse({"jobs": jobs}).problems))


def test_the_limit_is_500_and_a_huge_matrix_is_refused_without_being_made():
    assert len(jobs_of(t=SWEEP | {"matrix": {"lr": list(range(500))}})) == 500
    matrix = {key: list(range(100)) for key in "abcdefgh"}
    command = "x " + " ".join(f"${{matrix.{key}}}" for key in matrix)

    [problem] = parse({"jobs": {"t": {"command": command, "matrix": matrix}}}).problems

    assert "10,000,000,000,000,000 trials, and a sweep can have 500" in str(problem)


def test_other_placeholders_reach_the_script_and_a_folder_is_not_read_again(tmp_path):
    line = "x ${jobs.a.output}/m $${jobs.a.output} ${jobs.count} ${matrix.size} ${hydra:job.name}"
    run = RunBuilder(tmp_path, {}).build("b", jobs_of(a={"command": "x"}, b={"command": line})["b"])
    needs = [Need("a", [Earlier("a", 1, output="/${TRAINUP_OUTPUT}")])]

    assert [with_folders(word, "/own", needs) for word in run.command[1:]] == [
        "/${TRAINUP_OUTPUT}/m",
        "${jobs.a.output}",
        "${jobs.count}",
        "${matrix.size}",
        "${hydra:job.name}",
    ]
