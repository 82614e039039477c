"""ClusterTrainingRuntimes: reading one, and changing it as the settings say."""

import copy

from ....spec.kubernetes import Gang, Runtime
from ..objects import Object, dig, key, label, merge, without_empty
from ..quantities import with_amounts

API_VERSION = "trainer.kubeflow.org/v1alpha1"
FRAMEWORK = "trainer.kubeflow.org/framework"
STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
QUEUE = "scheduling.volcano.sh/queue-name"
NODE = "node"

# The API server refuses to change these once they are set.
FIXED_FIELDS = ("failurePolicy", "successPolicy", "network", "startupPolicy")


def replicated_jobs(runtime: Object) -> list[Object]:
    return dig(runtime, "spec", "template", "spec", "replicatedJobs") or []


def step(job: Object) -> str | None:
    return label(job.get("template"), STEP)


def pod(job: Object) -> Object:
    return dig(job, "template", "spec", "template", "spec") or {}


def node_container(job: Object) -> Object | None:
    return next((each for each in pod(job).get("containers", []) if each["name"] == NODE), None)


def trainer_job(runtime: Object) -> Object | None:
    trainers = (job for job in replicated_jobs(runtime) if step(job) == "trainer")
    return next((job for job in trainers if node_container(job)), None)


def initializers(runtime: Object) -> list[str]:
    steps = (step(job) or "" for job in replicated_jobs(runtime))
    return [name.removesuffix("-initializer") for name in steps if name.endswith("-initializer")]


def is_torchtune(runtime: Object) -> bool:
    return label(runtime, FRAMEWORK) == "torchtune"


def volcano_policy(runtime: Object) -> Object | None:
    policy: Object | None = dig(runtime, "spec", "podGroupPolicy", "volcano")
    return policy


def is_gang_with_priority(runtime: Object) -> bool:
    has_priority = any(pod(job).get("priorityClassName") for job in replicated_jobs(runtime))
    return has_priority and volcano_policy(runtime) is not None


def renamed(base: Object, name: str) -> Object:
    """A runtime's own content, without what a cluster adds to the copy that it stores."""
    labels = {
        name: value
        for name, value in base["metadata"].get("labels", {}).items()
        if name.startswith("trainer.kubeflow.org/")
    }
    return {
        "apiVersion": API_VERSION,
        "kind": "ClusterTrainingRuntime",
        "metadata": without_empty({"name": name, "labels": labels}),
        "spec": copy.deepcopy(base["spec"]),
    }


def customized(name: str, base: Object, settings: Runtime, gpu_resource: str) -> Object:
    runtime = renamed(base, name)
    for job in replicated_jobs(runtime):
        if container := node_container(job):
            if settings.image:
                container["image"] = settings.image
            container.update(with_amounts(container, settings.resources, settings.requests, gpu_resource))
    if settings.restarts is not None:
        restart_as_a_group(runtime, settings.restarts)
    if settings.gang:
        _schedule_as_a_gang(runtime, settings.gang)
    patched: Object = merge(runtime, settings.patch)
    patched["metadata"]["name"] = key(runtime).name
    return patched


def restart_as_a_group(runtime: Object, times: int) -> None:
    """Ranks that restart one by one never meet again, so one pod's failure restarts them all."""
    jobset = runtime["spec"]["template"]["spec"]
    jobset["failurePolicy"] = {**jobset.get("failurePolicy", {}), "maxRestarts": times}
    for job in replicated_jobs(runtime):
        if node_container(job):
            job["template"]["spec"]["backoffLimit"] = 0
            pod(job)["restartPolicy"] = "Never"


def set_queue(runtime: Object, name: str) -> None:
    template = runtime["spec"]["template"]
    template["metadata"] = merge(template.get("metadata"), {"annotations": {QUEUE: name}})


def _schedule_as_a_gang(runtime: Object, gang: Gang) -> None:
    policy = {}
    if topology := gang.network_topology:
        policy["networkTopology"] = {
            "mode": topology.mode,
            "highestTierAllowed": topology.highest_tier_allowed,
        }
    runtime["spec"]["podGroupPolicy"] = {"volcano": policy}
    set_queue(runtime, gang.queue)
    # Trainer makes the PodGroup, but leaves its pods to the default scheduler.
    for job in replicated_jobs(runtime):
        pod(job)["schedulerName"] = gang.scheduler_name
