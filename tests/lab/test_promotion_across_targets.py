"""One project and one job, promoted from this machine to SSH hosts to a cluster."""

import pytest

from tests.support import Project

from . import packages, scenarios

pytestmark = pytest.mark.extended

TRAIN = """
import json, os, sys
with open(os.path.join(os.environ["TRAINUP_OUTPUT"], "metrics.json"), "w") as file:
    json.dump({"score": 0.5, "build": os.environ.get("BUILD", "first")}, file)
sys.exit(int(os.environ.get("EXIT", 0)))
"""
IMAGE = "pytorch/pytorch:lab"
OURS = {"PULUMI_CONFIG_PASSPHRASE": "the same for all stacks"}


def move_into(lab, project, stack, **settings):
    """A new stack with the lab's settings, and all commands from now on inside the lab."""
    project.env = lab.environment() | OURS | {"PULUMI_HOME": project.env["PULUMI_HOME"]}
    project.sandbox = lab.sandbox
    project.pulumi("stack", "init", stack)
    project.set(stack, **{key.removeprefix("trainup:"): value for key, value in lab.config.items()} | settings)


def test_from_local_to_hosts_to_trainer(tmp_path):
    project = Project(tmp_path / "project")
    project.env |= OURS
    project.write("code/train.py", TRAIN)
    project.create({"job": {"script": "code/train.py", "image": IMAGE, "wait": "finished"}})
    project.set(overrides={"job": {"env": {"EXIT": "1"}}})
    project.refused()

    with scenarios.start("cpu-hosts") as lab:
        move_into(lab, project, "rack", promoteFrom="dev", volumes=None, overrides={"job": {"nodes": 2}})
        assert "this release failed in dev" in project.refused()
        project.set(overrides=None)
        project.up("--stack", "dev")
        assert "only its code is promoted" in project.trainup("promote", "dev", "rack", "--yes")
        assert (project.runs()["job"]["state"], project.runs()["job"]["worldSize"]) == ("succeeded", 2)

    with scenarios.start("trainer") as lab:
        move_into(lab, project, "cluster", promoteFrom={"stack": "rack", "gates": {"job": {"score": 0.6}}})
        assert "it was 0.5 in rack, and must be at least 0.6" in project.refused()
        project.set("cluster", promoteFrom="rack")
        project.write("code/train.py", TRAIN + " ")
        assert "changed train.py" in project.refused()
        project.write("code/train.py", TRAIN)
        project.up()
        passed = project.runs()["job"]
        assert (passed["state"], passed["metrics"]["build"]) == ("succeeded", "first")

        lab.registry.add_torch(IMAGE, Env=[f"PATH={packages.torch_env()}/bin:/bin", "BUILD=second"])
        always = {"job": {"kubernetes": {"podPatch": {"containers": [{"name": "node", "imagePullPolicy": "Always"}]}}}}
        data = lab.config["trainup:volumes"]["data"]
        volumes = {"data": data | {"hostPath": data["hostPath"] + "-prod"}}
        move_into(
            lab,
            project,
            "prod",
            target={"kind": "kubernetes"},
            volumes=volumes,
            overrides=always,
            promoteFrom="cluster",
        )
        assert "runs here in the same image" in project.up()
        assert (project.runs()["job"]["release"], project.runs()["job"]["metrics"]) == (
            passed["release"],
            passed["metrics"],
        )

        project.set("prod", promoteFrom=None, overrides={"job": always["job"] | {"run": 2}})
        project.up()
        assert project.runs()["job"]["metrics"]["build"] == "second"
