"""Makes a run's events from its record, its workload and its pods."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from ....node.launch.report import damaged
from ....node.protocol import Event, State, from_json, to_json
from ....runs.events import lasting
from .. import room
from ..names import LOCAL_QUEUE, RUN
from ..objects import Object, annotation, condition, dig, key, label, on_the_same_machines, pod_specs
from ..render import runtimes
from ..render.warden import WARDEN
from . import kueue, pods
from .pods import Obstacle
from .records import Ending, Record

# How long a healthy controller may take to make a run's pods.
_CONTROLLER_SECONDS = 10
# How long a healthy pod may wait for its volumes and its machine.
_SCHEDULING_SECONDS = 5
_SUCCESS = ("Complete", "Succeeded")
_SECURITY_REMEDY = "Set what it names in the job's kubernetes.podPatch, or for all jobs in target.jobDefaults.podPatch."


@dataclass(frozen=True)
class RunObjects:
    record: Record
    workload: Object | None
    pods: list[Object]
    now: float
    # Fetched only for a run that is slow to start.
    events: Callable[[], list[Object]] = list
    pod_groups: Callable[[], list[Object]] = list
    # And these only for one that has ended.
    runtimes: Callable[[], list[Object]] = list
    # For one that waits: Kueue's Workloads, and the cluster's nodes. A user who may not list them gets none.
    admissions: Callable[[], list[Object]] = list
    machines: Callable[[], list[Object]] = list

    waiters: Sequence[Object] = ()
    """The pods of the one that holds it."""

    @property
    def is_held(self) -> bool:
        """Its waiter has yet to create its workload."""
        return bool(self.record.terms) and not self.record.submitted and self.workload is None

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
    def is_suspended(self) -> bool:
        """From when it is told to stop until its controller has let it go on."""
        spec = dig(self.workload, "spec") or {}
        return bool(spec.get("runPolicy", spec).get("suspend") or condition(self.workload, "Suspended"))

    @property
    def pod_group(self) -> Object | None:
        return next((each for each in self.pod_groups() if key(each).name == self.record.name), None)

    @property
    def is_swept(self) -> bool:
        """The cluster has cleaned up before its ending was noted, so only the volume has its nodes' reports."""
        is_over = self.workload is None or (not self.pods and condition(self.workload, *_SUCCESS, "Failed"))
        is_over = is_over and not (self.is_held or self.record.reports)
        return bool(is_over and self.record.logs and not self.record.ending) and self.pods_have_ended

    @property
    def holds_quota(self) -> bool:
        """Trainer leaves a PodGroup behind, and Volcano reserves room for one unless all its pods are there."""
        if not (end := self.record.ending) or self.workload is None or self.record.kind != "TrainJob":
            return False
        are_over = all(pods.has_ended(each) or pods.has_exited_well(each) for each in self.pods)
        if end.state == "succeeded" and len(self.nodes) >= self.record.nodes and are_over:
            return False
        own = (each for each in self.runtimes() if label(each, RUN) == self.record.name)
        return any(dig(each, "spec", "podGroupPolicy") for each in own)

    @property
    def is_all_but_complete(self) -> bool:
        """Every pod of a TrainJob has exited well, and no other is to come. Its controllers take a while to say so."""
        if self.record.kind != "TrainJob" or not all(map(pods.has_exited_well, self.pods)):
            return False
        if {*map(pods.node_rank, self.nodes)} != {*range(self.record.nodes)} or condition(self.workload, "Failed"):
            return False
        own = [each for each in self.runtimes() if label(each, RUN) == self.record.name]
        return [len(runtimes.replicated_jobs(each)) - len(runtimes.initializers(each)) for each in own] == [1]

    @property
    def pods_have_ended(self) -> bool:
        return all(map(pods.has_ended, self.pods))

    def node(self, rank: int) -> Object | None:
        return next((pod for pod in self.nodes if pods.node_rank(pod) == rank), None)

    def concluded(self, end: Ending | None) -> "RunObjects":
        """With what its pods show added to its record."""
        record = self.record
        image = record.image or next(filter(None, map(pods.image_id, self.nodes)), None)
        started_at = record.started_at or self.started_at or (end.started_at if end else None)
        return replace(self, record=replace(record, image=image, started_at=started_at, ending=record.ending or end))


