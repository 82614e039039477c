"""Opens and closes runs. Code, secrets and the record go by kubectl, and so stay out of Pulumi's state."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ...node.pod_files import TOKEN_FILE
from ...node.protocol import T
from ...node.queue.in_cluster import QUEUE
from ...node.system import wait_until
from ...spec.problems import Problem
from . import helper, warden
from .cluster import Cluster
from .executions import await_pods_gone, look, note
from .kubectl import KubectlError, KubernetesError, NotFoundError
from .names import OWNER, PART, of_runs
from .objects import Object, dig, key, label, secret
from .observe import records
from .observe.records import Ending, Record
from .observe.status import RunObjects, events
from .plan.jobs import Submission
from .render.runtimes import is_gang_with_priority
from .render.warden import is_part
from .teardown import release_runtime

_AT_ONCE = 50
_SOON = 0.05


def prepare(cluster: Cluster, tag: str, submissions: Sequence[Submission]) -> list[Problem]:
    """Make all that the workloads of a job or a sweep's trials need. The records come last. Returns warnings."""
    first, names = submissions[0].record, {each.record.job: each.record.name for each in submissions}
    # Pulumi's state never heard of the executions of an `up` that was killed, and knows no trial.
    found = records.read_all(cluster, first.namespace, f"{OWNER}={tag}")
    close_all(cluster, tag, [other for other in found if names.get(other.job, other.name) != other.name])
    if first.claim and (code := submissions[0].code_for_volume):
        pod = helper.for_writing(cluster, first.namespace, first.helper, f"jobs.{first.job}")
        with helper.mounted(cluster, first.namespace, first.claim, pod) as files:
            files.write(f"{helper.ROOT}/{code[0]}", code[1])
    warnings = []
    for some in _batches(submissions):
        _remove_support(cluster, first.namespace, {each.record.name: each.record.kind for each in some})
        cluster.apply(item for each in some for item in _needed(each))
        _await_admission(cluster, some[-1])
        warnings += [problem for each in some for problem in warden.start(cluster, each.record.job, each.support)]
        cluster.apply(records.config_map(each.record) for each in some)
    return warnings


def _needed(submission: Submission) -> list[Object]:
    # A run's nodes know each other by the token.
    record, values = submission.record, {**submission.secrets, TOKEN_FILE: secrets.token_hex(16)}
    own = secret(record.name, record.namespace, values, metadata=record.metadata)
    return [*(each for each in submission.support if not is_part(each)), own]


def _batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + _AT_ONCE] for start in range(0, len(items), _AT_ONCE))


def create(cluster: Cluster, submissions: Sequence[Submission]) -> None:
    """The workloads of trials that wait for nothing but the cluster."""
    cluster.apply(each.record.workload for each in submissions if not each.record.terms)


def start_waiter(cluster: Cluster, objects: Sequence[Object]) -> None:
    """In place of the one that is there, which may be just about to end."""
    _, namespace, name = key(objects[-1])
    warden.remove(cluster, namespace, [name])
    cluster.apply(objects)


def close(cluster: Cluster, tag: str, namespace: str, kinds: Mapping[str, str], stop_grace: float) -> None:
    """Stop the runs, each given with its kind, and remove all that they have in the cluster. Safe to call again."""
    selector = of_runs(kinds)
    seen = list(look(cluster, records.read_all(cluster, namespace, selector), selector))

    def end(each: RunObjects) -> RunObjects:
        # A waiter leaves alone what has an ending.
        if each.is_held and not each.record.ending:
            records.note(cluster, each.record, ending=(stopped := Ending("stopped", at=time.time())))
            return each.concluded(stopped)
        return note(cluster, each)

    with ThreadPoolExecutor(8) as threads:
        seen = list(threads.map(end, seen))
        # Most trials that were queued have no workload.
        absent = {each.record.name for each in seen if each.record.terms and not each.record.submitted}
        absent -= {
            key(each).name
            for kind in {kinds[run] for run in absent}
            for each in cluster.find(kind, namespace, selector)
        }
        # In the foreground, Trainer 2.1 would recreate the JobSet as fast as it is collected.
        list(threads.map(lambda run: cluster.delete(kinds[run], run, namespace), kinds.keys() - absent))
    await_pods_gone(cluster, namespace, kinds, stop_grace)
    for name in {each.record.claim for each in seen}:
        if name and (claim := cluster.get("PersistentVolumeClaim", name, namespace)):
            statuses = [each.record.status(*events(each)) for each in seen if each.record.claim == name]
            with suppress(NotFoundError):
                cluster.annotate("PersistentVolumeClaim", name, namespace, records.summaries(tag, statuses, claim))
    _remove_support(cluster, namespace, kinds)
    of_jobs = (each.record for each in seen if each.record.terms and not dig(each.record.provenance, "sweep"))
    if waiters := [str(label(record.workload, QUEUE)) for record in of_jobs]:
        warden.remove(cluster, namespace, waiters)
    # Ended pods hold their claims, and the garbage collector may not know the workload's kind yet.
    cluster.delete_all("Pod", namespace, selector)
    cluster.delete_all("ConfigMap", namespace, selector)


def close_all(cluster: Cluster, tag: str, found: Sequence[Record]) -> None:
    for some in _batches(found):
        kinds = {each.name: each.kind for each in some}
        close(cluster, tag, some[0].namespace, kinds, max(each.stop_grace for each in some))


def close_sweep(cluster: Cluster, tag: str, namespace: str, waiter: str) -> None:
    """Its waiter goes first, or it would start the trials that are left."""
    warden.remove(cluster, namespace, [waiter])
    found = records.read_all(cluster, namespace, f"{OWNER}={tag},{QUEUE}={waiter}")
    close_all(cluster, tag, [each for each in found if dig(each.provenance, "sweep") or not each.run_id])


def _remove_support(cluster: Cluster, namespace: str, kinds: Mapping[str, str]) -> None:
    def runtimes() -> list[Object]:
        return cluster.find("TrainingRuntime", namespace, of_runs(kinds)) if "TrainJob" in kinds.values() else []

    if runtimes():
        cluster.delete_all("TrainingRuntime", namespace, of_runs(kinds))
        for runtime in () if wait_until(lambda: not runtimes(), 5, _SOON) else runtimes():
            # With Trainer down its webhook refuses this too. The runtime then goes when Trainer does.
            with suppress(KubectlError):
                release_runtime(cluster, runtime)
    warden.remove(cluster, namespace, kinds)
    for kind in ("ConfigMap", "Secret"):
        cluster.delete_all(kind, namespace, f"{of_runs(kinds)},{PART}!=record")


def _await_admission(cluster: Cluster, submission: Submission) -> None:
    """A dry run, so that a refusal names the job. Trainer looks for the new runtime in a cache, which may lag."""
    record = submission.record

    def knows_runtime() -> bool:
        said = cluster.objection(record.workload)
        if "deadline exceeded" in said and any(map(is_gang_with_priority, submission.support)):
            raise KubernetesError(
                f"jobs.{record.job}",
                "Trainer's webhook does not answer. It hangs on a gang's priorityClassName "
                f"if Trainer may not read priority classes: {said}",
                "Run `pulumi up` in the stack that installed Trainer, or have its ClusterRole "
                "given get, list and watch on priorityclasses.",
            )
        if said and "not found" not in said and "must be created" not in said:
            raise KubectlError(said, f"jobs.{record.job}", f"the cluster refuses its {record.kind}")
        return not said

    wait_until(knows_runtime, 20, _SOON)
