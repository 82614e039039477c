"""What a pod's status says: why it has not started, or how it ended."""

import json
from dataclasses import dataclass
from datetime import datetime

from ..names import FIRST_RANK
from ..objects import Object, annotation, condition, dig, key, label

MAIN_CONTAINERS = ("node", "pytorch")
NOT_ENDED = "status.phase!=Succeeded,status.phase!=Failed"
_ROUTINE = ("Scheduled", "Pulled", "Created", "Started", "Killing")
# The field selectors of the events that `obstacle` reads.
TELLING_EVENTS = (
    "type=Warning",
    ",".join(["type=Normal", "involvedObject.kind=Pod", *(f"reason!={each}" for each in _ROUTINE)]),
)

_PULL_REMEDY = (
    "Check the name, trainup:mirrors, and the target's registries and pullSecrets. If the nodes have the image "
    "by its tag alone, give its registry lookUp: false under trainup:registries."
)
_FINAL_REASONS = {
    "ImagePullBackOff": _PULL_REMEDY,
    "ErrImageNeverPull": _PULL_REMEDY,
    "InvalidImageName": _PULL_REMEDY,
    "CreateContainerConfigError": "Create what it names, or correct the job.",
    "CreateContainerError": "Correct the job's podPatch or image.",
}
_EVENT_REASONS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_SCHEDULING_REMEDY = (
    "Lower the job's resources or kubernetes.requests, or check its nodeSelector, tolerations "
    "and volumes. To wait longer, raise target.pendingTimeout."
)
# What cluster-autoscaler and Karpenter say of a pod for which they add a machine, and of one for which they cannot.
_MACHINE_COMES = ("TriggeredScaleUp", "Nominated")
_NO_MACHINE = ("NotTriggerScaleUp", "FailedScaleUp")
_KARPENTER_DECLINES = "Failed to schedule pod"
# Both give a machine 15 minutes to join, and then try another.
_MACHINE_SECONDS = 30 * 60
_LOOKUP_PATIENCE_SECONDS = 120
_DELETION_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Obstacle:
    text: str
    remedy: str = ""
    # Waiting will not remove it.
    final: bool = False
    # Somebody is at work on it, and may take that long.
    extra_seconds: float = 0
    # Others are ahead of the run, which is no fault however long it takes.
    is_queue: bool = False

    def has_lasted(self, waited: float, patience: float) -> bool:
        return self.final or waited > patience + self.extra_seconds


def name(pod: Object) -> str:
    return str(pod["metadata"]["name"])


def node_rank(pod: Object) -> int | None:
    """None for a pod that is no node, such as an initializer."""
    if role := label(pod, "training.kubeflow.org/replica-type"):
        return int(label(pod, "training.kubeflow.org/replica-index") or 0) + (role != "master")
    first = annotation(pod, FIRST_RANK)
    if first or label(pod, "jobset.sigs.k8s.io/replicatedjob-name") == "node":
        return int(first or 0) + int(annotation(pod, "batch.kubernetes.io/job-completion-index") or 0)
    return None


def attempt(pod: Object) -> int:
    return int(label(pod, "jobset.sigs.k8s.io/restart-attempt") or 0)


def is_main(container: Object) -> bool:
    return container["name"] in MAIN_CONTAINERS


def main_container(pod: Object) -> str:
    containers = pod["spec"]["containers"]
    return str(next(filter(is_main, containers), containers[0])["name"])


def exec_words(pod: Object) -> list[str]:
    return ["exec", f"--namespace={key(pod).namespace}", f"--container={main_container(pod)}", name(pod)]


def _main_status(pod: Object) -> Object:
    statuses = dig(pod, "status", "containerStatuses") or []
    return next((each for each in statuses if each["name"] == main_container(pod)), {})


def _main_state(pod: Object) -> Object:
    return _main_status(pod).get("state") or {}


def has_started(pod: Object) -> bool:
    return bool({"running", "terminated"} & _main_state(pod).keys())


def started_at(pod: Object) -> float | None:
    state = _main_state(pod)
    stamp = dig(state, "running", "startedAt") or dig(state, "terminated", "startedAt")
    failed_to_start = dig(state, "terminated", "reason") == "StartError"
    return seconds(stamp) if stamp and not failed_to_start else None


def image_id(pod: Object) -> str | None:
    """NAME@DIGEST, or a bare id for an image that came from no registry."""
    return _main_status(pod).get("imageID") or None


def has_ended(pod: Object) -> bool:
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


def has_exited_well(pod: Object) -> bool:
    """All its containers have. The kubelet gives it its last phase only a second later, when it has cleaned up."""
    codes = [dig(each, "state", "terminated", "exitCode") for each in dig(pod, "status", "containerStatuses") or ()]
    return codes == [0] * len(pod["spec"]["containers"]) and dig(pod, "status", "phase") != "Failed"


