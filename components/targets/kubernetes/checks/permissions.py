"""What a stack does to its cluster, and which of that the user may not do. Reviews of access are not stored."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ....runs.run import Run
from ....spec.kubernetes import Volume
from ...checks.findings import CLUSTER, Finding, Place
from ..cluster import Cluster, listing
from ..kubectl import ForbiddenError, KubernetesError
from ..plan import jobs, platform
from ..site import Site

_READ = ("get", "list")
_OWN = (*_READ, "create", "patch", "delete")
_TRAINER = "trainer.kubeflow.org"
# A controller's manifests hold more kinds than these, but whoever may grant any role can have the rest.
_INSTALLING = {
    "customresourcedefinitions.apiextensions.k8s.io": _OWN,
    "clusterroles.rbac.authorization.k8s.io": (*_OWN, "escalate", "bind"),
    "clusterrolebindings.rbac.authorization.k8s.io": _OWN,
    "validatingwebhookconfigurations.admissionregistration.k8s.io": _OWN,
    "namespaces": _OWN,
    "deployments.apps": _OWN,
}
_MAKE = ("list", "create", "patch", "delete")
_WARDEN = {
    "serviceaccounts": _MAKE,
    "roles.rbac.authorization.k8s.io": _MAKE,
    "rolebindings.rbac.authorization.k8s.io": _MAKE,
    "jobs.batch": _OWN,
}


@dataclass(frozen=True)
class Right:
    verb: str
    resource: str
    """As kubectl writes it: `pods/log`, `trainjobs.trainer.kubeflow.org`."""
    namespace: str
    purpose: str
    is_vital: bool = True

    def review(self) -> dict[str, object]:
        name, _, group = self.resource.partition(".")
        resource, _, subresource = name.partition("/")
        attributes = {"verb": self.verb, "group": group, "resource": resource, "subresource": subresource}
        kind = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview"}
        return {**kind, "spec": {"resourceAttributes": {**attributes, "namespace": self.namespace}}}


def examine(site: Site, volumes: Mapping[str, Volume], runs: Mapping[str, Run]) -> Iterator[Finding]:
    place = Place(CLUSTER)
    anything = Right("*", "*.*", "", "")
    lacking = _lacking(site.cluster, [anything]) and _lacking(site.cluster, list(needed(site, volumes, runs)))
    verbs: dict[tuple[str, str, bool], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for right in lacking:
        verbs[right.purpose, right.namespace, right.is_vital][right.resource].append(right.verb)
    for (purpose, namespace, is_vital), by_resource in verbs.items():
        listed = "; ".join(f"{', '.join(each)} {resource}" for resource, each in by_resource.items())
        where, role = (f"in namespace {namespace}", "Role") if namespace else ("across the cluster", "ClusterRole")
        remedy = f"Ask the cluster's administrator for a {role} with those"
        remedy += ", or to install it." if purpose.startswith("install") else "."
        word = place.problem if is_vital else place.warning
        yield word("permissions", f"To {purpose}, you lack {where}: {listed}.", remedy)
    if not any(right.is_vital for right in lacking):
        yield place.ok("permissions", "permissions")


def may_have_a_waiter(site: Site) -> bool:
    rights = [Right(verb, resource, site.namespace, "") for resource in _WARDEN for verb in _WARDEN[resource]]
    return site.offline or not _lacking(site.cluster, rights)


def _lacking(cluster: Cluster, rights: Sequence[Right]) -> list[Right]:
    options = ("--validate=false", "--output=jsonpath={.status.allowed} ")
    answers = cluster.run("create", *options, "-f", "-", stdin=listing(right.review() for right in rights)).split()
    return [right for right, allowed in zip(rights, answers, strict=True) if allowed != "true"]


def needed(site: Site, volumes: Mapping[str, Volume], runs: Mapping[str, Run]) -> Iterator[Right]:
    def rights(purpose: str, namespace: str, table: Mapping[str, Sequence[str]], vital: bool = True) -> list[Right]:
        return [Right(verb, resource, namespace, purpose, vital) for resource in table for verb in table[resource]]

    target, here = site.target, site.namespace
    running = {"configmaps": _OWN, "secrets": _OWN, "pods": (*_READ, "delete"), "pods/log": ("get",)}
    running["persistentvolumeclaims"] = _READ
    under_trainer = {jobs.uses_trainer(site, run) for run in runs.values()} or {target.wanted_trainer is not None}
    if True in under_trainer:
        running |= {f"trainjobs.{_TRAINER}": _OWN, f"trainingruntimes.{_TRAINER}": _OWN}
    if False in under_trainer:
        running["pytorchjobs.kubeflow.org"] = _OWN
    yield from rights("run jobs", here, running)
    yield from rights("say why a job waits", here, {"events": ("list",)}, vital=False)
    if site.survey.local_queues(here) != []:
        queues = dict.fromkeys(("localqueues.kueue.x-k8s.io", "workloads.kueue.x-k8s.io"), ("list",))
        yield from rights("check a queue's name, and say why Kueue holds a job", here, queues, vital=False)
    if any(run.job.restarts for run in runs.values()):
        yield from rights("restart a run whose machine is lost", here, _WARDEN, vital=False)
    if any(run.sweep or run.job.earlier for run in runs.values()):
        yield from rights("let jobs wait for each other in the cluster", here, _WARDEN, vital=False)

    if volumes:
        made = any(not volume.existing_claim for volume in volumes.values())
        claims = ("create", "patch") if made else ("patch",)
        table = {"persistentvolumeclaims": claims, "pods": ("create",), "pods/exec": ("create",)}
        yield from rights("use volumes", here, table)
    if any(volume.is_static for volume in volumes.values()):
        yield from rights("make volumes of hostPath, nfs or smb", "", {"persistentvolumes": ("get", "create", "patch")})
    with suppress(ForbiddenError):
        if site.cluster.get("Namespace", here) is None:
            yield from rights(f"make the namespace {here}", "", {"namespaces": ("create", "patch", "delete")})

    for product, settings in platform.products(site).items():
        with suppress(KubernetesError):  # The dry run of `up` tells of it.
            if settings and platform.installs(site, product, settings.install):
                yield from rights(f"install {product.title}", "", _INSTALLING)
    if target.wanted_trainer:
        declares = bool(target.wanted_trainer.runtimes)
        runtimes = {f"clustertrainingruntimes.{_TRAINER}": _OWN if declares else ("list",)}
        yield from rights("use the cluster's own runtimes", "", runtimes, vital=declares)
