import os
from pathlib import Path

import pytest

from tests.support import Project
from trainup.node.launch import verbs


@pytest.fixture
def project(tmp_path):
    """Not yet created. Its path has a space and a # in it, so that every test covers those."""
    made = Project(tmp_path / "my project #1")
    yield made
    made.close()
    for runs in [Path(folder, "runs") for folder, below, _ in os.walk(tmp_path) if "runs" in below]:
        for job in filter(Path.is_dir, runs.iterdir()):
            verbs.close(str(runs.parent), job.name)
