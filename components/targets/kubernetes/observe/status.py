"""Reads a run's state from its record, its workload and its pods."""

from collections.abc import Callable
from dataclasses import dataclass

from ....node.protocol import State
from ..objects import Object, dig, key
from . import pods
from .pods import Obstacle
from .records import Ending, Record

# How long a healthy controller may take to make a run's pods.
_CONTROLLER_SECONDS = 10
# How long a healthy pod may wait for its volumes and its machine.
_SCHEDULING_SECONDS = 5


@dataclass(frozen=True)
class Progress:
    """A run that has not ended."""

    state: State
    detail: str
    # Why it will not start unaided, and what to do.
    stuck: str = ""
    # The same, for as long as waiting may still help.
    warning: str = ""


@dataclass(frozen=True)
class RunObjects:
    record: Record
    workload: Object | None
    pods: list[Object]
    now: float
    # Fetched only for a run that is slow to start.
    events: Callable[[], list[Object]]
    pod_groups: Callable[[], list[Object]]

    @property
    def current_pods(self) -> list[Object]:
        latest = max(map(pods.attempt, self.pods), default=0)
        return [p for p in self.pods if pods.attempt(p) == latest and not pods.is_leaving(p)]

    @property
    def nodes(self) -> list[Object]:
        return [pod for pod in self.current_pods if pods.node_rank(pod) is not None]

    @property
    def attempt(self) -> int:
        return 1 + max(map(pods.attempt, self.pods), default=0)

    @property
    def started_at(self) -> float | None:
        """When the last node started, if all have."""
        times = list(filter(None, map(pods.started_at, self.nodes)))
        return max(times) if len(times) >= self.record.nodes else None

    @property
    def is_swept(self) -> bool:
        """It has ended, and its pods have been removed."""
        return not self.pods and self.condition("Complete", "Succeeded", "Failed") is not None

    def condition(self, *types: str) -> Object | None:
        conditions = dig(self.workload, "status", "conditions") or []
        return next((c for c in conditions if c["type"] in types and c["status"] == "True"), None)


def ending(seen: RunObjects, reports: list[Object]) -> Ending | None:
    """`reports` are what the nodes left on ending."""
    attempt = max([seen.attempt, *(each["attempt"] for each in reports)])
    reports = sorted((each for each in reports if each["attempt"] == attempt), key=lambda each: each["rank"])
    metrics = next((each["metrics"] for each in reports if each.get("metrics")), None)
    at = max((each["at"] for each in reports), default=seen.now)

    def ended(state: State, cause: str = "") -> Ending:
        return Ending(state, cause, metrics, attempt, at)

    states = {each["state"] for each in reports}
    if seen.condition("Complete", "Succeeded") or (seen.workload is None and states == {"succeeded"}):
        return ended("succeeded")
    failures = [each for each in reports if each["state"] == "failed"]
    failure = seen.condition("Failed")
    # The controllers say Failed only once every pod is gone, which can take the whole stopGrace.
    if failure or any(each["final"] for each in failures):
        silent = [pod for pod in seen.current_pods if not pods.report(pod)]
        causes = [*map(_death, silent), *(each["cause"] for each in failures)]
        if "stopped" in states:
            causes.append("One of its pods was deleted or evicted, and it has no restart left.")
        return ended("failed", next(filter(None, causes), dig(failure, "message") or ""))
    if seen.workload is None:
        return ended("stopped", f"Its {seen.record.kind} was deleted.")
    return None


def out_of_reach(seen: RunObjects) -> str | None:
    for pod in seen.pods:
        if pods.is_out_of_reach(pod, seen.now):
            return (
                f"the machine {dig(pod, 'spec', 'nodeName')} does not answer. If it is down for good, run "
                f"`kubectl delete pod --force --namespace {seen.record.namespace} {pods.name(pod)}`."
            )
    return None


def progress(seen: RunObjects) -> Progress:
    record = seen.record
    if seen.workload is None:
        return Progress("running", "stopping")
    if seen.condition("Suspended"):
        return Progress("queued", "suspended")
    restart = f", attempt {seen.attempt}" if seen.attempt > 1 else ""
    counted = f"{sum(map(pods.has_started, seen.nodes))} of {record.nodes} nodes started{restart}"
    if seen.started_at:
        return Progress("running", counted)
    obstacle, since = _obstacle(seen)
    detail = f"{counted}; {obstacle.text}" if obstacle else counted
    is_slow = obstacle is not None and seen.now - since > _SCHEDULING_SECONDS
    warning = f"{obstacle.text} {obstacle.remedy}".rstrip() if obstacle and is_slow else ""
    # What has trained is not to be replaced lightly, even while a restart waits for room.
    if record.started_at or seen.attempt > 1:
        return Progress("running", detail, warning=warning)
    if obstacle and (obstacle.final or seen.now - since > record.pending_timeout):
        return Progress("queued", detail, f"{obstacle.text}\n  {obstacle.remedy}".rstrip())
    return Progress("queued", detail, warning=warning)


