import pytest

from .checks import hosts_project


@pytest.fixture
def new_project(lab, tmp_path):
    """Makes projects on the module's lab, and destroys what a test leaves of them."""
    made = []

    def new(stack="lab", **options):
        made.append(hosts_project(lab, tmp_path / stack, stack, **options))
        return made[-1]

    yield new
    for project in reversed(made):
        if project.commands():
            project.destroy()


@pytest.fixture
def project(new_project):
    return new_project()
