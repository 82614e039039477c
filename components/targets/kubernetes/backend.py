"""The states of a stack's runs, and stopping them."""

import base64
import posixpath
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

from ...node.launch.verbs import shell_in
from ...node.pod_files import CODE_FILE, SCRATCH
from ...node.protocol import Event
from ...node.queue.in_cluster import QUEUE
from ...node.system import wait_until, without_pulumi
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem
from ..backend import Backend, Listing, LogBatch, Stack
from ..disks import Place, folders
from . import helper, kubectl
from .cluster import Cluster
from .disk import ClaimDisk
from .kubectl import ForbiddenError, KubectlError, KubernetesError, NotFoundError
from .names import PART, RUN, files_note, job_label, of_runs
from .objects import Object, annotation, dig, key, label
from .observe import logs, pods, records
from .observe.records import Ending, Record
from .observe.status import RunObjects, ending, events
from .plan.blueprint import Blueprint
from .plan.jobs import helper_pod, submission
from .render.warden import WARDEN
from .scripts import script
from .site import Site

# A node is asked no more often than this, and its launcher not before it has run that long.
_NODE_SECONDS = 3


class KubernetesBackend(Backend):
    poll_seconds = 0.4

    def __init__(self, stack: Stack) -> None:
        super().__init__(stack)
        self.site = site = Site.of(stack)
        self.blueprint = Blueprint(site, stack.settings.volumes)
        trials = {name for sweep in stack.settings.sweeps for name in stack.settings.members(sweep)}
        self._jobs = {
            job_label(name, limit, is_trial=name in trials): name for name in stack.settings.jobs for limit in (48, 63)
        }
        self._asked: dict[str, tuple[float, str, list[Event]]] = {}
        self._disks: dict[str, ClaimDisk] = {}
        self._one_helper = threading.Lock()

    def pause(self, waited: float) -> float:
        """A look is five requests to a server that others use too."""
        return max(self.poll_seconds, min(3, waited / 60))

    def render(self, runs: Mapping[str, Run]) -> str:
        blueprint = Blueprint(replace(self.site, offline=True), self.stack.settings.volumes)
        return blueprint.as_yaml([item for run in runs.values() for item in submission(blueprint, run, 1).objects])

    def list(self, job: str | None = None) -> Listing:
        return self.histories([job])[job] if job else self._latest(read)

    def list_and_note(self) -> Listing:
        """For `up` and `stop`: what is seen is added to the records, so that it outlives the pods. See `note`."""
        return self._latest(note)

    def _latest(self, conclude: Callable[[Cluster, RunObjects], RunObjects]) -> Listing:
        found, closed, files = self._records()
        return Listing([*{each.job: each for each in self._statuses(found, closed, conclude)}.values()], files)

    def histories(self, jobs: Sequence[str]) -> Mapping[str, Listing]:
        """With one look at the cluster and one helper pod for each claim, since a sweep has hundreds of jobs."""
        found, closed, files = self._records()
        found, closed = ([each for each in kind if each.job in jobs] for kind in (found, closed))
        earlier: list[Record] = []
        warnings: list[Problem] = []
        for claim in {each.claim for each in closed if each.run_id}:
            lasts = [each for each in closed if each.run_id and each.claim == claim]
            saved: Sequence[Mapping[str, logs.Saved]] = [{}] * len(lasts)
            try:
                saved = _saved(self.site.cluster, [self._reachable(each) for each in lasts])
            except KubernetesError as error:
                warnings += error.problems
            earlier += [each for last, left in zip(lasts, saved, strict=True) for each in _history(last, left)]
        by_job: dict[str, dict[int, RunStatus]] = {job: {} for job in jobs}
        for status in self._statuses(found, [*closed, *earlier], read):
            by_job[status.job][status.execution] = status
        return {job: Listing([*each.values()], files, warnings) for job, each in by_job.items()}

    def _records(self) -> tuple[Sequence[Record], Sequence[Record], dict[str, str]]:
        """The open ones, each job's last closed ones, and the version of each volume's files."""
        cluster, namespace, owner = self.site.cluster, self.site.namespace, self.site.owner
        # A record is deleted after its summary is written, so in this order no run is missed.
        found = [self._named(each) for each in records.read_all(cluster, namespace, owner.selector)]
        claims = cluster.find("PersistentVolumeClaim", namespace)
        closed = [self._named(each) for claim in claims for each in records.closed(owner.tag, claim)]
        versions = {key(claim).name: annotation(claim, files_note(owner.tag)) for claim in claims}
        files = {name: version for name, each in self.blueprint.mounts.items() if (version := versions.get(each.claim))}
        return found, closed, files

    def _statuses(
        self, found: Sequence[Record], closed: Sequence[Record], conclude: Callable[[Cluster, RunObjects], RunObjects]
    ) -> Sequence[RunStatus]:
        cluster, selector = self.site.cluster, self.site.owner.selector
        with ThreadPoolExecutor() as pool:
            going = pool.map(lambda seen: self._status(conclude(cluster, seen)), look(cluster, found, selector))
            return sorted([*going, *map(Record.status, closed)], key=lambda each: (each.execution, not each.open))

    def _named(self, record: Record) -> Record:
        """A damaged one has the job's name only as a label allows it."""
        return record if record.run_id else replace(record, job=self._jobs.get(record.job, record.job))

    def _reachable(self, record: Record) -> Record:
        """A closed run no longer says how to reach its claim."""
        pod = record.helper or helper_pod(self.site)
        return replace(record, namespace=self.site.namespace, helper=pod)

    def _status(self, seen: RunObjects) -> RunStatus:
        pod, cluster = seen.node(0), self.site.cluster
        if seen.holds_quota:
            warning = "its TrainJob still holds its share of the queue. The next `pulumi up` deletes it."
            return replace(seen.record.status(*events(seen)), warnings=(warning,))
        if not (pod and seen.started_at) or seen.record.ending or pods.is_out_of_reach(pod, seen.now):
            return seen.record.status(*events(seen))
        asked_at, line, written = self._asked.get(pod["metadata"]["uid"], (0, "", []))
        if seen.now - asked_at > _NODE_SECONDS:
            line = logs.last_line(cluster, pod)
            if abs(seen.now - seen.started_at) > _NODE_SECONDS:
                written = logs.launchers_events(cluster, pod) or written
            self._asked[pod["metadata"]["uid"]] = seen.now, line, written
        return seen.record.status(*events(seen, [*written, Event("progress", text=line)] if line else written))

    def logs(self, status: RunStatus, cursor: Any = None, tail: int | None = None) -> LogBatch:
        cluster, record = self.site.cluster, self._reachable(status.native)
        found = _pods(cluster, record) if record.open else []
        complete = status.attempt == 1 and len(found) >= status.nodes and not any(map(pods.is_leaving, found))
        is_over = status.ended or (record.ending and not found)
        if cursor is None and is_over and not complete:
            if record.claim and status.logs:
                with helper.mounted(cluster, record.namespace, record.claim, record.helper) as files:
                    return logs.from_volume(files, record.folder, found, tail)
            with suppress(ForbiddenError):
                if record.open and (batch := logs.kept(cluster, record, found, tail)):
                    return batch
        return logs.from_pods(cluster, found, cursor, tail)

    def whole_logs(self, status: RunStatus, cursor: Any = None) -> LogBatch:
        """The kubelet keeps only the end of a long log, and only that of the last attempt."""
        for place in (each for each in self.places(status) if each.kind == "logs" and status.logs):
            return logs.piece_from_volume(place, status.nodes, cursor or {})
        return self.logs(status, cursor)

    def exec(self, status: RunStatus, rank: int, command: Sequence[str]) -> int:
        cluster, pod = self.site.cluster, self._running_pod(status, rank)
        options = ["--stdin", f"--tty={sys.stdin.isatty() and sys.stdout.isatty()}"]
        words = [*cluster.flags, *pods.exec_words(pod), *options, "--", *shell_in(status.cwd or "."), *command]
        return subprocess.call(kubectl.command(words), env=without_pulumi())

    def inspect(self, status: RunStatus) -> str:
        return self.site.cluster.run(*pods.exec_words(self._running_pod(status, 0)), "--", *script("inspect"), SCRATCH)

    def _running_pod(self, status: RunStatus, rank: int) -> Object:
        record = status.native
        pod = RunObjects(record, None, _pods(self.site.cluster, record) if record.open else [], time.time()).node(rank)
        if not pod or not pods.has_started(pod) or pods.termination(pod):
            raise KubernetesError("", f"Node {rank} of {status.job} has no running pod.", "See `trainup status`.")
        return pod

    def stop(self, status: RunStatus) -> RunStatus:
        if not status.open:
            return status
        cluster, record = self.site.cluster, status.native
        if status.is_waiting and (record.terms or status.sweep):  # There may be hundreds, so each gets no look at all.
            end = Ending("stopped", status.cause, at=time.time())
            records.note(cluster, record, ending=end)
            cluster.delete(record.kind, record.name, record.namespace)
            if record.submitted:
                await_pods_gone(cluster, record.namespace, [record.name], record.stop_grace)
            return replace(record, ending=end).status()  # type: ignore[no-any-return]
        now = self.list_and_note().latest.get(status.job, status)
        if now.execution != status.execution:
            return next((each for each in self.list(status.job).executions if each.execution == status.execution), now)
        if now.ended:
            return now
        record = now.native
        # First, so that nobody takes the pods' deaths for a failure.
        cause = status.cause * (status.is_waiting and now.is_waiting)
        records.note(cluster, record, ending=Ending("stopped", cause, attempt=now.attempt, at=time.time()))
        if record.kind:
            _keep_logs(cluster, record)
            # Suspending it would not do: Kueue undoes that, and Trainer keeps the PodGroup.
            cluster.delete(record.kind, record.name, record.namespace)
        await_pods_gone(cluster, record.namespace, [record.name], record.stop_grace)
        stopped = self.list().latest[status.job]
        with suppress(KubernetesError):
            # The pods have taken their last reports with them, and only the volume has a copy.
            stopped = self.completed(stopped)
            records.note(cluster, record, ending=stopped.native.ending)
        return stopped

    def completed(self, status: RunStatus) -> RunStatus:
        record = self._reachable(status.native)
        if not (record.ending and record.logs and record.started_at):
            return status
        left = _saved(self.site.cluster, [record])[0].get(posixpath.basename(record.folder), logs.Saved())
        if not left.reports or not (told := ending(RunObjects(record, None, [], 0), left.reports)):
            return status
        end = replace(record.ending, metrics=told.metrics, events=told.events)
        return replace(status.native, ending=end).status()  # type: ignore[no-any-return]

    def places(self, status: RunStatus) -> Sequence[Place]:
        record = self._reachable(status.native)
        if not record.claim or not record.folder:
            return []
        disk, top = self._disk(record), f"/{posixpath.dirname(record.folder)}/"

        def on_claim(path: str) -> str:
            """The volume's mount may have moved."""
            return helper.ROOT + top + path.rpartition(top)[2]

        home = f"{helper.ROOT}/{record.folder}"
        own = [Place("code", disk, f"{home}/{CODE_FILE}"), Place("logs", disk, f"{home}/logs")]
        return [*folders(disk, on_claim(record.output), record.cwd and on_claim(record.cwd)), *own]

    def _disk(self, record: Record) -> ClaimDisk:
        claim, cluster = str(record.claim), self.site.cluster
        with self._one_helper:
            if claim not in self._disks:
                files = self._started.enter_context(helper.mounted(cluster, record.namespace, claim, record.helper))
                self._disks[claim] = ClaimDisk(files)
                self._started.callback(self._disks.pop, claim)
            return self._disks[claim]

    def code(self, status: RunStatus) -> bytes:
        record, selector = status.native, f"{RUN}={status.native.name},{PART}!=record"
        carriers = self.site.cluster.find("ConfigMap", record.namespace, selector) if record.open else []
        parts = sorted(pair for each in carriers for pair in each.get("binaryData", {}).items() if "code." in pair[0])
        return b"".join(base64.b64decode(part) for _, part in parts) or super().code(status)

    def forget(self, statuses: Sequence[RunStatus]) -> None:
        cluster, namespace = self.site.cluster, self.site.namespace
        for job, name in {(each.job, each.native.claim) for each in statuses}:
            if claim := cluster.get("PersistentVolumeClaim", name, namespace):
                gone = [each for each in statuses if (each.job, each.native.claim) == (job, name)]
                cluster.annotate(
                    "PersistentVolumeClaim", name, namespace, records.without(self.site.owner.tag, claim, gone)
                )