def ending(seen: RunObjects, reports: list[Object]) -> Ending | None:
    """`reports` are what the nodes left on ending."""
    if not seen.record.run_id or seen.is_held or (seen.workload is None and not seen.pods_have_ended):
        return None
    reports = (
        list({each["rank"]: each for each in (*reports, *seen.record.reports)}.values())
        if seen.record.reports
        else reports
    )
    attempt = max([seen.attempt, *(each["attempt"] for each in reports)])
    reports = sorted((each for each in reports if each["attempt"] == attempt), key=lambda each: each["rank"])
    metrics = next((each["metrics"] for each in reports if each.get("metrics")), None)
    told = [from_json(Event, event) for each in reports for event in each.get("events", ())]
    stamp = dig(condition(seen.workload, *_SUCCESS, "Failed"), "lastTransitionTime")
    at = max((each["at"] for each in reports), default=pods.seconds(stamp) if stamp else seen.now)
    started_at = max(filter(None, (each.get("startedAt") for each in reports)), default=None)

    def ended(state: State, cause: str = "") -> Ending:
        return Ending(state, cause, metrics, attempt, at, to_json(lasting(told)), started_at)

    states = {each["state"] for each in reports}
    may_be_preempted = seen.is_suspended or label(seen.workload, LOCAL_QUEUE)
    if condition(seen.workload, *_SUCCESS):
        return ended("succeeded")
    # A pod that is deleted before it has its last phase counts as failed, and would cost a restart.
    may_run_again = may_be_preempted or not (seen.pods_have_ended or all(each["final"] for each in reports))
    if states == {"succeeded"} and (seen.workload is None or (not may_run_again and seen.is_all_but_complete)):
        return ended("succeeded")
    failures = [each for each in reports if each["state"] == "failed"]
    failure = condition(seen.workload, "Failed")
    # The controllers say Failed only once every pod is gone, which can take the whole stopGrace.
    # But a node may fail because its peer was preempted a moment before it, and only they can tell.
    if failure or (any(each["final"] for each in failures) and not may_be_preempted):
        silent = [pod for pod in seen.current_pods if not pods.report(pod)]
        causes = [*map(_death, silent), *(each["cause"] for each in failures)]
        if "stopped" in states:
            causes.append("One of its pods was deleted or evicted, and it has no restart left.")
        return ended("failed", next(filter(None, causes), dig(failure, "message") or ""))
    if seen.workload is None:
        return ended("stopped", f"Its {seen.record.kind} was deleted.")
    return None


def events(seen: RunObjects, of_node: Sequence[Event] = ()) -> Iterator[Event]:
    """None for a run that has ended. `of_node` are node 0's own, but the state is always the cluster's."""
    record = seen.record
    if record.ending and (record.ending.state != "stopped" or seen.pods_have_ended):
        return
    if not record.run_id:
        yield damaged(record.job, f"Its record, ConfigMap {record.name}, is damaged.")
        return
    if seen.is_held:
        yield from (Event("queued"), _in_the_queue(seen))
        return
    if not record.ending and (lost := [pod for pod in seen.pods if pods.is_out_of_reach(pod, seen.now)]):
        silent = f"the machine {dig(lost[0], 'spec', 'nodeName')} does not answer."
        if annotation(seen.workload, WARDEN) and not any(pods.is_overdue(pod, seen.now) for pod in lost):
            yield Event("running", 0, seen.started_at, seen.attempt)
            yield Event("warning", text=f"{silent} Unless it comes back, its pod is replaced within minutes.")
        else:
            remedy = f"kubectl delete pod --force --namespace {record.namespace} {pods.name(lost[0])}"
            yield Event("unknown", attempt=seen.attempt, text=f"{silent} If it is down for good, run `{remedy}`.")
        return
    yield from _progress(seen)
    for event in of_node:
        # Under JobSet a launcher knows only of its own attempt. The record has the start of the first.
        attempt = max(event.attempt, seen.attempt)
        if event.kind not in get_args(State) and (event.kind, attempt) != ("started", 1):
            yield replace(event, attempt=attempt)
    # Node 0 cannot know whether the nodes that it waits for are up, but the cluster does.
    awaited = {each.kind: each.value for each in of_node}.get("awaiting")
    if awaited and seen.started_at and seen.now - seen.started_at > _CONTROLLER_SECONDS:
        unmet = f"These nodes have not reached node 0, though their pods run: {', '.join(map(str, awaited[:32]))}."
        yield Event("warning", text=f"{unmet} Check NetworkPolicies, the cluster's DNS and its firewalls.")


