"""The states of a stack's runs, and stopping them."""

import base64
import math
import posixpath
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ...node.launch.verbs import shell_in
from ...node.pod_files import CODE_FILE, SCRATCH
from ...node.protocol import Event
from ...node.system import without_pulumi
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem
from ..backend import Backend, Listing, LogBatch, Stack
from ..disks import Place, folders
from . import helper, kubectl
from .cluster import WATCH_SECONDS, Cluster
from .disk import ClaimDisk
from .executions import await_pods_gone, history, keep_logs, left_on_volume, look, note, pods_of, read
from .kubectl import ForbiddenError, KubernetesError
from .names import PART, RUN, files_note, job_label
from .objects import Object, annotation, key
from .observe import logs, pods, records
from .observe.records import Ending, Record
from .observe.status import RunObjects, ending, events
from .plan.blueprint import Blueprint
from .plan.jobs import helper_pod, submission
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
        self._a_pod_changed, self._watched_at = threading.Event(), -math.inf

    def pause(self, waited: float) -> float:
        """A look is five requests to a server that others use too."""
        return max(self.poll_seconds, min(3, waited / 60))

    def rest(self, seconds: float) -> None:
        def watch() -> None:
            for _ in self.site.cluster.changes("Pod", self.site.namespace, self.site.owner.selector):
                self._a_pod_changed.set()

        if time.monotonic() - self._watched_at > WATCH_SECONDS:
            self._watched_at = time.monotonic()
            threading.Thread(target=watch, daemon=True).start()
        # The pods of a large run change all the time.
        time.sleep(seconds / 4)
        self._a_pod_changed.wait(seconds * 3 / 4)
        self._a_pod_changed.clear()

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
                saved = left_on_volume(self.site.cluster, [self._reachable(each) for each in lasts])
            except KubernetesError as error:
                warnings += error.problems
            earlier += [each for last, left in zip(lasts, saved, strict=True) for each in history(last, left)]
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
        found = pods_of(cluster, record) if record.open else []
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
        found = pods_of(self.site.cluster, record) if record.open else []
        pod = RunObjects(record, None, found, time.time()).node(rank)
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
            keep_logs(cluster, record)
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
        left = left_on_volume(self.site.cluster, [record])[0].get(posixpath.basename(record.folder), logs.Saved())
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
