import pytest

from ..hosts import FOURTH, PLANS
from ..hosts.conftest import new_project, project  # noqa: F401
from . import start


@pytest.fixture(scope="package")
def lab():
    with start("swarm", (*PLANS, FOURTH)) as started:
        yield started
