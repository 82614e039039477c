"""A week of research on each target. The tests build on each other."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import until

from . import places

pytestmark = pytest.mark.slow
place = places.fixture()


def git(place, *words):
    who = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    done = subprocess.run(["git", *who, *words], cwd=place.project.folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def configure(place, words, **settings):
    job = {"command": "python train.py", "code": ".", "args": f"config/small.py {words}", "nodes": 2, "stopGrace": 5}
    place.project.set_jobs({"train": {**job, "wait": "finished", **place.job_settings, **settings}})


def previewed(place, changes):
    """What a preview says with these files, which are then put back."""
    paths = {place.project.folder / name: text for name, text in changes.items()}
    before = {path: path.read_text() for path in paths if path.exists()}
    for path, text in paths.items():
        path.write_text(before.get(path, "") + text)
    said = " ".join(place.project.preview().split())
    for path in paths:
        path.write_text(before[path]) if path in before else path.unlink()
    return said


def history(place, *words):
    return place.project.trainup("history", *words, "--json", data=True)


def test_only_an_edit_to_what_the_run_used_runs_it_again(place):
    project = place.project
    shutil.copytree(Path(__file__).with_name("research"), project.folder, dirs_exist_ok=True)
    files = {"README.md": "A modle", "sample.py": "import model", "config/small.py": "STEPS = 20", "shards/0": ""}
    for name, text in {**files, ".gitignore": ".venv\n", "docs/plan.md": ""}.items():
        project.write(name, text + "\n")
    configure(place, 0.1)
    git(place, "init", "-q")
    git(place, "add", "-A")
    git(place, "commit", "-qm", "first")
    project.up()

    for name in ("README.md", "sample.py", "NOTES.md", "docs/ideas.md", "config/large.py"):
        project.write(name, "# edited\n")
    said = project.assert_settled()
    # As in another clone, which has only the target to go by.
    project.env["XDG_CACHE_HOME"] = str(project.folder.parent / "another-cache")
    edited = previewed(place, {"model.py": "# edited\n", "config/small.py": "# edited\n", "shards/1": ""})
    del project.env["XDG_CACHE_HOME"]

    assert "train is kept" in said and "NOTES.md, README.md, config/large.py, docs/ideas.md, sample.py" in said
    assert "config/small.py, model.py (changed, and used by the run); shards/1 (new, and in a folder" in edited
    assert project.status("train")["metrics"] == {"loss": 0.15}


def test_history_diff_and_pull_tell_the_best_run_after_destroy(place, tmp_path):
    project, first = place.project, git(place, "rev-parse", "HEAD")
    git(place, "add", "-A")
    git(place, "commit", "-qm", "second")
    exact = (project.folder / "model.py").read_text().replace("1 / step", "2 / step")
    project.write("model.py", exact)
    configure(place, 0.2)
    project.up()
    git(place, "checkout", "model.py")
    configure(place, 0.4)
    project.up()
    project.destroy()

    rows = history(place, "--sort", "loss")
    diff = project.trainup("diff", "train:1", "train:2")
    project.trainup("pull", "train:2", "best")
    again = project.trainup("pull", "train:2", "best")
    series = project.trainup("metrics", "train:1", "train:2", "--json", data=True)

    second, best = git(place, "rev-parse", "HEAD"), project.folder / "best"
    assert [(row["execution"], row["commit"], row["dirty"], row["metrics"]["loss"]) for row in rows] == [
        (2, second, True, 0.1),
        (1, first, False, 0.15),
        (3, second, False, 0.25),
    ]
    for row in rows:
        assert (row["state"], row["attempt"], row["python"][:2], row["torch"][:2]) == ("succeeded", 1, "3.", "2.")
        assert len(row["hosts"]) == (1 if place.kind == "local" or place.is_cluster else 2)
        assert bool(row["imageDigest"]) == (place.kind not in ("local", "cpu-hosts"))
    assert "config/small.py 0.1" in diff and "+    return abs(rate - 0.2) + 2 / step" in diff
    assert ((best / "code/model.py").read_text(), (best / "output/report.txt").read_text()) == (exact, "rate 0.2")
    assert [each.read_text() for each in (best / "cwd").rglob("*") if each.is_file()] == ["rate 0.2\n" * 100_000]
    assert ": 0 fetched" in again
    assert [series[run]["loss"]["points"][1] for run in ("train:1", "train:2")] == [[2, 0.6], [2, 1.0]]


def test_prune_deletes_what_was_chosen_and_nothing_else(place):
    project, folders = place.project, {row["execution"]: place.path(row["cwd"]) for row in history(place)}

    assert "Nothing was deleted" in project.trainup("prune", "train", input="n\n", code=1)
    assert all(folder.exists() for folder in folders.values())
    project.trainup("prune", "train:1", input="y\n")

    assert [row["execution"] for row in history(place)] == [2, 3]
    assert [number for number, folder in folders.items() if folder.exists()] == [2, 3]


@pytest.mark.extended_on_trainer
def test_a_stopped_run_stays_stopped_though_it_was_looked_at(place):
    project = place.project
    configure(place, "0.3 wait", wait="started")
    project.up()
    until(lambda: project.trainup("logs", "train").count("waiting") == 2, 180, interval=1)

    project.trainup("pull", "train", "now")
    project.trainup("metrics", "train")
    project.trainup("stop", "train")
    project.write("README.md", "edited again")
    project.write("docs/more.md", "")

    assert (project.folder / "now/cwd/out/my ckpt.pt").read_text() == "rate 0.3\n" * 100_000
    assert "train is kept" in project.assert_settled()
    assert project.status("train")["metrics"] == {"loss": 0.15}


@pytest.mark.extended_on_trainer
def test_after_a_failure_any_new_file_counts_and_rerun_needs_no_edit(place):
    project = place.project
    configure(place, "0.3 fail")
    project.refused()
    until(lambda: "train is kept" in previewed(place, {"README.md": "more"}), 60, interval=2)
    assert "missing.txt (new since the run failed)" in previewed(place, {"missing.txt": ""})

    project.trainup("rerun", "train", "--resume", code=1)

    before, after = history(place)[-2:]
    assert (after["execution"], after["id"], after["cwd"]) == (before["execution"] + 1, before["id"], before["cwd"])
    assert "runs again" not in project.preview()


@pytest.mark.extended_on_trainer
def test_the_history_has_the_restarts_and_what_an_earlier_attempt_used(place):
    project, line = place.project, 'test -e "tried-$PET_NODE_RANK" || { touch "tried-$PET_NODE_RANK"; cat sample.py; }'
    once = "if [ $PET_NODE_RANK = 0 ] && [ ! -e failed ]; then sleep 3; touch failed; exit 9; fi; sleep 5"
    configure(place, "", command=["sh", "-c", f"{line}; {once}"], args=[], restarts=1)
    project.up()

    [row] = history(place, "train")[-1:]
    assert (row["attempt"], ["exited with code 9" in each["cause"] for each in row["restarts"]]) == (2, [True])
    assert "because of sample.py (changed, and used by the run)." in previewed(
        place, {"sample.py": "#", "model.py": "#"}
    )


@pytest.mark.extended_on_trainer
def test_with_no_volume_each_node_tells_of_its_own_folders(place):
    project, line = (
        place.project,
        'echo "$PET_NODE_RANK" >"mine-$PET_NODE_RANK"; [ $PET_NODE_RANK = 0 ] || cat sample.py',
    )
    project.destroy()
    project.set(volumes=None)
    configure(place, "", command=["sh", "-c", line], args=[], keepOutput=False)
    project.up()

    assert "because of sample.py (changed, and used by the run)." in previewed(
        place, {"sample.py": "#", "model.py": "#"}
    )
    project.trainup("pull", "train", "apart")
    pulled = sorted(str(each.relative_to(project.folder / "apart")) for each in project.folder.glob("apart/**/mine-*"))
    apart = ["cwd/mine-0", "cwd/mine-1" if place.kind == "local" else "node-1/cwd/mine-1"]
    assert pulled == ([] if place.is_cluster else apart) and (project.folder / "apart/code/model.py").exists()
