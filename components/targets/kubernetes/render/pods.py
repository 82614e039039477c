"""The pod of one node, which is the same under either controller, and where any pod gets its images."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ....images.mirrors import rewrite
from ....images.references import InvalidImageError
from ....node.pod_files import DELIVERY, OTHER_SECRETS, SCRATCH, SECRETS
from ....node.protocol import TORCH_LAUNCHERS
from ....spec.job import Job
from ....spec.kubernetes import Limits
from ....spec.kubernetes_job import JobSettings
from .. import quantities
from ..kubectl import KubernetesError
from ..names import LOCAL_QUEUE
from ..objects import Object, dig, image_users, merge, pod_specs, without_empty
from .volumes import Mount, on_nodes

COMMAND = ["python3", f"{DELIVERY}/trainup.pyz"]

# For the launcher to write its report after the workers' own time to stop.
_REPORT_SECONDS = 10
_ISTIO = "sidecar.istio.io/inject"


@dataclass(frozen=True)
class ImageAccess:
    mirrors: Mapping[str, str] = field(default_factory=dict)
    pull_secrets: tuple[str, ...] = ()

    def image(self, name: str) -> str:
        try:
            return rewrite(name, self.mirrors)
        except InvalidImageError as error:
            raise KubernetesError("target", f"{error}.", "Correct the patch or runtime that names it.") from None

    def applied_to(self, item: Object) -> Object:
        """A copy of the object in which every pod pulls from the mirrors, with the secrets."""
        if item["kind"] == "CustomResourceDefinition":
            return item
        item = copy.deepcopy(item)
        for each in image_users([item]):
            each["image"] = self.image(each["image"])
        if self.pull_secrets:
            wanted = [{"name": name} for name in self.pull_secrets]
            for pod in pod_specs(item):
                pod["imagePullSecrets"] = merge(pod.get("imagePullSecrets"), wanted)
        return item


@dataclass(frozen=True)
class Nodes:
    """What a run asks of its pods."""

    name: str
    namespace: str
    labels: dict[str, str]
    job: Job
    image: str
    mounts: tuple[Mount, ...]
    settings: JobSettings
    # The ConfigMaps that carry the launcher and the code.
    delivery: tuple[str, ...]
    # Kueue's. The queue in `settings` is Volcano's.
    local_queue: str | None = None

    @property
    def metadata(self) -> Object:
        return {"name": self.name, "namespace": self.namespace, "labels": self.labels}

    def workload(self, api: str, kind: str, spec: Object) -> Object:
        """The job's patch can change neither its kind nor its name."""
        queued = {"metadata": {"labels": {LOCAL_QUEUE: self.local_queue}}} if self.local_queue else {}
        patched = merge({**queued, "spec": spec}, self.settings.patch)
        return {**patched, "apiVersion": api, "kind": kind, "metadata": merge(patched.get("metadata"), self.metadata)}


def metadata(base: Object | None, labels: Mapping[str, str]) -> Object:
    """A pod's. Istio's sidecar would never end, and would come between the ranks. A runtime may still ask for it."""
    is_decided = any(_ISTIO in (dig(base, part) or {}) for part in ("labels", "annotations"))
    merged: Object = merge(base, {"labels": {**({} if is_decided else {_ISTIO: "false"}), **labels}})
    return merged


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


def with_launcher(base: Object, container_name: str, nodes: Nodes, env: list[Object]) -> Object:
    sources = [{"configMap": {"name": name}} for name in nodes.delivery]
    wanted: list[tuple[str, str, Object]] = [
        ("trainup-delivery", DELIVERY, {"projected": {"sources": sources}}),
        ("trainup-secrets", SECRETS, {"secret": {"secretName": nodes.name}}),
        ("trainup-scratch", SCRATCH, {"emptyDir": {}}),
    ]
    is_over_ssh = nodes.job.launcher not in TORCH_LAUNCHERS
    if is_over_ssh and (others := [{"secret": {"name": name}} for name in nodes.settings.env_from_secrets]):
        wanted.append(("trainup-other-secrets", OTHER_SECRETS, {"projected": {"sources": others}}))
    volumes = [{"name": name, **source} for name, _, source in wanted]
    mounts = [{"name": name, "mountPath": path} for name, path, _ in wanted]
    env = [*env, {"name": "TRAINUP_POD_MACHINE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}]
    container = without_empty({"name": container_name, "command": COMMAND, "env": env, "volumeMounts": mounts})
    launching: Object = merge(base, {"containers": [{**container, "args": None}], "volumes": volumes})
    return launching


def spec(base: Object, container_name: str, nodes: Nodes) -> Object:
    """`base`, a runtime's pod or a bare one, with the run's image, resources, volumes, placement and patch."""
    # Else /dev/shm has only 64 MB.
    shm = without_empty({"medium": "Memory", "sizeLimit": (size := nodes.job.resources.shm) and quantities.size(size)})
    volumes = [{"name": "trainup-shm", "emptyDir": shm}, *(each.source for each in nodes.mounts)]
    paths = {"trainup-shm": "/dev/shm", **{each.name: each.path for each in nodes.mounts}}
    own = next(each for each in base["containers"] if each["name"] == container_name)
    settings = nodes.settings
    limits = Limits(cpu=nodes.job.resources.cpu, memory=nodes.job.resources.memory, gpu=nodes.job.resources.gpu)
    sized = quantities.with_amounts(own, limits, settings.requests, settings.gpu_resource)
    from_secrets = [{"secretRef": {"name": name}} for name in settings.env_from_secrets]
    container = {
        "name": container_name,
        "image": nodes.image,
        "envFrom": [*own.get("envFrom", []), *from_secrets],
        "resources": sized.get("resources"),
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in paths.items()],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    ours = {
        **placement(settings, nodes.job.hosts),
        "containers": [without_empty(container)],
        "volumes": volumes,
        "terminationGracePeriodSeconds": math.ceil(nodes.job.stop_grace) + _REPORT_SECONDS,
    }
    if "tolerations" in ours:
        ours["tolerations"] = [*base.get("tolerations", []), *ours["tolerations"]]
    patched: Object = merge(merge(base, ours), settings.pod_patch)
    return patched
