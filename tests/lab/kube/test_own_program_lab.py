"""A program of the user's own under Trainer, with `trainup doctor` before and after."""

import pytest

from tests.support import project_in

from .. import kube
from .test_doctor_lab import JOB, doctor

pytestmark = pytest.mark.extended

PROGRAM = f"""
import pulumi, trainup

target = trainup.TrainingTarget("target")
settings = {JOB | {"wait": "finished"}!r}
first = trainup.TrainingJob("first", trainup.TrainingJobArgs(target, settings))
options = pulumi.ResourceOptions(depends_on=first)
second = trainup.TrainingJob("second", trainup.TrainingJobArgs(target, settings), options)
pulumi.export("state", second.state)
"""


def test_jobs_of_ones_own_program_run_under_trainer(tmp_path):
    with kube.start("trainer") as lab, project_in(lab, tmp_path, jobs={"train": JOB}) as project:
        assert ("capacity", "train fits") in doctor(project, 0, "ok")

        project.set_jobs({})
        project.write("__main__.py", PROGRAM)
        project.up()
        assert project.pulumi("stack", "output", "state").strip() == "succeeded"
        project.assert_settled()

        project.set_jobs({"large": JOB | {"resources": {"memory": "1Ti"}}})
        assert [check for check, _ in doctor(project, 1)] == ["capacity"]
        project.destroy()
        assert lab.node.get("pods", "--all-namespaces", "--selector=trainup/job")["items"] == []
