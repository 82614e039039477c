"""What the program keeps in Pulumi's state beside the output `runs`."""

from ..project.identity import TARGET_TYPE
from ..runs import releases
from ..runs.releases import Release
from ..targets.base import Resources

JOB_TYPE = "trainup:index:TrainingJob"


def histories_in(resources: Resources) -> dict[str, list[Release]]:
    """Each job's releases. They are outputs of the target's component, which `up` does not print."""
    stored = (each.get("outputs", {}).get("releases", {}) for each in resources if each["type"] == TARGET_TYPE)
    return {job: releases.unpack(packed) for by_job in stored for job, packed in by_job.items()}
