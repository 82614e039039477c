"""The least objects that make the API server call a webhook. They are sent only as dry runs."""

from ..objects import Object
from .runtimes import API_VERSION

_NAME = "trainup-probe"


def runtime() -> Object:
    kind = {"apiVersion": API_VERSION, "kind": "ClusterTrainingRuntime"}
    return {**kind, "metadata": {"name": _NAME}, "spec": {"template": {"spec": {}}}}


def pytorch_job(namespace: str) -> Object:
    kind = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}
    metadata = {"name": _NAME, "namespace": namespace}
    return {**kind, "metadata": metadata, "spec": {"pytorchReplicaSpecs": {}}}