def look(cluster: Cluster, found: Sequence[Record], selector: str) -> Iterator[RunObjects]:
    """A record whose workload was never created counts for nothing: the next `up` begins it again."""
    # The operator cleans up after a PyTorchJob that has ended by itself.
    going = [each for each in found if not each.ending or each.ending.state == "stopped" or each.kind != "PyTorchJob"]
    # A damaged record does not say which kind its workload is.
    kinds = {kind for each in going for kind in ([each.kind] if each.kind else ["TrainJob", "PyTorchJob"])}
    workloads = {key(each).name: each for kind in kinds for each in cluster.find(kind, found[0].namespace, selector)}
    # Pods after workloads: a workload that has ended is then never seen without its pods' last words.
    by_run: dict[str | None, list[Object]] = defaultdict(list)
    for pod in cluster.find("Pod", found[0].namespace, selector) if going else []:
        by_run[label(pod, RUN) or f"{WARDEN}={label(pod, WARDEN)}"].append(pod)

    @cache
    def explaining(kind: str, fields: str = "", labels: str = "") -> list[Object]:
        """These only explain a state, so a user who may not read them still gets the state."""
        with suppress(KubectlError):
            return cluster.find(kind, found[0].namespace, labels, fields)
        return []

    def telling() -> list[Object]:
        return [event for fields in pods.TELLING_EVENTS for event in explaining("Event", fields)]

    for record in found:
        if (workload := workloads.get(record.name)) and not record.kind:
            record = replace(record, workload={**record.workload, "kind": workload["kind"]})
        if workload or record.submitted or record.ending or record.terms or not record.run_id:
            own, waiters = by_run[record.name], by_run[f"{WARDEN}={label(record.workload, QUEUE)}"]
            groups, runtimes = partial(explaining, "PodGroup"), partial(explaining, "TrainingRuntime", "", selector)
            admissions, machines = partial(explaining, "Workload"), partial(_machines, cluster, time.time() // 30)
            yield RunObjects(
                record, workload, own, time.time(), telling, groups, runtimes, admissions, machines, waiters
            )


@lru_cache(maxsize=1)
def _machines(cluster: Cluster, _period: float) -> list[Object]:
    """Once in a period, since the list can be huge and a run may wait for days."""
    with suppress(KubectlError):
        return cluster.find("Node")
    return []


def read(cluster: Cluster, seen: RunObjects) -> RunObjects:
    """As far as it can be known with no change to the cluster."""
    if seen.is_swept and seen.workload is None:
        cause = f"its {seen.record.kind} is gone, and only the volume knows how it ended."
        return seen.concluded(Ending("unknown", f"{cause}\n  `pulumi up` or `trainup stop` looks there."))
    return seen.concluded(None if seen.record.ending else ending(seen, logs.reports(cluster, seen.pods)))


def note(cluster: Cluster, seen: RunObjects) -> RunObjects:
    """As `read`, but with the help of the volume, and the record keeps what was found.

    Once it has the ending, a workload that would hold quota or could be started again is deleted.
    """
    record = seen.record
    try:
        if seen.is_swept:
            saved = _saved(cluster, [record])[0].get(posixpath.basename(record.folder), logs.Saved())
            seen = seen.concluded(ending(seen, saved.reports))
    except KubernetesError as error:
        return seen.concluded(Ending("unknown", f"its {record.kind} is gone, and its logs cannot be read: {error}"))
    seen = read(cluster, seen)
    news = {name: getattr(seen.record, name) for name in ("image", "started_at", "ending")}
    with suppress(ForbiddenError, NotFoundError):
        records.note(cluster, record, submitted=not seen.is_held, **news)
        is_stopped = seen.record.ending and seen.record.ending.state == "stopped"
        if seen.workload and (is_stopped or seen.holds_quota) and (_keep_logs(cluster, record) or is_stopped):
            cluster.delete(record.kind, record.name, record.namespace)
            return replace(seen, workload=None)
    return seen


def _keep_logs(cluster: Cluster, record: Record) -> bool:
    """Return whether they will outlive the pods."""
    with suppress(KubectlError):
        if not record.logs:
            logs.keep(cluster, record, _pods(cluster, record))
        return True
    return False


def _saved(cluster: Cluster, of_one_claim: Sequence[Record]) -> list[dict[str, logs.Saved]]:
    first = of_one_claim[0]
    if not (first.claim and cluster.get("PersistentVolumeClaim", first.claim, first.namespace)):
        return [{} for _ in of_one_claim]
    with helper.mounted(cluster, first.namespace, first.claim, first.helper) as files, ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda record: logs.saved(files, record.folder), of_one_claim))


