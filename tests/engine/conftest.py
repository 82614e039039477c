import pytest

from trainup.targets.local.observe import LocalObserver

from .harness import Project


@pytest.fixture
def project(tmp_path):
    """Not yet created. Its path has a space and a # in it, so that every test covers those."""
    made = Project(tmp_path / "my project #1")
    yield made
    made.close()
    for runs in tmp_path.glob("*/.trainup/*/*/runs"):
        observer = LocalObserver(runs.parent)
        for status in observer.statuses().values():
            if not status.ended:
                observer.stop(status)
