"""Finds an execution's objects in the cluster and its files on the volume, and notes how it has ended."""

import posixpath
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache, partial

from ...node.queue.in_cluster import QUEUE
from ...node.system import wait_until
from . import helper
from .cluster import Cluster
from .kubectl import ForbiddenError, KubectlError, KubernetesError, NotFoundError
from .names import RUN, of_runs
from .objects import Object, dig, key, label
from .observe import logs, pods, records
from .observe.records import Ending, Record
from .observe.status import RunObjects, ending
from .render.warden import WARDEN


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
            saved = left_on_volume(cluster, [record])[0].get(posixpath.basename(record.folder), logs.Saved())
            seen = seen.concluded(ending(seen, saved.reports))
    except KubernetesError as error:
        return seen.concluded(Ending("unknown", f"its {record.kind} is gone, and its logs cannot be read: {error}"))
    seen = read(cluster, seen)
    news = {name: getattr(seen.record, name) for name in ("image", "started_at", "ending")}
    with suppress(ForbiddenError, NotFoundError):
        records.note(cluster, record, submitted=not seen.is_held, **news)
        is_stopped = seen.record.ending and seen.record.ending.state == "stopped"
        if seen.workload and (is_stopped or seen.holds_quota) and (keep_logs(cluster, record) or is_stopped):
            cluster.delete(record.kind, record.name, record.namespace)
            return replace(seen, workload=None)
    return seen


def keep_logs(cluster: Cluster, record: Record) -> bool:
    """Return whether they will outlive the pods."""
    with suppress(KubectlError):
        if not record.logs:
            logs.keep(cluster, record, pods_of(cluster, record))
        return True
    return False


def left_on_volume(cluster: Cluster, of_one_claim: Sequence[Record]) -> list[dict[str, logs.Saved]]:
    first = of_one_claim[0]
    if not (first.claim and cluster.get("PersistentVolumeClaim", first.claim, first.namespace)):
        return [{} for _ in of_one_claim]
    with helper.mounted(cluster, first.namespace, first.claim, first.helper) as files:
        return list(logs.saved(files, [each.folder for each in of_one_claim]))


def history(last: Record, saved: Mapping[str, logs.Saved]) -> Iterator[Record]:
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


def pods_of(cluster: Cluster, record: Record) -> list[Object]:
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
