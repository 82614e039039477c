import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from trainup import store
from trainup.spec.problems import Refusal


@pytest.fixture
def project(tmp_path, monkeypatch):
    """As an earlier release has left it."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    (tmp_path / "project/.trainup/demo/dev").mkdir(parents=True)
    (tmp_path / "project/.trainup/demo/dev/model.pt").write_text("three days")
    store.create(tmp_path / "project")
    return tmp_path / "project"


def model(project):
    assert store.find(project)
    return project / ".trainup/demo/dev/model.pt"


def copied(project, name="copy"):
    subprocess.run(["cp", "-a", project, project.with_name(name)], check=True)
    return project.with_name(name)


def test_it_is_found_again_after_a_move_and_a_clean(project):
    place = model(project).resolve()
    moved = project.rename(project.with_name("moved"))
    shutil.rmtree(moved / ".trainup")
    assert model(moved).resolve() == place and not place.is_relative_to(moved)


@pytest.mark.parametrize("original_is", ["there", "renamed", "archived", "cleaned"])
def test_a_copy_gets_its_own(project, original_is):
    copy = copied(project)
    if original_is == "renamed":
        project = project.rename(project.with_name("renamed"))
    elif original_is == "archived":
        project.with_name("archive").mkdir()
        project = project.rename(project.with_name("archive") / "project")
    elif original_is == "cleaned":
        shutil.rmtree(project / ".trainup")
    assert model(copy).read_text() == "three days"
    model(copy).write_text("four days")
    assert model(project).read_text() == "three days"
    assert store.owner(store.find(copy)) != store.owner(store.find(project))


def test_a_project_that_is_restored_in_its_place_keeps_it(project):
    place, backup = store.find(project), copied(project)
    shutil.rmtree(project)
    assert store.find(backup.rename(project)) == place


def test_a_project_that_is_brought_to_another_machine_with_its_store_keeps_it(project, tmp_path, monkeypatch):
    there, brought = copied(project), copied(tmp_path / "data", "their-data") / "trainup" / store.find(project).name
    for folder in (project, tmp_path / "data"):
        shutil.rmtree(folder)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "their-data"))
    assert store.find(there) == brought and model(there).read_text() == "three days"


def test_a_project_that_was_moved_to_another_disk_keeps_it_also_after_a_clean(project):
    place = store.find(project)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as disk:
        moved = Path(shutil.move(project, disk))
        assert store.find(moved) == place
        shutil.rmtree(moved / ".trainup")
        assert model(moved).read_text() == "three days"


def test_what_a_job_saved_by_the_old_path_while_the_link_was_gone_is_taken_in(project):
    shutil.rmtree(project / ".trainup")
    (project / ".trainup/demo/dev/outputs/job/1").mkdir(parents=True)
    (project / ".trainup/demo/dev/outputs/job/1/last.pt").write_text("one more step")
    assert model(project).read_text() == "three days"
    assert (store.find(project) / "demo/dev/outputs/job/1/last.pt").read_text() == "one more step"


def test_a_new_folder_in_the_place_of_a_deleted_one_starts_afresh(project):
    shutil.rmtree(project)
    project.mkdir()
    assert store.find(project) is None


def test_a_copy_has_only_the_stacks_whose_runs_were_copied(project):
    store.keep(project, project / ".trainup/.pulumi")
    (stacks := project / ".trainup/.pulumi/stacks/demo").mkdir(parents=True)
    for name, inputs in {"near": {"root": ".trainup/demo/near"}, "apart": {"root": "/big/demo"}, "far": {}}.items():
        resources = [{"type": "some:kind:Run", "custom": True, "inputs": inputs}]
        (stacks / f"{name}.json").write_text(json.dumps({"checkpoint": {"latest": {"resources": resources}}}))
    states = (store.find(copied(project)) / ".pulumi/stacks/demo").iterdir()
    assert [file.stem for file in states if "some:kind" in file.read_text()] == ["near"]


def test_a_project_that_came_without_its_store_does_not_start_afresh_unasked(project):
    store.keep(project, project / ".trainup/.pulumi")
    shutil.rmtree(store.find(project))
    with pytest.raises(Refusal, match="which is not there"):
        store.find(project)


def test_it_lies_beside_the_project_where_the_home_is_on_another_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", "/dev/trainup")
    (tmp_path / "repository/.git").mkdir(parents=True)
    (tmp_path / "repository/project").mkdir()
    assert store.create(tmp_path / "repository/project").parent == tmp_path / ".trainup-data"
