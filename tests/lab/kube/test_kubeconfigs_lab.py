"""A stack belongs to its cluster, and not to the kubeconfig with which it was made."""

import os
import shutil

import pytest
import yaml

from tests.support import project_in

from .. import kube
from . import kubeconfigs, users
from .users import inventory

pytestmark = pytest.mark.extended
JOBS = {"idle": {"command": "sleep 3600", "image": "pytorch/pytorch:lab", "stopGrace": "1s", "keepOutput": False}}
TARGET = {"kind": "kubernetes", "operator": {}}


@pytest.fixture(scope="module")
def lab():
    with kube.start("operator") as started:
        yield started


def use(project, files):
    project.env["KUBECONFIG"] = os.pathsep.join(map(str, files))


def test_destroy_needs_only_some_kubeconfig_that_reaches_the_cluster(lab, empty, tmp_path):
    with project_in(lab, tmp_path, jobs=JOBS, target=TARGET, volumes={}) as project:
        use(project, first := kubeconfigs.split(lab, tmp_path / "first"))
        project.up()
        state = project.pulumi("stack", "export", "--show-secrets")
        assert yaml.safe_load(first[1].read_text())["users"][0]["user"]["client-key-data"] not in state
        assert str(tmp_path / "first") not in state
        shutil.rmtree(tmp_path / "first")

        use(project, kubeconfigs.split(lab, tmp_path / "second"))
        project.pulumi("refresh", "--yes", "--skip-preview")
        project.assert_settled()

        use(project, kubeconfigs.split(lab, tmp_path / "third", "renamed"))
        project.destroy()
        users.assert_inventory(lab.node, empty)


def test_destroy_deletes_nothing_in_another_cluster_even_after_an_up_that_was_killed(lab, empty, tmp_path):
    """The state is edited to say that the stack was made elsewhere, so this cluster is the other one."""
    with project_in(lab, tmp_path, target=TARGET, volumes={}) as project:
        project.kill_up_when(lambda: any(each["type"].endswith(":Deployment") for each in project.resources()))
        assert not any(each["type"].endswith(":Guard") for each in project.resources())
        state, ours = project.pulumi("stack", "export"), lab.node.get("namespace", "kube-system")["metadata"]["uid"]
        project.pulumi("stack", "import", input=state.replace(ours, "of-another-cluster"))
        before = inventory(lab.node)

        said = project.pulumi("destroy", "--yes", "--skip-preview", code=None)

        assert inventory(lab.node) >= before
        assert "the one in use is another" in said and "Traceback" not in said
        project.pulumi("stack", "import", input=state)
        project.destroy()
        users.assert_inventory(lab.node, empty)
