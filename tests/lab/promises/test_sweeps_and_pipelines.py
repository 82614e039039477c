"""A pipeline around a sweep on each target, with two made-up GPUs. The tests build on each other."""

import json
import shutil
from itertools import combinations, pairwise
from pathlib import Path

import pytest

from tests.support import until

from . import places

pytestmark = pytest.mark.slow
place = places.fixture(in_ci=("local", "cpu-hosts", "trainer"))
RATES = [f"0.{digit}" for digit in range(1, 9)]


def configure(place, rates=RATES, **more):
    common = {"code": "steps", "wait": "queued", "stopGrace": 5, "resources": {"gpu": 0}, **place.job_settings}
    train = {
        "command": "python train.py ${matrix.lr}",
        "links": {"data": "${jobs.prepare.cwd}/data"},
        "resources": {"gpu": 1},
        "matrix": {"lr": rates},
        "best": {"min": "val_loss"},
    }
    evaluate = {"command": "python evaluate.py ${jobs.train.output}/model", "links": {"best": "${jobs.train.output}"}}
    jobs = {"prepare": {"command": "python prepare.py ${volumes.data}/set/go"}, "train": train, "evaluate": evaluate}
    place.project.set_jobs({name: common | job for name, job in (jobs | more).items()})


def notes(place, step):
    found = (json.loads(each.read_text()) for each in place.find("note.json"))
    return sorted((each for each in found if each["step"] == step), key=lambda each: each["began"])


def counts(place):
    return [len(notes(place, step)) for step in ("prepare", "train", "evaluate")]


def statuses(place, *words):
    return json.loads(place.project.attempt("trainup", *words, "--json", errors=-1).stdout)


def edit(place, name, old, new):
    file = place.project.folder / "steps" / name
    file.write_text(file.read_text().replace(old, new))


def up_and_wait(place):
    said = place.project.up()
    place.project.trainup("wait", "--keep-going", "--timeout", "8m", code=1)
    return " ".join(said.split())


def test_one_up_submits_it_all_and_it_finishes_with_nothing_left_on_the_laptop(place):
    project = place.project
    place.add_two_gpus()
    shutil.copytree(Path(__file__).with_name("pipeline"), project.folder / "steps")
    configure(place)
    project.set(overrides={"train": {"env": {"TOKEN": project.secret("planted-9a7f")}}})

    project.up()

    def waiting():
        return {name: each["waitsFor"] for name, each in statuses(place, "status").items() if name != "prepare"}

    expected = {
        **{f"train-lr-{rate}": "waits for prepare" for rate in RATES},
        "evaluate": "waits for 8 trials of train",
    }
    until(lambda: waiting() == expected, 120, what=f"{expected}", interval=1)
    assert {each["sweep"] for each in statuses(place, "status", "train").values()} == {"train"}
    project.assert_settled()
    assert all(each.poll() is not None for each in project.background) and counts(place) == [0, 0, 0]

    place.volume_file("set/go").touch()
    until(lambda: notes(place, "evaluate"), 480, interval=0.5)

    trials = notes(place, "train")
    together = [pair for pair in combinations(trials, 2) if pair[1]["began"] < pair[0]["ended"]]
    assert sorted(each["rate"] for each in trials) == RATES and {each["secret"] for each in trials} == {"planted-9a7f"}
    assert max(sum(other["began"] <= each["began"] < other["ended"] for other in trials) for each in trials) <= 2
    assert place.is_cluster or len({each["gpu"] for each in trials} - {None}) == 2
    assert place.is_cluster or all(first["gpu"] != second["gpu"] for first, second in together)
    assert [each["models"] for each in notes(place, "evaluate")] == [["first at 0.5"] * 2]
    assert "planted-9a7f" not in project.transcript + project.state_file().read_text()


