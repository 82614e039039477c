"""What must happen around the provider's deletions. `destroy` runs this with no settings."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress

from ...node import errors
from ...node.system import wait_until
from .cluster import Cluster, listing
from .kubectl import KubectlError, KubernetesError, NotFoundError
from .names import OWNER, PART
from .objects import Object, dig, key, label

RUNTIME_FINALIZER = "trainer.kubeflow.org/resource-in-use"
TRAINER_WEBHOOKS = "validator.trainer.kubeflow.org"

_SETTLES_WITHIN = 10
# What Volcano's own controllers make, whether or not anybody uses them.
_VOLCANO_STOCK = {("Queue", "default"), ("Queue", "root"), ("Numatopology", None)}
# What a namespace holds when nobody has put anything there, or what is only a trace of use.
_TRACES = ("events", "events.events.k8s.io", "leases.coordination.k8s.io", "endpoints",
           "pods.metrics.k8s.io")  # fmt: skip
_FURNITURE = {
    ("ServiceAccount", "default"),
    ("ConfigMap", "kube-root-ca.crt"),
    ("Secret", "volcano-admission-secret"),
}


def dependants(cluster: Cluster, tag: str, definitions: Sequence[str], runtimes: Sequence[str]) -> list[str]:
    """What others have in the cluster that would go with these CRDs, or hold these runtimes."""
    found = [item for name in definitions for item in _instances(cluster, name)]
    if runtimes and not definitions:
        found = users_of_runtimes(cluster, runtimes)
    # Whatever a controller makes for a run is named after it, and that name holds our tag.
    return sorted(
        str(key(item))
        for item in found
        if label(item, OWNER) != tag
        and f"-{tag}-" not in key(item).name
        and "deletionTimestamp" not in item["metadata"]
        and not {(item["kind"], key(item).name), (item["kind"], None)} & _VOLCANO_STOCK
    )


def users_of_runtimes(cluster: Cluster, names: Sequence[str]) -> list[Object]:
    return [
        job
        for job in cluster.find("TrainJob")
        if dig(job, "spec", "runtimeRef", "name") in names
        and dig(job, "spec", "runtimeRef", "kind") != "TrainingRuntime"
    ]


def _instances(cluster: Cluster, definition: str) -> list[Object]:
    try:
        return list(json.loads(cluster.run("get", definition, "-A", "-ojson"))["items"])
    except NotFoundError:
        return []


def release_runtimes(cluster: Cluster, tag: str) -> None:
    """Take Trainer's finalizer off our runtimes: its controller may be down, or too new to."""
    for kind in ("ClusterTrainingRuntime", "TrainingRuntime"):
        for runtime in cluster.find(kind, labels=f"{OWNER}={tag}"):
            if RUNTIME_FINALIZER in runtime["metadata"].get("finalizers", []):
                # The webhook fails closed, and is about to be removed in any case.
                cluster.run("delete", "validatingwebhookconfiguration", TRAINER_WEBHOOKS, "--ignore-not-found")
                release_runtime(cluster, runtime)


def release_runtime(cluster: Cluster, runtime: Object) -> None:
    if RUNTIME_FINALIZER in (finalizers := dig(runtime, "metadata", "finalizers") or []):
        patch = {"metadata": {"finalizers": [each for each in finalizers if each != RUNTIME_FINALIZER]}}
        with suppress(NotFoundError):
            cluster.patch(runtime, patch)


def remove_objects(cluster: Cluster, tag: str, stubs: Sequence[Object]) -> None:
    """Returns when those that are ours have gone, and their pods too."""
    served = {api for api in {each["apiVersion"] for each in stubs} if "/" not in api or cluster.read(f"/apis/{api}")}
    live = cluster.live([each for each in stubs if each["apiVersion"] in served])
    ours = [each for each in live if label(each, OWNER) == tag]
    # Ending a foreground deletion of a runtime would take Trainer's webhook, which may be down.
    for manner, has_pods in (("foreground", True), ("background", False)):
        if some := [each for each in ours if (each["apiVersion"] in ("apps/v1", "batch/v1")) == has_pods]:
            options = (f"--cascade={manner}", "--ignore-not-found", "--timeout=10m")
            cluster.run("delete", *options, "-f", "-", stdin=listing(some))


def remove_definitions(cluster: Cluster, tag: str, names: Sequence[str]) -> None:
    """Their controllers are gone by now, so a finalizer on what is left would never be taken off."""

    def remaining() -> list[str]:
        return [name for name in cluster.names("CustomResourceDefinition", labels=f"{OWNER}={tag}") if name in names]

    if not (ours := remaining()):
        return
    cluster.run("delete", "crd", *ours, "--wait=false", "--ignore-not-found")
    if wait_until(lambda: not remaining(), 5):
        return
    for name in remaining():
        for item in _instances(cluster, name):
            with suppress(NotFoundError):
                cluster.patch(item, {"metadata": {"finalizers": []}})
    if not wait_until(lambda: not remaining(), 120):
        raise KubernetesError("target", f"the CRD {remaining()[0]} is still being deleted.", "Try again.")


def remove_if_empty(cluster: Cluster, tag: str, namespace: str) -> str:
    """A namespace takes all in it along, so ours goes only when it holds nothing of value.

    Returns why it stays, unless that is for its data.
    """
    if label(cluster.get("Namespace", namespace), OWNER) != tag:
        return ""
    cluster.run("delete", "pods", f"--namespace={namespace}", f"-l{OWNER}={tag},{PART}=helper")
    if cluster.find("PersistentVolumeClaim", namespace):
        return ""
    # No later `destroy` comes back to it, and the cluster is still catching up with the deletions before this one.
    deadline = time.monotonic() + _SETTLES_WITHIN
    while reason := _reason_to_keep(cluster, namespace):
        if time.monotonic() > deadline:
            return f"The namespace {namespace} stays, because {reason}"
        time.sleep(1)
    cluster.delete("Namespace", namespace)
    wait_until(lambda: cluster.get("Namespace", namespace) is None, 60)
    return ""


def _reason_to_keep(cluster: Cluster, namespace: str) -> str:
    try:
        kinds = cluster.run("api-resources", "--namespaced", "--verbs=list", "-oname").split()
        wanted = ",".join(kind for kind in kinds if kind not in _TRACES)
        held = json.loads(cluster.run("get", wanted, f"--namespace={namespace}", "-ojson"))["items"]
    except KubectlError as error:
        return f"what it holds cannot be listed: {error.said}"
    own = (key(item) for item in held if not {"ownerReferences", "deletionTimestamp"} & item["metadata"].keys())
    others = errors.listing(f"{kind} {name}" for kind, _, name in own if (kind, name) not in _FURNITURE)
    return others and f"it holds {others}."
