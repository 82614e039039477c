"""The checks of a cluster. They start no pod, and so measure no bandwidth."""

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from ....machines.fleet import natural
from ....node.errors import listing
from ....runs import lifecycle
from ....runs.run import Run
from ....spec.problems import Refusal
from ... import profile_of
from ...checks import dry_run, images, machine
from ...checks.findings import CLUSTER, STACK, Finding, Place, Report
from .. import room
from ..backend import KubernetesBackend
from ..kubectl import KubectlError, UnreachableError
from ..objects import Object, condition, dig, key, label
from ..observe import pods
from ..plan import gpus, jobs
from ..plan.images import images_on, needed
from ..site import Site
from . import capacity, permissions

_PLACE = Place(CLUSTER)
_FIRST_ANSWER_SECONDS = 5
# A kubelet writes its own time into its lease every 10 s, and is ready for up to 50 s after the last.
_LEASE_AGE = 50
_HAS_NVIDIA_CARD = ("nvidia.com/gpu.present", "feature.node.kubernetes.io/pci-10de.present")


def examine(backend: KubernetesBackend, runs: Mapping[str, Run] | None, *, measure: bool) -> Report:
    report, site = Report(), backend.site
    try:
        # First, and briefly: every later question to a silent cluster would take a minute.
        site.cluster.api.request("GET", "/api", seconds=_FIRST_ANSWER_SECONDS)
        version = dig(site.cluster.read("/version"), "gitVersion")
        report.findings.append(_PLACE.ok("access", f"Kubernetes {version} in context {site.cluster.context}"))
        report.findings += permissions.examine(site, backend.stack.settings.volumes, runs or {})
        nodes = site.survey.all("Node")
        report.hosts = sorted((key(node).name for node in nodes or ()), key=natural)
        report.findings += _nodes(site, nodes)
        report.findings += _storage_classes(site)
        if runs is not None:
            report.findings += dry_run.findings(backend, runs)
            report.findings += _jobs(backend, runs, nodes)
    except Refusal as refused:
        word = _PLACE.unknown if isinstance(refused, UnreachableError) else _PLACE.problem
        remedy = "Log in again, or check target.kubeconfig and target.context."
        report.findings += [word("access", each.message, each.remedy or remedy) for each in refused.problems]
    return report


def _nodes(site: Site, nodes: Sequence[Object] | None) -> Iterator[Finding]:
    if nodes is None:
        yield _PLACE.skipped("capacity", "Nodes and capacity were not checked: you may not list nodes.")
        return
    asked = time.time()
    leases = site.survey.all("Lease", "kube-node-lease") or ()
    delay = time.time() - asked
    renewed = {each["metadata"]["name"]: dig(each, "spec", "renewTime") for each in leases}
    for node in nodes:
        place = Place(key(node).name)
        yield from _node(place, node, site.target.job_defaults.gpu_resource)
        if condition(node, "Ready") and (written := renewed.get(place.name)):
            ahead = datetime.fromisoformat(written).timestamp() - asked
            yield from machine.clock(place, ahead, delay if ahead > 0 else _LEASE_AGE)


def _node(place: Place, node: Object, gpu_resource: str) -> Iterator[Finding]:
    look = f"See `kubectl describe node {place.name}`."
    for each in dig(node, "status", "conditions") or ():
        is_pressure = each["type"].endswith("Pressure") or each["type"] == "NetworkUnavailable"
        if (each["type"] == "Ready" and each["status"] != "True") or (is_pressure and each["status"] == "True"):
            yield place.warning("node", f"{each['type']} is {each['status']}: {each.get('message', '')}", look)
    if dig(node, "spec", "unschedulable"):
        yield place.warning("node", "It is cordoned, and takes no pods.", f"`kubectl uncordon {place.name}` ends that.")
    offered = room.amounts(dig(node, "status", "allocatable"))
    told = {name: offered[name] for name in ("cpu", "memory", gpu_resource) if offered.get(name)}
    yield place.ok("capacity", capacity.shown(told) or "nothing to offer")
    has_card = gpu_resource.startswith("nvidia.") and any(label(node, name) == "true" for name in _HAS_NVIDIA_CARD)
    if (has_card or gpu_resource in offered) and not offered.get(gpu_resource):
        remedy = "Check its driver and the device plugin's pod there."
        yield place.warning("drivers", f"It has or had GPUs, but offers no {gpu_resource}.", remedy)


def _storage_classes(site: Site) -> Iterator[Finding]:
    """Whether the volumes have the one that they need is among the refusals of `up`."""
    if (classes := site.survey.all("StorageClass")) is None:
        yield _PLACE.skipped("storage", "Storage classes were not checked: you may not list them.")
    else:
        names = listing(key(each).name for each in classes)
        yield _PLACE.ok("storage", f"storage classes {names}" if classes else "no storage class")


def _jobs(backend: KubernetesBackend, runs: Mapping[str, Run], nodes: Sequence[Object] | None) -> list[Finding]:
    try:
        findings = list(_capacity(backend, runs, nodes))
        needs = needed(backend.blueprint, runs, offline=False)
    except Refusal as refused:
        if isinstance(refused, UnreachableError):
            raise
        why = "you lack permissions" if isinstance(refused, KubectlError) else "of the problems above"
        return [Place(STACK).skipped("capacity", f"Capacity and images were not checked, because {why}.")]
    held = {key(node).name: {name for names in images_on(node) for name in names} for node in nodes or ()}
    return [*findings, *images.examine(profile_of(backend), needs, held)]


def _capacity(backend: KubernetesBackend, runs: Mapping[str, Run], nodes: Sequence[Object] | None) -> Iterator[Finding]:
    """Of the jobs that the next `up` would start, each by itself."""
    site, settings = backend.site, backend.stack.settings
    statuses = backend.list().latest
    due = {
        name: step
        for name, step in lifecycle.plan(settings, runs, statuses).steps.items()
        if step.starts or (step.latest and step.latest.state == "queued")
    }
    if not due:
        return
    quotas = site.survey.all("ResourceQuota", site.namespace) or ()
    going = site.survey.all("Pod", fields=pods.NOT_ENDED) if nodes else None
    left = room.free(nodes or (), going or ())
    for name, step in due.items():
        submission = jobs.submission(backend.blueprint, step.run, step.execution)
        if pod := jobs.node_pod(submission.objects):
            yield from capacity.of_quotas(name, step.run.job.nodes, pod, quotas)
            # The dry run of `up` has told of a job that it refuses.
            if nodes is not None and not (step.starts and gpus.shortage(site, step.run, submission)):
                yield capacity.of_nodes(name, step.run.job.nodes, pod, nodes, left)
