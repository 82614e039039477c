"""What is imported renders to objects like its own. This needs the upstream manifests, and no cluster."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support import CHECKOUT, Project

from . import LabUnavailable
from .kube import UPSTREAM

SAMPLES = CHECKOUT / "tests/unit/importing"


@pytest.fixture
def rendered(tmp_path):
    if not UPSTREAM.is_dir():
        raise LabUnavailable(f"needs the manifests in {UPSTREAM}")
    project = Project(tmp_path / "project")
    project.env["TRAINUP_MANIFESTS"] = str(UPSTREAM)
    project.set_jobs({})

    def of(sample):
        project.run("sh", "-c", 'trainup import "$0" > Pulumi.dev.yaml', str(SAMPLES / sample))
        objects = yaml.load_all(project.trainup("render", "--stack", "dev"), yaml.CSafeLoader)
        return list(filter(None, objects)), list(yaml.safe_load_all(Path(SAMPLES, sample).read_text()))

    return of


def test_a_pytorchjob_with_its_claim(rendered):
    objects, (claim, job) = rendered("pytorchjob.yaml")
    ours = {each["kind"]: each for each in objects if each["metadata"].get("namespace") == "research"}
    assert {key: ours["PersistentVolumeClaim"]["spec"][key] for key in claim["spec"]} == claim["spec"]
    for role, theirs in job["spec"]["pytorchReplicaSpecs"].items():
        own = ours["PyTorchJob"]["spec"]["pytorchReplicaSpecs"][role]
        pod, their_pod = own["template"]["spec"], theirs["template"]["spec"]
        [container] = pod["containers"]
        assert (own["replicas"], container["image"]) == (theirs["replicas"], their_pod["containers"][0]["image"])
        assert all(pod[key] == their_pod[key] for key in ("nodeSelector", "priorityClassName"))
        assert container["resources"]["limits"] == {"cpu": "1", "memory": "2Gi"}
        assert their_pod["containers"][0]["env"][-1] in container["env"]
        assert {"/data", "/dev/shm"} <= {mount["mountPath"] for mount in container["volumeMounts"]}
    delivered = json.dumps([each for each in objects if each["kind"] == "ConfigMap"])
    assert all(word in delivered for word in ("/data/tagger.py", "1e-3", "0755", "/data/results/a b"))


def test_a_runtime(rendered):
    objects, [theirs] = rendered("runtime.yaml")
    [ours] = (each for each in objects if each["metadata"]["name"] == "torch-gang")
    assert (ours["kind"], ours["spec"]) == (theirs["kind"], theirs["spec"])
    assert theirs["metadata"]["labels"].items() <= ours["metadata"]["labels"].items()
    assert not {"uid", "resourceVersion", "finalizers"} & set(ours["metadata"])
