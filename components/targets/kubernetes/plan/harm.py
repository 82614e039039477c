"""Changes that would cost a stack its runs or its data, and jobs that this cluster could never run."""

import os
from collections.abc import Iterator, Mapping

from ....runs.run import Run
from ....runs.status import RunStatus
from ....spec.kubernetes import Volume
from ....spec.problems import Problem, Refusal, nearest
from ...backend import Resources
from ...infrastructure import Changes
from .. import uploads
from ..cluster import refuse_another_cluster
from ..kubectl import KubernetesError
from ..objects import Object, dig, key, label
from ..site import Site
from . import gpus, jobs, platform, queues

CLUSTER_TYPE = "trainup:kubernetes:Cluster"
_FILES_TYPE = "trainup/kubernetes:Files"
_PROVIDER_TYPE = "pulumi:providers:kubernetes"


def refuse_a_move(site: Site, previous: Resources) -> None:
    """Elsewhere a stack would see none of its runs, and start them all again."""
    for before in outputs(previous, CLUSTER_TYPE):
        refuse_another_cluster(before, site.survey.identity)
        if before["namespace"] != site.namespace:
            message = f"{site.namespace}, but this stack's runs and data are in {before['namespace']}."
            raise KubernetesError("target.namespace", message, "Set it back, or run pulumi destroy first.")


def refuse_a_lost_kubeconfig(site: Site, previous: Resources) -> None:
    """The provider compares the file that it had with the one that it gets, and fails if there is none."""
    ours = (each for each in previous if each["type"] == _PROVIDER_TYPE and CLUSTER_TYPE in each["urn"])
    for path in filter(None, (dig(each, "inputs", "kubeconfig") for each in ours)):
        if not os.path.exists(site.root / os.path.expanduser(path)):
            message = f"Pulumi's state names the kubeconfig {path}, which is gone, and the provider insists on it."
            remedy = "Put an empty file there for one `pulumi up`."
            raise KubernetesError("target.kubeconfig", message, remedy)


def to_running_jobs(site: Site, running: Mapping[str, RunStatus]) -> Iterator[Problem]:
    remedy = "Wait for that to end, or use trainup stop."
    for product, wanted in platform.products(site).items():
        kinds = ("TrainJob", "PyTorchJob") if product is platform.VOLCANO else (product.kind,)
        users = [name for name, status in running.items() if status.native.kind in kinds or status.is_damaged]
        if users and not wanted and platform.is_ours(site, product):
            yield Problem(product.path, f"removing it would take {product.title} from {', '.join(users)}.", remedy)


def of_uploads(
    site: Site, volumes: Mapping[str, Volume], running: Mapping[str, RunStatus], previous: Resources
) -> Changes:
    copied = {each["name"]: each["content"] for each in outputs(previous, _FILES_TYPE)}
    changed = [name for name, version in file_versions(site, volumes).items() if version != copied.get(name)]
    message = f"they have changed, and would be replaced under {', '.join(running)}."
    remedy = "Wait for that to end, or use trainup stop."
    problems = [Problem(f"volumes.{name}.files", message, remedy) for name in changed if running and name in copied]
    return Changes(problems=problems, copies_files=bool(changed))


def file_versions(site: Site, volumes: Mapping[str, Volume]) -> dict[str, str]:
    """By volume, as the back end will list them after this `up`."""
    return {name: uploads.fingerprint(site, name, each) for name, each in volumes.items() if each.files}


def refuse_unfit(site: Site, run: Run, submission: jobs.Submission) -> None:
    survey, path, workload = site.survey, f"jobs.{run.name}", submission.record.workload
    if survey.live(workload) is not None:
        message = f"{key(workload)} exists, but its record has been deleted."
        raise KubernetesError(path, message, "Delete it too, and the job starts anew.")
    if run.job.hosts and (nodes := survey.all("Node")) is not None:
        known = [label(node, "kubernetes.io/hostname") or "" for node in nodes]
        for host in sorted(set(run.job.hosts) - set(known)):
            raise KubernetesError(f"{path}.hosts", f"the cluster has no node {host}.", nearest(host, known, "nodes"))
    queues.refuse_unknown(site, run.name, submission.objects)
    if problem := gpus.shortage(site, run, submission):
        raise Refusal([problem])


def outputs(previous: Resources, kind: str) -> list[Object]:
    return [each["outputs"] for each in previous if each["type"].endswith(kind) and each.get("outputs")]
