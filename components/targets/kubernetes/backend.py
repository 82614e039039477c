"""The states of a stack's runs, and stopping them."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from ...node.launch.report import damaged
from ...runs.run import Run
from ...runs.status import RunStatus
from ..backend import Backend, Listing, LogBatch
from ..stack import Stack
from . import helper
from .cluster import Cluster, until
from .errors import ForbiddenError, KubectlError, KubernetesError, NotFoundError
from .names import RUN, dns_label, files_note
from .objects import Object, annotation, dig, key, label
from .observe import logs, pods, records, status
from .observe.records import Ending, Record
from .plan.jobs import helper_pod
from .render import volumes
from .site import Site


class KubernetesBackend(Backend):
    poll_seconds = 0.4

    def __init__(self, stack: Stack) -> None:
        super().__init__(stack)
        self.site = site = Site.of(stack)
        settings = stack.settings
        self._jobs = {dns_label(name, limit): name for name in settings.jobs for limit in (48, 63)}
        self._claims = {name: volumes.mount(name, each, site.owner).claim for name, each in settings.volumes.items()}
        self.takes_notes = False
        """Whether what is seen is added to the records, to outlive the pods. A preview adds nothing."""

    def pause(self, waited: float) -> float:
        """A look is five requests to a server that others use too."""
        return max(self.poll_seconds, min(3, waited / 60))

    def render(self, runs: Mapping[str, Run]) -> str:
        from .plan.blueprint import Blueprint

        return Blueprint(replace(self.site, offline=True), self.stack.settings.volumes).as_yaml(runs)

    def exec(self, status: RunStatus, rank: int, command: Sequence[str]) -> int:
        raise NotImplementedError

    def list(self, job: str | None = None) -> Listing:
        cluster, namespace, owner = self.site.cluster, self.site.namespace, self.site.owner
        # A record is deleted after its summary is written, so in this order no run is missed.
        found = records.read_all(cluster, namespace, owner.selector)
        claims = cluster.find("PersistentVolumeClaim", namespace)
        closed = [each for claim in claims for each in records.closed(owner.tag, claim)]
        both = [*closed, *look(cluster, found, owner.selector, take_notes=self.takes_notes)]
        # A damaged record has the job's name only as a label allows it.
        both = [replace(each, job=self._jobs.get(each.job, each.job)) if each.is_damaged else each for each in both]
        versions = {key(claim).name: annotation(claim, files_note(owner.tag)) for claim in claims}
        files = {name: version for name, claim in self._claims.items() if (version := versions.get(claim))}
        latest = {each.job: each for each in sorted(both, key=lambda each: (each.execution, not each.open))}
        return Listing([each for each in latest.values() if job in (None, each.job)], files)

    def logs(self, status: RunStatus, cursor: Any = None, tail: int | None = None) -> LogBatch:
        cluster, namespace = self.site.cluster, self.site.namespace
        record, pod = status.native, helper_pod(self.site, self.site.target.job_defaults)
        found: Sequence[Object] = []
        if isinstance(record, Record):
            found, pod = cluster.find("Pod", namespace, f"{RUN}={record.name}"), record.helper
        claim, folder = record.claim, record.folder
        complete = status.attempt == 1 and len(found) >= status.nodes
        if cursor is None and status.ended and not complete and claim and status.logs:
            with helper.mounted(cluster, namespace, claim, pod) as files:
                return logs.from_volume(files, folder, found, tail)
        return logs.from_pods(cluster, found, cursor, tail)

    def stop(self, status: RunStatus) -> RunStatus:
        cluster, record = self.site.cluster, status.native
        if not status.open:
            return status
        status = self.list().latest.get(status.job, status)
        if status.ended:
            return status
        # First, so that nobody takes the pods' deaths for a failure.
        ending = Ending("stopped", attempt=status.attempt, at=time.time())
        records.note(cluster, record, records.ending_note(ending))
        with suppress(NotFoundError):
            if record.kind:
                cluster.patch(record.kind, record.name, record.namespace, record.suspension)
        await_pods_gone(cluster, record.namespace, record.name, record.stop_grace)
        return self.list().latest[status.job]


def look(cluster: Cluster, found: list[Record], selector: str, *, take_notes: bool) -> list[RunStatus]:
    """A record whose workload was never created counts for nothing: the next `up` begins it again."""
    seen = [_of_damaged(cluster, record) for record in found if not record.run_id]
    found = [record for record in found if record.run_id]
    going = [record for record in found if record.ending is None or record.ending.state == "stopped"]
    listed: list[Object] = []
    if going:
        with ThreadPoolExecutor() as pool:
            # Pods after workloads: a workload that has ended is then never seen without its pods' last words.
            kinds = {record.kind for record in going}
            for batch in pool.map(lambda kind: cluster.find(kind, going[0].namespace, selector), kinds):
                listed += batch
        listed += cluster.find("Pod", going[0].namespace, selector)
    events = cache(lambda: _events(cluster, found[0].namespace))
    groups = cache(lambda: _optional(cluster, "PodGroup", found[0].namespace))
    for record in found:
        own = [each for each in listed if label(each, RUN) == record.name]
        workload = next((each for each in own if each["kind"] == record.kind), None)
        if workload or record.submitted or record.ending:
            own_pods = [each for each in own if each["kind"] == "Pod"]
            objects = status.RunObjects(record, workload, own_pods, time.time(), events, groups)
            seen.append(_status(cluster, objects, take_notes))
    return seen


def _of_damaged(cluster: Cluster, record: Record) -> RunStatus:
    """It counts as going on until it is stopped, so that no second run starts beside it."""
    selector, kinds = f"{RUN}={record.name}", ("TrainJob", "PyTorchJob")
    kind = next((kind for kind in kinds if cluster.find(kind, record.namespace, selector)), "")
    record = replace(record, workload={**record.workload, "kind": kind})
    if record.ending and all(map(pods.has_ended, cluster.find("Pod", record.namespace, selector))):
        return record.status(record.ending.state, cause=record.ending.cause, ended_at=record.ending.at)
    return record.status("unknown", cause=damaged(record.job, f"Its record, ConfigMap {record.name}, is damaged.").text)


def await_pods_gone(cluster: Cluster, namespace: str, run: str, stop_grace: float) -> None:
    def running() -> list[Object]:
        return cluster.find("Pod", namespace, f"{RUN}={run}", "status.phase!=Succeeded,status.phase!=Failed")

    if not until(lambda: not running(), stop_grace + 90):
        names = ", ".join(f"{key(pod).name} on {dig(pod, 'spec', 'nodeName')}" for pod in running())
        raise KubernetesError(
            "target",
            f"these pods were told to stop and have not: {names}.",
            "If their machine is down for good, remove them with kubectl delete pod --force.",
        )


def _status(cluster: Cluster, seen: status.RunObjects, take_notes: bool) -> RunStatus:
    record, notes = seen.record, {}
    if record.ending and record.ending.state == "stopped" and not all(map(pods.has_ended, seen.pods)):
        return record.status("running", progress="stopping", attempt=seen.attempt)
    if not record.submitted:
        notes[records.SUBMITTED] = "true"
    if record.image is None and (image := next(filter(None, map(pods.image_id, seen.nodes)), None)):
        record, notes[records.IMAGE] = replace(record, image=image), image
    if record.started_at is None and (started := seen.started_at):
        record, notes[records.STARTED] = replace(record, started_at=started), str(started)
    try:
        ending = None if record.ending else _ending(cluster, seen, may_start_pod=take_notes)
    except KubernetesError as error:
        return record.status("unknown", cause=f"its {record.kind} is gone, and its logs cannot be read: {error}")
    if ending:
        record = replace(record, ending=ending)
        notes |= records.ending_note(ending)
    if notes and take_notes:
        with suppress(ForbiddenError, NotFoundError):
            records.note(cluster, record, notes)
    if end := record.ending:
        return record.status(
            end.state, cause=end.cause, metrics=end.metrics or {}, attempt=end.attempt, ended_at=end.at
        )
    if cause := status.out_of_reach(seen):
        return record.status("unknown", cause=cause, attempt=seen.attempt)
    progress = status.progress(replace(seen, record=record))
    said = logs.last_lines(cluster, seen.nodes) if seen.started_at else []
    return record.status(
        progress.state,
        progress="".join(said[-1:]) or progress.detail,
        stuck=progress.stuck,
        attempt=seen.attempt,
        warnings=tuple(filter(None, [progress.warning])),
    )


def _ending(cluster: Cluster, seen: status.RunObjects, *, may_start_pod: bool) -> Ending | None:
    record = seen.record
    if seen.workload is not None and not seen.is_swept:
        return status.ending(seen, logs.reports(cluster, seen.pods))
    if not all(map(pods.has_ended, seen.pods)):
        return None
    # The cluster has cleaned up before anybody looked, so only the volume knows how it ended.
    reports = []
    if (
        record.claim
        and record.logs
        and may_start_pod
        and cluster.get("PersistentVolumeClaim", record.claim, record.namespace)
    ):
        with helper.mounted(cluster, record.namespace, record.claim, record.helper) as files:
            reports = logs.saved_reports(files, record.folder)
    return status.ending(seen, reports)


def _events(cluster: Cluster, namespace: str) -> list[Object]:
    return [event for fields in pods.TELLING_EVENTS for event in _optional(cluster, "Event", namespace, fields)]


def _optional(cluster: Cluster, kind: str, namespace: str, fields: str = "") -> list[Object]:
    """These only explain a state, so a user who may not read them still gets the state."""
    try:
        return cluster.find(kind, namespace, fields=fields)
    except KubectlError:
        return []
