"""What the program keeps in Pulumi's state beside the output `runs`."""

from typing import Any

from ..project.identity import TARGET_TYPE
from ..runs import releases
from ..runs.lifecycle import Plan
from ..runs.releases import Release
from ..targets.backend import Resources

JOB_TYPE = "trainup:index:TrainingJob"
SECRET_TYPE = "trainup:index:Secret"


def histories_in(resources: Resources) -> dict[str, list[Release]]:
    """Each job's releases. They are outputs of the target's component, which `up` does not print."""
    stored = (each.get("outputs", {}).get("releases", {}) for each in resources if each["type"] == TARGET_TYPE)
    return {job: releases.unpack(packed) for by_job in stored for job, packed in by_job.items()}


def stack_outputs(resources: Resources) -> dict[str, Any]:
    return next((each.get("outputs", {}) for each in resources if each["type"] == "pulumi:pulumi:Stack"), {})


def earlier_work(resources: Resources) -> dict[str, Any]:
    return next((each.get("inputs", {}).get("work", {}) for each in resources if each["type"] == TARGET_TYPE), {})


def work_of(plan: Plan, copies_files: bool, previous: Resources) -> dict[str, Any]:
    """What an `up` sets out to do. The target's component has it as an input at once, and as an output at the end."""
    uploads = int(earlier_work(previous).get("uploads", 0)) + copies_files
    executions = {name: step.execution for name, step in plan.steps.items()}
    return {"executions": executions, "uploads": uploads}


def was_cut_short(resources: Resources) -> bool:
    """Whether the last `up` may have made results stale without saying so."""
    targets = (each for each in resources if each["type"] == TARGET_TYPE)
    return any(each.get("inputs", {}).get("work") != each.get("outputs", {}).get("work") for each in targets)
