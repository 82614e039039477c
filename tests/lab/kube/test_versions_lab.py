"""Each supported release: what is rendered for it is valid, and the newest Trainer runs it."""

import json

import pytest
import yaml

from tests.support import project_in

from .. import LabError, kube
from . import images, scripts, users
from .node import MIRROR
from .users import inventory

GANG = {"queue": "research", "networkTopology": {"mode": "hard", "highestTierAllowed": 1}}
RUNTIMES = {
    "torch-distributed": {"gang": GANG, "restarts": 2, "resources": {"cpu": 4, "gpu": 8}},
    "mine": {"basedOn": "deepspeed-distributed", "image": "example.com/mine:1"},
}
VOLUMES = {
    "data": {"mount": "/data", "size": "256Gi", "storageClass": "shared"},
    "nfs": {"nfs": {"server": "192.0.2.1", "path": "/export", "options": "nfsvers=4.1"}},
    "smb": {"smb": {"source": "//192.0.2.1/data", "username": "user", "password": "password"}},
    "scratch": {"hostPath": "/srv/scratch", "node": "gpu1"},
}
PLACED = {
    "requests": {"cpu": "500m"},
    "nodeSelector": {"pool": "gpu"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}],
    "serviceAccount": "trainer",
}
FULL = {
    "script": "code/train.py",
    "nodes": 12,
    "hosts": ["gpu1", "gpu2"],
    "restarts": 3,
    "resources": {"cpu": 8, "memory": "64Gi", "gpu": 8, "shm": "16Gi"},
    "kubernetes": {**PLACED, "queue": "research", "envFromSecrets": "tokens"},
}
TRAINER_JOBS = {"full": FULL, "tune": {**scripts.TORCHTUNE, "kubernetes": scripts.TORCHTUNE["kubernetes"] | PLACED}}
RELEASES = {
    "trainer-manager-v2.1.0": ({"trainer": {"version": "v2.1.0", "runtimes": RUNTIMES}}, TRAINER_JOBS),
    "trainer-manager-v2.3.0": ({"trainer": {"version": "v2.3.0", "runtimes": RUNTIMES}}, TRAINER_JOBS),
    "training-operator-v1.8.0": ({"operator": {"gang": True}, "volcano": {"version": "v1.13.1"}}, {"full": FULL}),
}


@pytest.fixture(scope="module")
def lab():
    with kube.start("operator", controllers=[]) as started:
        yield started


def listing(objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


def validate(node, objects):
    node.kubectl("apply", "--server-side", "--dry-run=server", "--validate=strict", "-f", "-", input=listing(objects))


@pytest.mark.parametrize("release", RELEASES)
def test_every_rendered_object_passes_strict_validation(lab, tmp_path, release):
    platform, jobs = RELEASES[release]
    logins = [{"server": "example.com", "username": "user", "password": "password"}]
    target = {"kind": "kubernetes", "namespace": "validated", "registries": logins, **platform}
    with project_in(lab, tmp_path, jobs=jobs, target=target, volumes=VOLUMES) as project:
        project.write("code/train.py", "")
        rendered = list(yaml.load_all(project.trainup("render"), yaml.CSafeLoader))
    definitions = [each for each in kube.upstream(f"{release}.yaml") if each["kind"] == "CustomResourceDefinition"]
    namespaces = [each for each in rendered if each["kind"] == "Namespace"]
    lab.node.apply(*definitions, *namespaces)
    try:
        lab.node.kubectl("wait", "--for=condition=Established", "crd", "--all")
        validate(lab.node, rendered)
        workload = rendered[-1]
        assert workload["kind"] in ("TrainJob", "PyTorchJob")
        with pytest.raises(LabError, match="misspelt"):
            validate(lab.node, [{**workload, "spec": {**workload["spec"], "misspelt": 1}}])
    finally:
        lab.node.kubectl("delete", "crd", "--all")
        lab.node.kubectl("delete", "-f", "-", input=listing(namespaces))


@pytest.mark.extended
def test_a_controller_whose_image_is_missing_is_reported_and_can_be_removed(lab, tmp_path):
    """The lab has no images of Volcano, so this is as far as its installation gets."""
    before = inventory(lab.node)
    target = {"kind": "kubernetes", "volcano": {"version": "v1.13.1"}, "operator": {"gang": True}}
    with project_in(lab, tmp_path, target=target, volumes={}) as project:
        output = project.up(code=None)
        assert "Traceback" not in output
        assert "does not start" in output and f"{MIRROR}/volcanosh/vc-" in output
        project.destroy()
    users.assert_inventory(lab.node, before)


@pytest.mark.extended
def test_the_newest_trainer_installs_runs_jobs_and_goes_without_a_trace(lab, tmp_path):
    images.stock(lab.registry, ["trainer-v2.3.0", "jobset-v0.12.0"])
    before = inventory(lab.node)
    target = {"kind": "kubernetes", "trainer": {"version": "v2.3.0"}}
    pair = {"command": "python -c pass", "nodes": 2, "wait": "finished"}
    with project_in(lab, tmp_path, jobs={"pair": pair, "tune": scripts.TORCHTUNE}, target=target) as project:
        project.up()
        assert project.runs()["pair"]["state"] == "succeeded"
        users.assert_tuned(lab, project)
        project.assert_settled()
        lab.node.kubectl("scale", "deployments", "--all", "--replicas=0", "--namespace=kubeflow-system")
        project.destroy()
    users.assert_only_data_is_left(lab.node, before, "demo-dev")
