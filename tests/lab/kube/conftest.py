import pytest

from .users import inventory


@pytest.fixture(scope="module")
def empty(lab):
    """The inventory of the file's cluster, before any stack has touched it."""
    return inventory(lab.node)
