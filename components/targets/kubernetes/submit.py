"""Opens and closes runs. Code, secrets and the record go by kubectl, and so stay out of Pulumi's state."""

import secrets
from contextlib import suppress
from dataclasses import replace

from . import helper
from .backend import await_pods_gone, look
from .cluster import Cluster, until
from .errors import KubectlError, NotFoundError
from .names import OWNER, PART, RUN
from .objects import Object, key
from .observe import records
from .plan.jobs import Submission
from .render import delivery
from .teardown import release_runtime


def prepare(cluster: Cluster, submission: Submission) -> None:
    """Make all that the run's workload needs. Its record comes last."""
    record = submission.record
    _remove_support(cluster, record.namespace, record.name, record.kind)
    if record.claim and (code := submission.code_for_volume):
        pod = helper.for_writing(cluster, record.namespace, record.helper, f"jobs.{record.job}")
        with helper.mounted(cluster, record.namespace, record.claim, pod) as files:
            files.write(f"{helper.ROOT}/{record.folder}/{delivery.CODE_FILE}", code)
    secret = delivery.secret(record.metadata, submission.secret_env, secrets.token_hex(16))
    cluster.apply([*submission.support, secret])
    _await_admission(cluster, record)
    cluster.apply([records.config_map(record)])


def close_earlier(cluster: Cluster, tag: str, record: records.Record) -> None:
    """Close the job's executions that Pulumi's state never heard of, because an `up` was killed."""
    for other in records.read_all(cluster, record.namespace, f"{OWNER}={tag}"):
        if other.job == record.job and other.name != record.name:
            close(cluster, tag, other.namespace, other.name, other.kind, other.stop_grace)


def close(cluster: Cluster, tag: str, namespace: str, run: str, kind: str, stop_grace: float) -> None:
    """Stop a run, and remove all that it has in the cluster. Safe to call again."""
    selector = f"{RUN}={run}"
    found = records.read_all(cluster, namespace, selector)
    seen = look(cluster, found, selector, take_notes=True)
    # In the foreground, Trainer 2.1 would recreate the JobSet as fast as it is collected.
    cluster.delete(kind, run, namespace)
    await_pods_gone(cluster, namespace, run, stop_grace)
    for status in seen:
        if claim := status.native.claim:
            summary = records.summary(tag, status if status.ended else replace(status, state="stopped"))
            with suppress(NotFoundError):
                cluster.annotate("PersistentVolumeClaim", claim, namespace, summary)
    _remove_support(cluster, namespace, run, kind)
    # Ended pods hold their claims, and the garbage collector may not know the workload's kind yet.
    _delete_all(cluster, "Pod", namespace, selector)
    cluster.delete("ConfigMap", run, namespace)


def _remove_support(cluster: Cluster, namespace: str, run: str, kind: str) -> None:
    def runtimes() -> list[Object]:
        return cluster.find("TrainingRuntime", namespace, f"{RUN}={run}") if kind == "TrainJob" else []

    for runtime in runtimes():
        cluster.delete("TrainingRuntime", key(runtime).name, namespace)
        if not until(lambda: not runtimes(), 5):
            # With Trainer down its webhook refuses this too. The runtime then goes when Trainer does.
            with suppress(KubectlError):
                release_runtime(cluster, runtime)
    for each in ("ConfigMap", "Secret"):
        _delete_all(cluster, each, namespace, f"{RUN}={run},{PART}!=record")


def _delete_all(cluster: Cluster, kind: str, namespace: str, selector: str) -> None:
    for item in cluster.find(kind, namespace, selector):
        cluster.delete(kind, key(item).name, namespace)


def _await_admission(cluster: Cluster, record: records.Record) -> None:
    """A dry run, so that a refusal names the job. Trainer looks for the new runtime in a cache, which may lag."""

    def knows_runtime() -> bool:
        try:
            cluster.apply([record.workload], dry_run=True)
        except KubectlError as error:
            if "not found" not in error.said and "must be created" not in error.said:
                raise KubectlError(error.said, f"jobs.{record.job}", f"the cluster refuses its {record.kind}") from None
            return False
        return True

    until(knows_runtime, 20)
