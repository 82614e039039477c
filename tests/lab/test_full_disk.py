"""A disk that fills up under a project and its run."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.support import Project, until
from tests.support.jobs import shell

from .sandbox import require_root


@pytest.fixture
def disk(tmp_path):
    require_root()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "small", tmp_path], check=True)
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@contextmanager
def full(disk):
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k"], capture_output=True)
    yield
    (disk / "filler").unlink()


def test_a_full_disk_costs_only_log_lines_and_says_so(disk):
    script = """
        after() { until [ -e "$TRAINUP_OUTPUT/$1" ]; do sleep 0.05; done; }
        after first; seq 100000; touch "$TRAINUP_OUTPUT/printed"
        after second; echo with room again
        after third; seq 100000
    """
    project = Project(disk / "project").create({"job": shell(script)})
    project.up()
    output = project.store / "demo/dev/outputs/job/1"

    with full(disk):
        (output / "first").touch()
        until((output / "printed").exists)
        assert "no space left" in project.up(code=None).lower()
    (output / "second").touch()
    logs = until(lambda: "with room" in (said := project.trainup("logs")) and said)
    assert "bytes of output are missing here: No space left on device.\nwith room again" in logs

    with full(disk):
        (output / "third").touch()
        said = project.trainup("wait", "--timeout", "60")
    assert "succeeded" in said and "is missing from its log" in said
    project.up()
    assert project.runs()["job"]["state"] == "succeeded"