def _history(last: Record, saved: Mapping[str, logs.Saved]) -> Iterator[Record]:
    """The job's closed executions on the claim of the last. A state that was noted counts for more than reports."""
    # The output of an execution that was pruned stays while a later one goes on in it.
    begun = (name for name, left in saved.items() if left.starts or left.reports)
    found = {name: records.beside(last, name) for name in (*begun, *last.earlier)}
    found = {name: each for name, each in found.items() if each.execution < last.execution}
    found[posixpath.basename(last.folder)], output = last, None
    for name, record in sorted(found.items(), key=lambda pair: pair[1].execution):
        left = saved.get(name, logs.Saved())
        end = ending(RunObjects(record, None, [], 0), left.reports) or Ending("stopped")
        noted = record.ending or end
        cause = end.cause if end.state == noted.state == "failed" else ""
        end = replace(end, state=noted.state, cause=cause, at=noted.at or end.at or None)
        # One that began, and has no output folder of its own, has resumed an earlier one.
        resumed = output if left.starts and not left.has_output else None
        output = next((each["output"] for each in left.reports if "output" in each), resumed or record.output)
        if record is not last:
            cwd = f"{posixpath.dirname(output)}/cwd"
            record = replace(record, output=output, cwd=cwd, nodes=len(left.starts) or 1)
        yield replace(record, origin=left.origin, ending=end, started_at=max(left.starts, default=None))


def _pods(cluster: Cluster, record: Record) -> list[Object]:
    return cluster.find("Pod", record.namespace, f"{RUN}={record.name}")


def await_pods_gone(cluster: Cluster, namespace: str, runs: Collection[str], stop_grace: float) -> None:
    def running() -> list[Object]:
        return cluster.find("Pod", namespace, of_runs(runs), pods.NOT_ENDED)

    if not wait_until(lambda: not running(), stop_grace + 90):
        names = ", ".join(f"{key(pod).name} on {dig(pod, 'spec', 'nodeName')}" for pod in running())
        raise KubernetesError(
            "target",
            f"these pods were told to stop and have not: {names}.",
            "If their machine is down for good, remove them with kubectl delete pod --force.",
        )
