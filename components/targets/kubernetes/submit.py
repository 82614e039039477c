"""Opens and closes runs. Code, secrets and the record go by kubectl, and so stay out of Pulumi's state."""

import secrets
from contextlib import suppress

from ...node.pod_files import CODE_FILE, TOKEN_FILE
from ...node.system import wait_until
from ...spec.problems import Problem
from . import helper, warden
from .backend import await_pods_gone, look, note
from .cluster import Cluster
from .kubectl import KubectlError, KubernetesError, NotFoundError
from .names import OWNER, PART, RUN
from .objects import Object, key, secret
from .observe import records
from .observe.status import events
from .plan.jobs import Submission
from .render.runtimes import is_gang_with_priority
from .render.warden import is_part
from .teardown import release_runtime


def prepare(cluster: Cluster, tag: str, submission: Submission) -> list[Problem]:
    """Make all that the run's workload needs. Its record comes last. Returns warnings."""
    record = submission.record
    # Pulumi's state never heard of the executions of an `up` that was killed.
    for other in records.read_all(cluster, record.namespace, f"{OWNER}={tag}"):
        if other.job == record.job and other.name != record.name:
            close(cluster, tag, other.namespace, other.name, other.kind, other.stop_grace)
    _remove_support(cluster, record.namespace, record.name, record.kind)
    if record.claim and (code := submission.code_for_volume):
        pod = helper.for_writing(cluster, record.namespace, record.helper, f"jobs.{record.job}")
        with helper.mounted(cluster, record.namespace, record.claim, pod) as files:
            files.write(f"{helper.ROOT}/{record.folder}/{CODE_FILE}", code)
    # A run's nodes know each other by the token.
    values = {**submission.secrets, TOKEN_FILE: secrets.token_hex(16)}
    needed = [each for each in submission.support if not is_part(each)]
    cluster.apply([*needed, secret(record.name, record.namespace, values, metadata=record.metadata)])
    _await_admission(cluster, submission)
    warnings = warden.start(cluster, record.job, submission.support)
    cluster.apply([records.config_map(record)])
    return warnings


def close(cluster: Cluster, tag: str, namespace: str, run: str, kind: str, stop_grace: float) -> None:
    """Stop a run, and remove all that it has in the cluster. Safe to call again."""
    selector = f"{RUN}={run}"
    found = records.read_all(cluster, namespace, selector)
    seen = [note(cluster, each) for each in look(cluster, found, selector)]
    # In the foreground, Trainer 2.1 would recreate the JobSet as fast as it is collected.
    cluster.delete(kind, run, namespace)
    await_pods_gone(cluster, namespace, run, stop_grace)
    for each in seen:
        if (name := each.record.claim) and (claim := cluster.get("PersistentVolumeClaim", name, namespace)):
            summary = records.summary(tag, each.record.status(*events(each)), claim)
            with suppress(NotFoundError):
                cluster.annotate("PersistentVolumeClaim", name, namespace, summary)
    _remove_support(cluster, namespace, run, kind)
    # Ended pods hold their claims, and the garbage collector may not know the workload's kind yet.
    _delete_all(cluster, "pods", namespace, selector)
    cluster.delete("ConfigMap", run, namespace)


def _remove_support(cluster: Cluster, namespace: str, run: str, kind: str) -> None:
    def runtimes() -> list[Object]:
        return cluster.find("TrainingRuntime", namespace, f"{RUN}={run}") if kind == "TrainJob" else []

    for runtime in runtimes():
        cluster.delete("TrainingRuntime", key(runtime).name, namespace)
        if not wait_until(lambda: not runtimes(), 5):
            # With Trainer down its webhook refuses this too. The runtime then goes when Trainer does.
            with suppress(KubectlError):
                release_runtime(cluster, runtime)
    warden.remove(cluster, namespace, run)
    _delete_all(cluster, "configmaps,secrets", namespace, f"{RUN}={run},{PART}!=record")


def _delete_all(cluster: Cluster, kinds: str, namespace: str, selector: str) -> None:
    cluster.run("delete", kinds, f"--namespace={namespace}", f"--selector={selector}", "--wait=false")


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

    wait_until(knows_runtime, 20)
