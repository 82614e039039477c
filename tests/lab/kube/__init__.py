"""The `trainer` and `operator` labs: an empty cluster, a mirror, and the real provider."""

import shutil
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import yaml

from tests.support import until

from .. import LabUnavailable
from ..cache import SHARED
from ..registry import Registry
from ..sandbox import Sandbox
from ..scenarios import Lab
from . import go_programs, images
from .node import MIRROR, Node, Worker

UPSTREAM = SHARED / "upstream"
CONTROLLERS = {
    "trainer": ["trainer-v2.1.0", "jobset-v0.10.1"],
    "operator": ["training-operator-v1.8.0"],
}
PLATFORMS = {
    "trainer": {
        "trainer": {"runtimes": {"torch-distributed": {"gang": {"queue": "default"}}}},
        "volcano": {"install": False},
    },
    "operator": {"operator": {"version": "v1.8.0"}},
}


@dataclass(kw_only=True)
class KubeLab(Lab):
    node: Node
    registry: Registry


@contextmanager
def start(scenario: str, controllers=None):
    provider = _provider_folder()
    with Sandbox("kube") as sandbox:
        node = Node(sandbox)
        registry = Registry(sandbox, MIRROR)
        images.stock(registry, CONTROLLERS[scenario] if controllers is None else controllers)
        node.start()
        if scenario == "trainer":
            _add_volcano_definitions(node)
        data = {"mount": "/data", "size": "1Gi", "hostPath": str(sandbox.folder / "data")}
        config = {
            "trainup:target": {"kind": "kubernetes", **PLATFORMS[scenario]},
            "trainup:volumes": {"data": data},
            "trainup:mirrors": dict.fromkeys(["docker.io", "ghcr.io", "registry.k8s.io"], MIRROR),
        }
        yield KubeLab(
            sandbox,
            config,
            "pytorch/pytorch:lab",
            path=[*provider, node.programs],
            env={"KUBECONFIG": str(node.kubeconfig), "TRAINUP_MANIFESTS": str(UPSTREAM)},
            node=node,
            registry=registry,
        )


@contextmanager
def workers(lab: KubeLab, count: int):
    """Up to three more nodes. Each pulls its own images."""
    with ExitStack() as stack:
        sandboxes = [stack.enter_context(Sandbox(f"worker-{number + 1}")) for number in range(count)]
        added = [Worker(sandbox, number, lab.node) for number, sandbox in enumerate(sandboxes, 2)]
        for worker in added:
            worker.start()
        for worker in added:
            lab.node.await_ready(worker)
        yield added


def upstream(name: str) -> list[dict]:
    if not (UPSTREAM / name).exists():
        raise LabUnavailable(f"the Kubernetes lab needs the manifest {UPSTREAM / name}")
    return [each for each in yaml.load_all((UPSTREAM / name).read_text(), yaml.CSafeLoader) if each]


def _provider_folder():
    name = "pulumi-resource-kubernetes"
    return [] if shutil.which(name) else [go_programs.binary(name).parent]


def _add_volcano_definitions(node):
    """What can be had of Volcano: its CRDs, and the queue that its scheduler would open."""
    objects = upstream("volcano-v1.13.1.yaml")
    node.apply(*[each for each in objects if each["kind"] == "CustomResourceDefinition"])
    # It fails at once while the CRD has no conditions.
    until(lambda: node.answers("wait", "--for=condition=Established", "crd/queues.scheduling.volcano.sh"), 120)
    queue = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
    node.apply({**queue, "metadata": {"name": "default"}, "spec": {"weight": 1}})
    opened = '{"status": {"state": "Open"}}'
    node.kubectl("patch", "queue", "default", "--subresource=status", "--type=merge", "-p", opened)