def unmet(awaited: str, seen: RunObjects) -> str:
    """Node 0 cannot know whether the nodes that it waits for are up, but the cluster does."""
    if awaited and seen.started_at and seen.now - seen.started_at > _CONTROLLER_SECONDS:
        return f"{awaited}, though their pods run. Check NetworkPolicies, the cluster's DNS and its firewalls."
    return ""


def _death(pod: Object) -> str | None:
    """Why a pod failed that had no chance to say so itself."""
    where = pods.name(pod)
    if dig(pod, "status", "phase") == "Failed" and (reason := dig(pod, "status", "reason")):
        return f"{where}: {reason}: {dig(pod, 'status', 'message') or ''}"
    ended = pods.termination(pod)
    if ended is None or ended["exitCode"] == 0:
        return None
    if ended.get("reason") == "OOMKilled":
        return f"{where} ran out of memory.\n  Raise the job's resources.memory; /dev/shm counts too."
    said = ended.get("message", "")
    if ended.get("reason") == "StartError" and "python3" in said:
        return f"{where}: the image has no python3 on its PATH, which every node needs."
    return f"{where} exited with {ended['exitCode']}.\n{said}".rstrip()


def _obstacle(seen: RunObjects) -> tuple[Obstacle | None, float]:
    """What keeps the run from starting, and since when."""
    since = pods.seconds(dig(seen.workload, "metadata", "creationTimestamp"))
    slow = seen.now - since > _CONTROLLER_SECONDS
    events = seen.events() if slow else []
    waiting = [pod for pod in seen.current_pods if not pods.has_started(pod)]
    found = [(obstacle, pod) for pod in waiting if (obstacle := pods.obstacle(pod, events))]
    if found:
        obstacle, pod = max(found, key=lambda pair: pair[0].final)
        gang = _gang_verdict(seen) if slow and not dig(pod, "spec", "nodeName") else ""
        text = f"{pods.name(pod)}: {obstacle.text}{gang}"
        created = pods.seconds(pod["metadata"]["creationTimestamp"])
        return Obstacle(text, obstacle.remedy, obstacle.final), created
    master = next((pod for pod in seen.current_pods if pods.node_rank(pod) == 0), None)
    if master and (lookup := pods.lookup_obstacle(waiting, master, seen.now)):
        return lookup, since
    if slow and len(seen.current_pods) < seen.record.nodes and not _initializing(seen):
        return _missing_pods(seen, events), since
    return None, since


def _initializing(seen: RunObjects) -> bool:
    return any(pods.node_rank(pod) is None for pod in seen.current_pods)


def _missing_pods(seen: RunObjects, events: list[Object]) -> Obstacle:
    name = seen.record.name
    for event in sorted(events, key=lambda each: each.get("lastTimestamp") or "", reverse=True):
        about = dig(event, "involvedObject", "name") or ""
        if f"{about}-".startswith(f"{name}-") and dig(event, "involvedObject", "kind") != "Pod":
            return Obstacle(f"{event.get('reason')}: {event.get('message')}")
    remedy = f"Check that the controller of {seen.record.kind}s is running."
    return Obstacle(f"its pods are not created yet{_gang_verdict(seen)}", remedy)


def _gang_verdict(seen: RunObjects) -> str:
    group = next((each for each in seen.pod_groups() if key(each).name == seen.record.name), None)
    if group is None:
        return ""
    said = [each.get("message") for each in dig(group, "status", "conditions") or []]
    queue = dig(group, "spec", "queue") or "default"
    needs = dig(group, "spec", "minResources") or {}
    amounts = ", ".join(f"{name} {amount}" for name, amount in needs.items())
    facts = [f"{key(group).kind} {dig(group, 'status', 'phase') or 'Pending'} in queue {queue}"]
    return f" ({'; '.join(filter(None, [*facts, amounts and f'needs {amounts}', *said[-1:]]))})"
