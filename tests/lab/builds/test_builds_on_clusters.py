"""Built images on a swarm and on Kubernetes."""

import pytest
import yaml

from tests.support import CHECKOUT, project_in

from .. import hosts, kube, packages, swarm
from ..hosts.checks import hosts_project
from ..kube.node import ADDRESS, MIRROR
from ..registry import PrivateRegistry, busybox_layer, layer, torch_layer
from . import add_engine, package_mirrors

pytestmark = pytest.mark.extended


def private_mirror(lab, address, wheels=None):
    keys = PrivateRegistry(lab.sandbox, f"{address}:5001").ca.parent
    return package_mirrors.serve(lab.sandbox, f"{address}:8443", keys, wheels)


def way_to_torch():
    """The lab's torch may lie under /root, which Debian's layer closes to the job's user."""

    def write(tar):
        top = packages.torch_env().parts[1]
        packages.run(["tar", "-C", "/", "--no-recursion", "--mode=755", "-cf", tar, top])

    return layer("way-to-torch", write, str(packages.torch_env()))


def test_the_swarm_examples_recipe_runs_deepspeed_and_a_swarm_needs_no_registry(tmp_path):
    example = yaml.safe_load((CHECKOUT / "examples/swarm.yaml").read_text())["config"]
    recipe, wheels = example["trainup:images"]["deepspeed"], package_mirrors.deepspeed_index()
    with swarm.start("swarm", hosts.PLANS[:2]) as lab:
        add_engine(lab, hosts.docker_seed())
        mirrors = private_mirror(lab, hosts.LAPTOP, wheels)
        path = f"PATH={packages.torch_env()}/bin:/usr/sbin:/usr/bin"
        # Under the second name too, so that the push need not pack torch again.
        for name in (recipe["base"], "team/deepspeed:base"):
            lab.registry.add(
                name, [busybox_layer(), torch_layer(), package_mirrors.debian_layer(), way_to_torch()], Env=[path]
            )
        lab.registry.add("library/debian:12", [package_mirrors.debian_layer()], Env=["PATH=/usr/bin"])
        project = hosts_project(lab, tmp_path)
        with_deepspeed = mirrors | {"pipIndex": mirrors["pipIndex"].removesuffix("pypi") + "more"}
        project.config["trainup:images"] = {
            "deepspeed": recipe | {"mirrors": with_deepspeed, "registry": f"{hosts.REGISTRY}/team"},
            "small": {"base": "debian:12", "pip": "labextra", "mirrors": mirrors},
        }
        project.jobs["zero"] = example["trainup:jobs"]["zero"] | {"nodes": 2, "resources": {"gpu": 0}}
        project.jobs["small"] = {"command": "python3 -c 'import labextra'", "image": "small", "nodes": 2}
        project.jobs["small"]["wait"] = "finished"

        assert "images.small: loading it onto h" in project.up()

        runs = project.runs()
        assert (runs["zero"]["metrics"]["worldSize"], runs["zero"]["metrics"]["error"] < 0.05) == (2, True)
        assert runs["small"]["state"] == "succeeded"
        project.env["DOCKER_HOST"] = "unix:///run/nothing.sock"
        project.assert_settled()
        project.destroy()


def test_a_pod_pulls_a_built_image_by_its_digest(tmp_path):
    job = {"command": "python3 -c 'import labextra'", "image": "mine", "wait": "finished"}
    with kube.start("operator") as lab:
        add_engine(lab)
        lab.registry.add("library/debian:12", [package_mirrors.debian_layer()], Env=["PATH=/usr/bin"])
        images = {"mine": {"base": "debian:12", "pip": "labextra", "mirrors": private_mirror(lab, ADDRESS)}}
        mirrors = lab.config["trainup:mirrors"] | {"trainup.internal": f"{MIRROR}/built"}
        with project_in(lab, tmp_path, jobs={"j": job}, images=images, mirrors=mirrors) as project:
            project.up()

            assert project.runs()["j"]["state"] == "succeeded"
            [(name, digest)] = [each for each in lab.registry.tags().items() if each[0].startswith("built/mine:")]
            assert f"{MIRROR}/{name}@{digest}" in lab.node.kubectl("get", "pytorchjobs", "-A", "-oyaml")
            pushes = lab.registry.requests("PUT")
            project.assert_settled()
            assert lab.registry.requests("PUT") == pushes
