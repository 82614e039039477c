"""Waits for controllers to serve. Unlike the provider, it gives up when waiting cannot help."""

import time
from collections.abc import Sequence

from ...node.system import wait_until
from .cluster import Cluster
from .kubectl import KubernetesError
from .objects import Object, condition, dig, key, new
from .observe import pods
from .plan.platform import OPERATOR, TRAINER, Product
from .render.platform import Installation

START_SECONDS = 900
OBSTACLE_SECONDS = 120
WEBHOOK_SECONDS = 120
CRASHES_TOLERATED = 3
_PROBE = "trainup-probe"


def establish(cluster: Cluster, definitions: Sequence[Object]) -> None:
    """`kubectl wait` would fail on a CRD that is too new to have any condition."""
    if definitions:
        cluster.apply(definitions)
        if not wait_until(lambda: all(condition(each, "Established") for each in cluster.live(definitions)), 120):
            raise KubernetesError("target", "the cluster has not established the new CRDs in 120 s.", "Try again.")


def await_service(cluster: Cluster, product: Product, installation: Installation) -> None:
    _await_controllers(cluster, product.path, installation.controllers)
    # The least objects that make the API server call a webhook. They are sent only as dry runs.
    if product is TRAINER:
        probe = new("ClusterTrainingRuntime", _PROBE, "", product.api_version, spec={"template": {"spec": {}}})
        _await_webhook(cluster, product.path, probe)
    elif product is OPERATOR:
        place = (_PROBE, installation.namespaces[0], product.api_version)
        _await_webhook(cluster, product.path, new(product.kind, *place, spec={"pytorchReplicaSpecs": {}}))


def _await_controllers(cluster: Cluster, path: str, controllers: Sequence[Object]) -> None:
    started = time.monotonic()
    waiting = [each for each in controllers if each["kind"] == "Deployment"]
    while True:
        ready = {key(each) for each in cluster.live(waiting) if _is_available(each)}
        if not (waiting := [each for each in waiting if key(each) not in ready]):
            return
        waited = time.monotonic() - started
        for deployment in waiting:
            obstacle = _obstacle(cluster, deployment)
            if obstacle and (obstacle.final or waited > OBSTACLE_SECONDS):
                message = f"{key(deployment)} does not start. {obstacle.text}"
                raise KubernetesError(path, message, obstacle.remedy if obstacle.final else "")
        names = ", ".join(key(each).name for each in waiting)
        if waited > START_SECONDS:
            remedy = f"See kubectl describe pods --namespace {key(waiting[0]).namespace}."
            raise KubernetesError(path, f"{names} did not become ready in 15 minutes.", remedy)
        time.sleep(1)


def _await_webhook(cluster: Cluster, path: str, probe: Object) -> None:
    """A ready Deployment may not be reachable through its Service yet, so ask it something."""

    def complaint() -> str:
        said = cluster.objection(probe)
        return "" if "denied the request" in said else said

    if not wait_until(lambda: not complaint(), WEBHOOK_SECONDS) and (said := complaint()):
        remedy = "Check that the API server can reach pods on port 9443."
        raise KubernetesError(path, f"its webhook does not answer: {said}", remedy)


def _is_available(deployment: Object) -> bool:
    status = deployment.get("status", {})
    counts = {status.get(f"{each}Replicas", 0) for each in ("updated", "available")}
    is_current: bool = status.get("observedGeneration") == deployment["metadata"]["generation"]
    return is_current and counts == {status.get("replicas")}


def _obstacle(cluster: Cluster, deployment: Object) -> pods.Obstacle | None:
    selector = ",".join(map("=".join, deployment["spec"]["selector"]["matchLabels"].items()))
    namespace = key(deployment).namespace
    images = [each["image"] for each in deployment["spec"]["template"]["spec"]["containers"]]
    for pod in cluster.find("Pod", namespace, labels=selector):
        # A pod of the settings before these may still be failing for the reason just mended.
        if pods.is_leaving(pod) or images != [each["image"] for each in pod["spec"]["containers"]][: len(images)]:
            continue
        if obstacle := pods.obstacle(pod, []):
            return obstacle
        for container in dig(pod, "status", "containerStatuses") or []:
            crashing = dig(container, "state", "waiting", "reason") == "CrashLoopBackOff"
            if crashing and container["restartCount"] >= CRASHES_TOLERATED:
                remedy = f"See kubectl logs --namespace {namespace} {pods.name(pod)}."
                return pods.Obstacle("It keeps crashing.", remedy, final=True)
    return None
