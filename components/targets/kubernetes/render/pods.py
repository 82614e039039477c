"""The pod of one node, which is the same under either controller."""

import math
from dataclasses import dataclass

from ....node.pod_paths import DELIVERY, OTHER_SECRETS, SCRATCH, SECRETS
from ....spec.kubernetes import Limits
from ....spec.kubernetes_job import JobSettings
from .. import quantities
from ..objects import Object, merge, without_empty
from .amounts import with_amounts
from .volumes import Mount, on_nodes

COMMAND = ["python3", f"{DELIVERY}/trainup.pyz"]

# For the launcher to write its report after the workers' own time to stop.
_REPORT_SECONDS = 10


@dataclass(frozen=True)
class Nodes:
    """What a run asks of its pods."""

    name: str
    namespace: str
    labels: dict[str, str]
    count: int
    image: str
    limits: Limits
    shm: int | None
    stop_grace: float
    hosts: tuple[str, ...]
    mounts: tuple[Mount, ...]
    settings: JobSettings
    # The ConfigMaps that carry the launcher and the code.
    delivery: tuple[str, ...] = ()
    # Another launcher than torch's starts the ranks.
    over_ssh: bool = False

    @property
    def metadata(self) -> Object:
        return {"name": self.name, "namespace": self.namespace, "labels": self.labels}


def placement(settings: JobSettings, hosts: tuple[str, ...] = ()) -> Object:
    pinned = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": on_nodes(list(hosts))}}
    return without_empty(
        {
            "affinity": pinned if hosts else None,
            "nodeSelector": dict(settings.node_selector),
            "serviceAccountName": settings.service_account,
            "tolerations": [each.model_dump(by_alias=True, exclude_none=True) for each in settings.tolerations],
        }
    )


def storage(nodes: Nodes) -> tuple[list[Object], list[Object]]:
    """The volumes and mounts of the stack's claims and of /dev/shm, which is else only 64 MB."""
    shm = without_empty({"medium": "Memory", "sizeLimit": nodes.shm and quantities.size(nodes.shm)})
    volumes: list[Object] = [{"name": "trainup-shm", "emptyDir": shm}]
    mounts = [{"name": "trainup-shm", "mountPath": "/dev/shm"}]
    for mount in nodes.mounts:
        volumes.append(mount.source)
        mounts.append({"name": mount.name, "mountPath": mount.path})
    return volumes, mounts


def with_launcher(base: Object, container_name: str, nodes: Nodes, env: list[Object]) -> Object:
    volumes, mounts = [], []
    sources = [{"configMap": {"name": name}} for name in nodes.delivery]
    wanted: list[tuple[str, str, Object]] = [
        ("trainup-delivery", DELIVERY, {"projected": {"sources": sources}}),
        ("trainup-secrets", SECRETS, {"secret": {"secretName": nodes.name}}),
        ("trainup-scratch", SCRATCH, {"emptyDir": {}}),
    ]
    if nodes.over_ssh and (others := [{"secret": {"name": name}} for name in nodes.settings.env_from_secrets]):
        wanted.append(("trainup-other-secrets", OTHER_SECRETS, {"projected": {"sources": others}}))
    for name, path, source in wanted:
        volumes.append({"name": name, **source})
        mounts.append({"name": name, "mountPath": path})
    container = without_empty({"name": container_name, "command": COMMAND, "env": env, "volumeMounts": mounts})
    launching: Object = merge(base, {"containers": [{**container, "args": None}], "volumes": volumes})
    return launching


def spec(base: Object, container_name: str, nodes: Nodes) -> Object:
    """`base`, a runtime's pod or a bare one, with the run's image, resources, volumes, placement and patch."""
    volumes, mounts = storage(nodes)
    own = next(each for each in base["containers"] if each["name"] == container_name)
    settings = nodes.settings
    sized = with_amounts(own, nodes.limits, settings.requests, settings.gpu_resource)
    from_secrets = [{"secretRef": {"name": name}} for name in settings.env_from_secrets]
    container = {
        "name": container_name,
        "image": nodes.image,
        "envFrom": [*own.get("envFrom", []), *from_secrets],
        "resources": sized.get("resources"),
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    ours = {
        **placement(settings, nodes.hosts),
        "containers": [without_empty(container)],
        "volumes": volumes,
        "terminationGracePeriodSeconds": math.ceil(nodes.stop_grace) + _REPORT_SECONDS,
    }
    if "tolerations" in ours:
        ours["tolerations"] = [*base.get("tolerations", []), *ours["tolerations"]]
    patched: Object = merge(merge(base, ours), settings.pod_patch)
    return patched