def _in_the_queue(seen: RunObjects) -> Event:
    """What its waiter says, or why that says nothing."""
    waiters = [pod for pod in seen.waiters if not pods.is_leaving(pod) and not pods.has_ended(pod)]
    since = pods.waiting_since(waiters[0]) if waiters else pods.seconds(seen.record.created_at)
    if not any(map(pods.has_started, waiters)):
        gone = Obstacle("there is none", "`pulumi up` starts it again.")
        obstacle = pods.obstacle(waiters[0], []) if waiters else gone
        if obstacle and obstacle.has_lasted(seen.now - since, seen.record.pending_timeout):
            return Event("blocked", text=f"it waits for the pod of its queue: {obstacle.text}\n  {obstacle.remedy}")
    if not waiters:
        return Event("progress", text="its queue has no pod. Unless one is at work, run `pulumi up`.")
    text, is_blocked = seen.record.waits or ("waits for the pod of its queue", False)
    return Event("blocked" if is_blocked else "progress", text=text)


def _progress(seen: RunObjects) -> Iterator[Event]:
    record, obstacle, since = seen.record, None, seen.now
    restart = f", attempt {seen.attempt}" if seen.attempt > 1 else ""
    detail = f"{sum(map(pods.has_started, seen.nodes))} of {record.nodes} nodes started{restart}"
    # What has trained is not to be replaced lightly, even while a restart waits for room.
    is_running = bool(record.started_at or seen.started_at or restart)
    if record.ending or seen.workload is None:
        is_running, detail = True, "stopping"
    elif seen.is_suspended:
        is_running, detail = False, "suspended"
        if label(seen.workload, LOCAL_QUEUE):
            obstacle, since = kueue.hold(seen.workload, seen.admissions(), seen.now)
    elif not seen.started_at:
        obstacle, since = _obstacle(seen)
    yield Event("running", 0, seen.started_at, seen.attempt) if is_running else Event("queued", attempt=seen.attempt)
    if obstacle and obstacle.is_queue:
        yield Event("progress", text=obstacle.text)
        return
    yield Event("progress", text=f"{detail}; {obstacle.text}" if obstacle else detail)
    if obstacle and not is_running and obstacle.has_lasted(seen.now - since, record.pending_timeout):
        yield Event("blocked", text=f"{obstacle.text}\n  {obstacle.remedy}".rstrip())
    elif obstacle and seen.now - since > _SCHEDULING_SECONDS + obstacle.extra_seconds:
        yield Event("warning", text=f"{obstacle.text} {obstacle.remedy}".rstrip())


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
    resumed = dig(condition(seen.workload, "Suspended", status="False"), "lastTransitionTime")
    since = pods.seconds(resumed or dig(seen.workload, "metadata", "creationTimestamp"))
    slow = seen.now - since > _CONTROLLER_SECONDS
    events = seen.events() if slow or seen.now - since > seen.record.pending_timeout else []
    waiting = [pod for pod in seen.current_pods if not pods.has_started(pod)]
    found = [(obstacle, pod) for pod in waiting if (obstacle := pods.obstacle(pod, events))]
    unplaced = [pod for _, pod in found if not dig(pod, "spec", "nodeName")]
    if unplaced and (turn := _wait_for_gpus(seen, unplaced) or _wait_in_volcano(seen, unplaced)):
        found = [pair for pair in found if dig(pair[1], "spec", "nodeName")]
        if not found:
            return turn, since
    if found:
        # An autoscaler need not mention every pod that the new machines are for.
        obstacle, pod = max(found, key=lambda pair: (pair[0].final, pair[0].extra_seconds, len(pair[0].text)))
        gang = _gang_verdict(seen) if slow and not dig(pod, "spec", "nodeName") else ""
        return replace(obstacle, text=f"{pods.name(pod)}: {obstacle.text}{gang}"), pods.waiting_since(pod)
    if (master := seen.node(0)) and (lookup := pods.lookup_obstacle(waiting, master, seen.now)):
        return lookup, since
    is_initializing = seen.nodes != seen.current_pods
    # A controller replaces no pod until it is gone.
    is_making_way = any(map(pods.is_leaving, seen.pods))
    if slow and len(seen.nodes) < seen.record.nodes and not is_initializing and not is_making_way:
        return _missing_pods(seen, events), since
    return None, since


