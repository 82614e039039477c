"""The three ways in: a fresh clone, the wheel, and a git URL."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import BIN, CHECKOUT, Project, clean_environment

pytestmark = pytest.mark.slow


@pytest.fixture
def user(tmp_path):
    """A shell with nothing of ours on its PATH."""
    env = clean_environment(tmp_path / "pulumi-home")
    env["PATH"] = os.pathsep.join(folder for folder in env["PATH"].split(os.pathsep) if folder != str(BIN))
    env.pop("VIRTUAL_ENV", None)
    shell = Project(tmp_path, env)
    yield shell
    shell.close()


@pytest.fixture
def clone(user):
    """Of the files as they are now, committed or not."""
    folder = user.folder / "fresh clone"
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.run(listing, cwd=CHECKOUT, capture_output=True, text=True, check=True).stdout.split("\0"):
        if name and os.path.lexists(CHECKOUT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name, follow_symlinks=False)
    git = ("git", "-C", str(folder), "-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (("init",), ("add", "."), ("commit", "--no-gpg-sign", "-m", "All")):
        user.run(*git, *command)
    return folder


def assert_trained(user, folder):
    runs = user.run(str(folder / ".venv/bin/pulumi"), "-C", str(folder), "stack", "output", "runs", "--json", data=True)
    assert runs["allreduce"]["worldSize"] == 4
    assert runs["digits"]["metrics"]["accuracy"] >= 0.97


def install(user, requirement):
    user.run(sys.executable, "-m", "venv", "--without-pip", "tools")
    user.run(str(BIN / "uv"), "pip", "install", "--compile-bytecode", "--python", "tools/bin/python", requirement)


def follow_init(user, code=0):
    printed = user.run("tools/bin/trainup", "init", "my first run")
    commands = [line.strip() for line in printed.splitlines() if line.startswith("    ")]
    return user.run("bash", "-ec", "\n".join(commands), code=code)


def test_make_up_in_a_fresh_clone(user, clone):
    user.run("make", "-C", str(clone), "up", timeout=1800)
    assert_trained(user, clone)
    assert user.run("git", "-C", str(clone), "status", "--porcelain") == ""


def test_the_wheel_needs_torch_only_to_run_jobs_here(user, clone):
    user.run(sys.executable, "-m", "build", "--installer", "uv", "--outdir", "dist", str(clone))
    [wheel] = user.folder.glob("dist/*.whl")
    install(user, str(wheel))
    assert "jobs on local need torch" in follow_init(user, code=None)

    install(user, f"trainup[local] @ {wheel.as_uri()}")
    follow_init(user)
    assert_trained(user, user.folder / "my first run")


@pytest.mark.extended
def test_installing_from_a_git_url(user, clone):
    install(user, f"trainup[local] @ git+{clone.as_uri()}")
    follow_init(user)
    assert_trained(user, user.folder / "my first run")