def is_leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def is_out_of_reach(pod: Object, now: float) -> bool:
    """When a machine falls silent, Kubernetes marks its pods not ready, and later cannot finish deleting them."""
    marked = condition(pod, "Ready", status="False") is not None and condition(pod, "ContainersReady") is not None
    return not has_ended(pod) and (is_overdue(pod, now) or (marked and not dig(pod, "spec", "readinessGates")))


def is_overdue(pod: Object, now: float) -> bool:
    due = dig(pod, "metadata", "deletionTimestamp")
    return due is not None and now > seconds(due) + _DELETION_PATIENCE_SECONDS


def termination(pod: Object) -> Object | None:
    return _main_state(pod).get("terminated")


def report(pod: Object) -> Object | None:
    """What the launcher left as the container's termination message."""
    try:
        found = json.loads((termination(pod) or {}).get("message", ""))
    except ValueError:
        return None
    return found if isinstance(found, dict) and found.get("format") == 1 else None


def seconds(timestamp: str) -> float:
    return datetime.fromisoformat(timestamp).timestamp()


def time_of(event: Object) -> float:
    """Of its last occurrence. Kubernetes has an old and a new way to write that."""
    stamp = event.get("lastTimestamp") or dig(event, "series", "lastObservedTime") or event.get("eventTime")
    return seconds(stamp) if stamp else 0


def waiting_since(pod: Object) -> float:
    """The wait for a machine does not count against its volumes and network, which on a new one come late."""
    return seconds(dig(condition(pod, "PodScheduled"), "lastTransitionTime") or pod["metadata"]["creationTimestamp"])


def scheduler_says(pod: Object) -> str:
    """Why it has not placed the pod."""
    unplaced = condition(pod, "PodScheduled", status="False") or {}
    return str(unplaced.get("message") or unplaced.get("reason", "")).split(" preemption:")[0]


def obstacle(pod: Object, events: list[Object]) -> Obstacle | None:
    status = pod.get("status", {})
    for container in [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]:
        waiting = dig(container, "state", "waiting") or {}
        reason = waiting.get("reason")
        if reason in _FINAL_REASONS or reason == "ErrImagePull":
            said = waiting.get("message", container["image"])
            # The kubelet flips between ErrImagePull and ImagePullBackOff for as long as it fails.
            return Obstacle(f"{reason}: {said}", _FINAL_REASONS.get(reason, _PULL_REMEDY), final=True)
    own = [each for each in events if dig(each, "involvedObject", "uid") == dig(pod, "metadata", "uid")]
    if condition(pod, "PodScheduled", status="False"):
        return _no_room(scheduler_says(pod), own)
    if dig(pod, "spec", "nodeName") is None and pod:
        scheduler = dig(pod, "spec", "schedulerName")
        return Obstacle(f"Pending: {scheduler} has not placed it", f"Check that {scheduler} runs.")
    return None if condition(pod, "PodReadyToStartContainers") else _standing_warning(own)


def _no_room(why: str, events: list[Object]) -> Obstacle:
    """An autoscaler's last word counts. The scheduler goes on complaining until the machine is there."""
    verdicts = (
        each
        for each in events
        if each.get("reason") in (*_MACHINE_COMES, *_NO_MACHINE)
        or each.get("message", "").startswith(_KARPENTER_DECLINES)
    )
    latest = max(verdicts, key=lambda each: (time_of(each), each["reason"] in _MACHINE_COMES), default={})
    if latest.get("reason") in _MACHINE_COMES:
        text, remedy = f"a machine is being added: {latest.get('message')}", "Check the autoscaler and its cloud quota."
        return Obstacle(text, remedy, extra_seconds=_MACHINE_SECONDS)
    return Obstacle(f"Pending: {why} {latest.get('message', '')}".rstrip(), _SCHEDULING_REMEDY)


def _standing_warning(events: list[Object]) -> Obstacle | None:
    """A warning outlives its cause. A pull begins only once the volumes and the sandbox stand, and may take minutes."""
    latest = max(
        (each for each in events if each.get("reason") in (*_EVENT_REASONS, "Pulling")),
        key=lambda each: (time_of(each), each["reason"] == "Pulling"),
        default=None,
    )
    if latest is None or latest["reason"] == "Pulling":
        return None
    return Obstacle(f"{latest['reason']}: {latest.get('message', '')}")


def lookup_obstacle(workers: list[Object], master: Object, now: float) -> Obstacle | None:
    """The operator holds workers back until its init container can look the master up."""
    running_since = dig(_main_state(master), "running", "startedAt")
    for pod in workers:
        for container in dig(pod, "status", "initContainerStatuses") or []:
            since = dig(container, "state", "running", "startedAt")
            if not (container["name"] == "init-pytorch" and since and running_since):
                continue
            if now - max(seconds(since), seconds(running_since)) > _LOOKUP_PATIENCE_SECONDS:
                return Obstacle(
                    f"{name(pod)}: its init container ({container['image']}) cannot look up the master",
                    "Check the cluster's DNS, and that the mirror holds the real alpine:3.10: "
                    "the nslookup of a recent BusyBox fails on short names.",
                    final=True,
                )
    return None