def test_the_sweeps_name_stands_for_its_trials(place):
    project = place.project
    project.trainup("wait", "evaluate", "--timeout", "2m")

    ended = statuses(place, "wait", "train", "--keep-going")
    rows = statuses(place, "history", "train", "--sort", "val_loss")
    series = statuses(place, "metrics", "train")

    assert [name for name, each in ended.items() if each["state"] != "succeeded"] == ["train-lr-0.2"]
    assert [name for name, each in ended.items() if each["best"]] == ["train-lr-0.5"]
    assert [row["job"] for row in rows[:3]] == ["train-lr-0.2", "train-lr-0.5", "train-lr-0.6"]
    assert sorted(series) == [f"train-lr-{rate}:1" for rate in RATES]
    project.assert_settled()


def test_an_edit_to_the_evaluation_runs_only_that(place):
    edit(place, "evaluate.py", "VERSION = 1", "VERSION = 2")
    up_and_wait(place)

    assert counts(place) == [1, 8, 2] and notes(place, "evaluate")[-1]["version"] == 2


def test_a_ninth_value_runs_one_trial_and_then_the_evaluation(place):
    configure(place, [*RATES, "0.52"])
    said = up_and_wait(place)

    assert counts(place) == [1, 9, 3] and notes(place, "evaluate")[-1]["models"] == ["first at 0.52"] * 2
    assert "evaluate runs again, since it reads from train, and train-lr-0.52 has changed" in said


@pytest.mark.extended_on_trainer
def test_an_edit_to_prepare_runs_all(place):
    edit(place, "prepare.py", '"first"', '"second"')
    up_and_wait(place)

    assert counts(place) == [2, 18, 4] and notes(place, "evaluate")[-1]["models"] == ["second at 0.52"] * 2


def test_a_failed_step_leaves_the_others_queued_where_they_can_be_stopped_and_removed(place):
    project, before = place.project, counts(place)
    place.volume_file("set/go").unlink()
    edit(place, "prepare.py", 'Path("data").mkdir()', "sys.exit(3)")
    configure(place, RATES[2:6])
    project.up()
    place.volume_file("set/go").touch()

    said = project.trainup("wait", "--keep-going", "--timeout", "3m", code=1)
    project.trainup("stop", "train-lr-0.3")
    configure(place, RATES[2:5])
    project.up()

    assert "it waits for prepare, which failed" in said
    assert {name: each["state"] for name, each in statuses(place, "status").items()} == {
        "prepare": "failed",
        "train-lr-0.3": "stopped",
        "train-lr-0.4": "queued",
        "train-lr-0.5": "queued",
        "evaluate": "queued",
    }
    assert counts(place)[1:] == before[1:]


@pytest.mark.extended_on_trainer
@pytest.mark.parametrize(("gpu", "settings"), [(0, {"parallel": 1}), (1, {})], ids=["parallel", "gpus"])
def test_trials_of_two_nodes_take_turns(place, gpu, settings):
    name, line = f"pair{gpu}", 'cd "$TRAINUP_OUTPUT"; date +%s > "pair-$PET_NODE_RANK"; sleep 3; : ${matrix.n}'
    job = {"command": ["sh", "-c", line], "nodes": 2, "resources": {"gpu": gpu}, "matrix": {"n": [1, 2, 3]}}
    configure(place, RATES[2:5], **{name: {**job, **settings}})

    place.project.up()
    ended = statuses(place, "wait", name, "--timeout", "6m")

    began = sorted(
        [int(each.read_text()) for each in place.path(run["output"]).glob("pair-*")] for run in ended.values()
    )
    assert [len(each) for each in began] == [2, 2, 2]
    assert all(min(later) >= max(earlier) + 3 for earlier, later in pairwise(began))


def test_destroy_takes_what_is_queued_along_and_the_numbers_go_on(place):
    project, last = place.project, statuses(place, "status")["train-lr-0.4"]["execution"]
    project.destroy()

    place.assert_inventory(place.inventory_with_gpus)
    rows = statuses(place, "history", "train-lr-0.4")
    assert (rows[-1]["execution"], rows[-1]["state"], rows[0]["state"]) == (last, "stopped", "succeeded")
