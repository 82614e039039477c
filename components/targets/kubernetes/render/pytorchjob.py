"""A run under the Training Operator: one master, and the other nodes as workers."""

from ..objects import Object, merge, without_empty
from . import pods
from .images import ImageAccess
from .pods import Nodes

CONTAINER = "pytorch"


def pod(nodes: Nodes) -> Object:
    launching = pods.with_launcher({"containers": [{"name": CONTAINER}]}, CONTAINER, nodes, [])
    return pods.spec(launching, CONTAINER, nodes)


def job(nodes: Nodes, procs: int, access: ImageAccess, *, replace_pods: bool) -> Object:
    template = {"metadata": {"labels": nodes.labels}, "spec": pod(nodes)}
    # With ExitCode the operator replaces a pod that a signal ended, and the launchers then restart the group.
    # Any other exit is final.
    roles = {
        role: {"replicas": count, "restartPolicy": "ExitCode" if replace_pods else "Never", "template": template}
        for role, count in (("Master", 1), ("Worker", nodes.count - 1))
        if count
    }
    queue = nodes.settings.queue
    policy = {"cleanPodPolicy": "Running", "schedulingPolicy": {"queue": queue} if queue else None}
    spec = {"nprocPerNode": str(procs), "runPolicy": without_empty(policy), "pytorchReplicaSpecs": roles}
    patched = merge({"spec": spec}, nodes.settings.patch)
    kind = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}
    return access.applied_to({**patched, **kind, "metadata": merge(patched.get("metadata"), nodes.metadata)})
