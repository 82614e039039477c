"""An upstream manifest, made fit to install and sorted into the order in which it must be."""

import copy
from dataclasses import dataclass

from ..objects import Object, containers, key, new, pod_specs
from .pods import ImageAccess

# JobSet's sources name a staging registry, from which old images are deleted.
_JOBSET_STAGING = "us-central1-docker.pkg.dev/k8s-staging-images/jobset/"
_JOBSET_RELEASED = "registry.k8s.io/jobset/"

# Trainer looks up a gang's priorityClassName, but its own role does not let it.
_TRAINERS_ROLE = ("ClusterRole", "", "kubeflow-trainer-controller-manager")
_READ_PRIORITIES = {
    "apiGroups": ["scheduling.k8s.io"],
    "resources": ["priorityclasses"],
    "verbs": ["get", "list", "watch"],
}
_CRITICAL = ["system-cluster-critical", "system-node-critical"]

# The Training Operator adds these to pods by itself, so no manifest names them.
OPERATOR_HIDDEN_IMAGES = {
    "--pytorch-init-container-image": "alpine:3.10",
    "--mpi-kubectl-delivery-image": "kubeflow/kubectl-delivery:latest",
}


@dataclass(frozen=True)
class Installation:
    """Each group needs the ones before it, and must be gone before they are removed."""

    namespaces: list[str]
    definitions: list[Object]
    support: list[Object]
    controllers: list[Object]

    @property
    def objects(self) -> list[Object]:
        return [*self.definitions, *self.support, *self.controllers]


def add_operators_flags(operator: Installation, access: ImageAccess, *, gang: bool) -> None:
    flags = [f"{flag}={access.image(image)}" for flag, image in OPERATOR_HIDDEN_IMAGES.items()]
    if gang:
        flags.append("--gang-scheduler-name=volcano")
    for container in containers(operator.controllers):
        container["args"] = [*container.get("args", []), *flags]


def installation(upstream: list[Object], access: ImageAccess) -> Installation:
    groups = Installation([], [], [], [])
    for item in (_declarable(access.applied_to(_with_released_jobset(each))) for each in upstream):
        if item["kind"] == "Namespace":
            groups.namespaces.append(key(item).name)
        elif item["kind"] == "CustomResourceDefinition":
            groups.definitions.append(item)
        elif item["kind"] in ("Deployment", "Job"):
            groups.controllers.append(item)
        elif key(item) == _TRAINERS_ROLE:
            groups.support.append({**item, "rules": [*item["rules"], _READ_PRIORITIES]})
        else:
            groups.support.append(item)
    critical = {
        key(each).namespace
        for each in groups.controllers
        if any(pod.get("priorityClassName") in _CRITICAL for pod in pod_specs(each))
    }
    groups.support.extend(map(_critical_quota, sorted(critical)))
    return groups


def _critical_quota(namespace: str) -> Object:
    """GKE admits a pod of a critical priority class, as Volcano's are, only under a quota for such pods."""
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": _CRITICAL}
    spec = {"hard": {"pods": "100"}, "scopeSelector": {"matchExpressions": [scope]}}
    return new("ResourceQuota", "trainup-critical-pods", namespace, spec=spec)


def _declarable(item: Object) -> Object:
    """Without the fields that the cluster or a controller fills in, which would differ for ever."""
    item = {name: value for name, value in item.items() if name != "status"}
    item["metadata"] = {name: value for name, value in item["metadata"].items() if value}
    if item["kind"] == "Secret" and not item.get("data"):
        item.pop("data", None)
    if item["kind"] == "Deployment":
        # Declared, so that a controller scaled to nothing by hand is brought back.
        item["spec"].setdefault("replicas", 1)
    for webhook in item.get("webhooks", []):
        webhook["clientConfig"].pop("caBundle", None)
    return item


def _with_released_jobset(item: Object) -> Object:
    if item["kind"] == "Deployment":
        item = copy.deepcopy(item)
        for container in containers(item):
            container["image"] = container["image"].replace(_JOBSET_STAGING, _JOBSET_RELEASED)
    return item
