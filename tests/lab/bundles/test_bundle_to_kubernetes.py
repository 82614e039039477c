"""A bundle brings an empty cluster up whose mirror is empty too."""

import pytest

from trainup.images import builds
from trainup.spec.images import Image

from .. import kube
from ..kube import images
from ..kube.node import MIRROR
from ..registry import busybox_layer
from . import far_side, index_of, near_side, python_image, timed

pytestmark = pytest.mark.extended
SITE = f"{MIRROR}/site"
OWN_IMAGE = {"dockerfile": "image/Dockerfile", "registry": "ghcr.io/team"}


def test_a_bundle_installs_the_operator_and_all_reduces(tmp_path):
    bundle = tmp_path / "dev.tar"
    jobs = {
        "allreduce": {"script": "payloads/allreduce.py", "nodes": 2, "image": "pytorch/pytorch:lab"},
        "built": {"command": ["python", "-c", "print(6 * 7)"], "image": "own"},
    }
    jobs = {name: {**job, "procsPerNode": 1, "wait": "finished"} for name, job in jobs.items()}
    with kube.start("operator", controllers=[]) as lab:
        settings = {key.removeprefix("trainup:"): value for key, value in lab.config.items()}
        settings |= {"mirrors": {"*": SITE}, "images": {"own": OWN_IMAGE}}
        with near_side(lab, tmp_path) as (near, internet):
            images.stock(internet, kube.CONTROLLERS["operator"])
            internet.add_for_platforms("kubeflow/kubectl-delivery:latest", [busybox_layer()])
            near.create(jobs, **settings).add_payloads()
            near.write("image/Dockerfile", "FROM python:3\nCOPY . /app\n")
            (near.folder / "image/empty").mkdir()
            built = builds.read("own", Image(**OWN_IMAGE), near.folder, lambda _: False)
            layers, config = python_image()
            internet.add(f"team/own:{built.tag}", layers, **config)
            timed(near.trainup, "bundle", "create", str(bundle))
            published, carried = internet.tags(), index_of(near, bundle)["images"]
        assert not any(name.startswith("site/") for name in lab.registry.tags())

        far = far_side(lab, bundle, KUBECONFIG=lab.env["KUBECONFIG"])
        assert "Would copy docker.io/library/alpine:3.10 from the bundle" in far.preview()
        timed(far.up)
        runs = far.runs()
        assert (runs["allreduce"]["state"], runs["allreduce"]["metrics"]["sum"]) == ("succeeded", 3)
        assert "42" in far.trainup("logs", "built")
        mirrored = lab.registry.tags()
        paths = [name.partition("/")[2] for name in carried]
        assert len(paths) == 5 and all(mirrored[f"site/{path}"] == published[path] for path in paths)
        assert all(image.startswith(SITE) for image in lab.node.pulled_images() if "pause" not in image)

        asked = lab.registry.requests("HEAD") + lab.registry.requests("GET")
        far.assert_settled()
        assert lab.registry.requests("HEAD") + lab.registry.requests("GET") == asked
        far.destroy()
        assert "kubeflow.org" not in lab.node.kubectl("get", "crd", "-oname")
