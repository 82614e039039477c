"""The Job that runs node/queue/in_cluster.py for one job or sweep, with an account of its own."""

from ..names import OWNER, RUN
from ..objects import Object, merge
from . import delivery, warden
from .pods import Nodes

_WORKLOADS = {"trainer.kubeflow.org": "trainjobs", "kubeflow.org": "pytorchjobs"}


def objects(name: str, nodes: Nodes, of_run: list[Object], kinds: set[str]) -> list[Object]:
    """Its pod is like those of the run whose objects are given. Its Job comes last."""
    tag = nodes.labels[OWNER]
    metadata = warden.marked({"name": name, "namespace": nodes.namespace, "labels": {OWNER: tag, RUN: name}})
    rules: list[Object] = [
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "patch"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]},
        *(
            {"apiGroups": [group], "resources": [plural], "verbs": ["get", "list", "create", "delete"]}
            for group, plural in _WORKLOADS.items()
            if plural in kinds
        ),
    ]
    program = merge(delivery.program(), {"metadata": metadata})
    call = ["queue.in_cluster", nodes.namespace, f"{OWNER}={tag}", name]
    return [program, *warden.with_an_account(metadata, rules, name, warden.pod(name, name, of_run, *call))]