def _missing_pods(seen: RunObjects, events: list[Object]) -> Obstacle:
    # The operator makes no pods until Volcano lets the gang in.
    name, turn = seen.record.name, _wait_in_volcano(seen, [])
    passed_over = ("Pod", "PodGroup") if turn else ("Pod",)
    for event in sorted(events, key=pods.time_of, reverse=True):
        about = dig(event, "involvedObject", "name") or ""
        if f"{about}-".startswith(f"{name}-") and dig(event, "involvedObject", "kind") not in passed_over:
            said = f"{event.get('reason')}: {event.get('message')}"
            return Obstacle(said, _SECURITY_REMEDY if "violates PodSecurity" in said else "")
    remedy = f"Check that the controller of {seen.record.kind}s is running."
    return turn or Obstacle(f"its pods are not created yet{_gang_verdict(seen)}", remedy)


def _would_fit(seen: RunObjects, pod: Object) -> bool:
    """A user who may not list nodes has only the scheduler's word."""
    machines = seen.machines()
    return not machines or room.fits_when_idle(seen.record.nodes, pod, machines)


def _wait_for_gpus(seen: RunObjects, unplaced: list[Object]) -> Obstacle | None:
    resource = seen.record.gpu_resource
    short = next((pod for pod in unplaced if f"Insufficient {resource}" in pods.scheduler_says(pod)), None)
    if short is None or not _would_fit(seen, short["spec"]):
        return None
    count = sum(room.requests(pod["spec"]).get(resource, 0) for pod in unplaced)
    return Obstacle(f"waits for {count} GPU{'s' * (count > 1)}: {pods.scheduler_says(short)}", is_queue=True)


def _wait_in_volcano(seen: RunObjects, unplaced: list[Object]) -> Obstacle | None:
    """A gang has no phase until Volcano has seen it. Once past Pending, it may still wait for its queue's share."""
    phase = dig(seen.pod_group, "status", "phase")
    nodes_decline = any("nodes are" in pods.scheduler_says(pod) for pod in unplaced)
    # Volcano does not say when a topology is what keeps a gang out.
    is_confined = dig(seen.pod_group, "spec", "networkTopology", "mode") == "hard"
    if not phase or (phase != "Pending" and (nodes_decline or (is_confined and unplaced))):
        return None
    to_come = (each | on_the_same_machines(each, each["containers"][0]) for each in pod_specs(seen.workload))
    if (pod := unplaced[0]["spec"] if unplaced else next(to_come, None)) and not _would_fit(seen, pod):
        return None
    return Obstacle(f"waits for Volcano{_gang_verdict(seen)}", is_queue=True)


def _gang_verdict(seen: RunObjects) -> str:
    if (group := seen.pod_group) is None:
        return ""
    said = [each.get("message") for each in dig(group, "status", "conditions") or []]
    queue = dig(group, "spec", "queue") or "default"
    needs = dig(group, "spec", "minResources") or {}
    amounts = ", ".join(f"{name} {amount}" for name, amount in needs.items())
    facts = [f"{key(group).kind} {dig(group, 'status', 'phase') or 'Pending'} in queue {queue}"]
    return f" ({'; '.join(filter(None, [*facts, amounts and f'needs {amounts}', *said[-1:]]))})"
