"""Runs that would wait for ever for their GPUs. Where there is doubt, a run is let through."""

from decimal import Decimal

from ....runs.run import Run
from ....spec.problems import Problem
from .. import room
from ..names import LOCAL_QUEUE
from ..objects import Object, dig, key, label
from ..site import Site
from . import jobs


def shortage(site: Site, run: Run, submission: jobs.Submission) -> Problem | None:
    record, pod = submission.record, jobs.node_pod(submission.objects)
    resource, count = record.gpu_resource, record.nodes
    if not (run.job.checks and pod and (each := room.requests(pod).get(resource))):
        return None
    queue = _cluster_queue(site, label(record.workload, LOCAL_QUEUE))
    if queue and (quota := _quota(queue, resource)) is not None and quota < count * each:
        lack, way = f"Kueue's ClusterQueue {key(queue).name} admits at most {quota} in all", "use another queue"
    elif lack := _lack_of_nodes(site, pod, count, resource, each):
        way = "add GPUs to the cluster"
    else:
        return None
    return Problem(
        f"jobs.{run.name}.resources.gpu",
        f"it needs {count} pod{'s' * (count > 1)} of {each} {resource}, but {lack}.",
        f"Lower nodes or resources.gpu under trainup:overrides, or {way}. With checks: false it is submitted anyway.",
    )


def _lack_of_nodes(site: Site, pod: Object, count: int, resource: str, each: Decimal) -> str:
    """Taints do not count: many pass, and a cluster may add tolerations. Nor does a GPU's health."""
    if (nodes := site.survey.all("Node")) is None:
        return ""
    selected = [node for node in nodes if not room.unselected(pod, node)]
    offers = [room.amounts(dig(node, "status", "capacity")).get(resource, Decimal(0)) for node in selected]
    if (seats := sum(offer // each for offer in offers)) >= count or site.survey.may_grow:
        return ""
    which = "node" if len(selected) == len(nodes) else "node within its hosts, nodeSelector and affinity"
    if not any(offers):
        return f"no {which} has any"
    return f"even the idle cluster has room for {seats}: no {which} has more than {max(offers)}"


def _cluster_queue(site: Site, name: str | None) -> Object | None:
    def named(wanted: str | None, kind: str, namespace: str = "") -> Object | None:
        found = site.survey.all(kind, namespace) if wanted else None
        return next((each for each in found or () if key(each).name == wanted), None)

    return named(dig(named(name, "LocalQueue", site.namespace), "spec", "clusterQueue"), "ClusterQueue")


def _quota(queue: Object, resource: str) -> Decimal | None:
    """Over all flavors. None if it may borrow without limit, or has no quota by that name: Kueue can rename one."""
    flavors = [flavor for group in dig(queue, "spec", "resourceGroups") or () for flavor in group["flavors"]]
    quotas = [each for flavor in flavors for each in flavor["resources"] if each["name"] == resource]
    parts = ["nominalQuota", *(["borrowingLimit"] if dig(queue, "spec", "cohortName") else [])]
    if not quotas or any(part not in each for each in quotas for part in parts):
        return None
    return sum((room.amounts(each)[part] for each in quotas for part in parts), Decimal(0))
