import subprocess

import pytest

from trainup.cli.init import create
from trainup.project.files import Project
from trainup.spec.problems import Refusal


@pytest.mark.parametrize(("folder", "name"), [("my run", "my-run"), ("2026", "train-2026"), ("训练", "train")])
def test_a_new_project_has_working_commands(tmp_path, folder, name):
    create(tmp_path / folder)
    assert Project.around(tmp_path / folder).name == name
    rendered = subprocess.run([".venv/bin/trainup", "render"], cwd=tmp_path / folder, capture_output=True, text=True)
    assert "script: classifier.py" in rendered.stdout, rendered.stderr


def test_a_second_init_keeps_every_edit(tmp_path):
    create(tmp_path)
    (tmp_path / "payloads/allreduce.py").write_text("mine")
    create(tmp_path)
    assert (tmp_path / "payloads/allreduce.py").read_text() == "mine"


@pytest.mark.parametrize("mine", ["__main__.py", ".venv/pyvenv.cfg"])
def test_nothing_of_the_users_is_overwritten(tmp_path, mine):
    (tmp_path / mine).parent.mkdir(exist_ok=True)
    (tmp_path / mine).write_text("mine")
    with pytest.raises(Refusal):
        create(tmp_path)
    assert [path for path in tmp_path.glob("**/*") if path.is_file()] == [tmp_path / mine]
    assert (tmp_path / mine).read_text() == "mine"


def test_in_a_repository_git_ignores_the_virtualenv_and_it_has_torchrun(tmp_path):
    (tmp_path / ".gitignore").write_text("*.bin\n")
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    create(tmp_path)
    assert ".venv" not in subprocess.check_output(["git", "status", "--short"], cwd=tmp_path, text=True)
    assert "usage: torchrun" in subprocess.check_output([tmp_path / ".venv/bin/torchrun", "--help"], text=True)
