import pytest


@pytest.fixture(scope="session", autouse=True)
def data_home(tmp_path_factory):
    """So that no test leaves a project's store in the home of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data-home")))
        yield
