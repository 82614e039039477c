"""The example, through `trainup render`."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

CHECKOUT = Path(__file__).parents[3]


@pytest.fixture
def render(tmp_path):
    shutil.copy(CHECKOUT / "Pulumi.yaml", tmp_path)
    shutil.copytree(CHECKOUT / "payloads", tmp_path / "payloads")

    def run(edit=lambda config: None):
        stack = yaml.safe_load((CHECKOUT / "examples/swarm.yaml").read_text())
        edit(stack["config"])
        (tmp_path / "Pulumi.prod.yaml").write_text(yaml.safe_dump(stack))
        command = [sys.executable, "-m", "trainup.cli", "render", "--stack", "prod"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def test_each_job_is_a_stack_file_with_a_service_for_each_node(render):
    def edit(config):
        config["trainup:target"] |= {"network": {"encrypted": True}, "docker": {"mounts": [{"path": "/a/$b{{c}}"}]}}

    stacks = {each["x-trainup"]["request"]["job"]: each for each in yaml.safe_load_all(render(edit).stdout)}

    assert sorted(stacks) == ["desk", "mnist", "zero"]
    assert stacks["mnist"]["networks"]["default"]["driver_opts"] == {"encrypted": ""}
    last = stacks["mnist"]["services"]["node-2"]
    assert last["image"].startswith("registry.example.com:2443/pytorch/pytorch:")
    assert last["deploy"]["placement"]["constraints"] == ["node.id == <gpu3>"]
    [reservation] = last["deploy"]["resources"]["reservations"]["generic_resources"]
    assert reservation["discrete_resource_spec"] == {"kind": "GPU", "value": 2}
    assert last["volumes"][1]["source"] == '/a/$$b{{"{{"}}c}}'


def test_problems_in_held_jobs_are_reported_together(render):
    def edit(config):
        jobs = config["trainup:jobs"]
        jobs["desk"]["wait"], jobs["zero"]["hold"], jobs["mnist"]["after"] = "finished", True, ["desk"]

    said = render(edit).stderr

    assert all(path in said for path in ("jobs.desk.wait", "jobs.zero.hold", "jobs.mnist.after"))
