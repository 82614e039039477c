"""Trainer's MPI runtimes, as a group of equal nodes.

Upstream runs mpirun in the launcher's pod and a bare sshd in the others. Here every pod runs trainup's launcher, which
starts both, so that logs, causes and the time to checkpoint are as in any other job.
"""

import copy

from ..names import FIRST_RANK
from ..objects import Object, dig, merge
from . import runtimes

LAUNCHER = "launcher"
_PORT = 29500
_INDEX_FIELD = "metadata.annotations['batch.kubernetes.io/job-completion-index']"
_STOCK_SSHD_CONFIG = "/home/mpiuser/.sshd_config"
_STOCK_USER = 1000


def is_mpi(runtime: Object) -> bool:
    return dig(runtime, "spec", "mlPolicy", "mpi") is not None


def has_both_jobs(runtime: Object) -> bool:
    """Trainer's plugin knows them by these names."""
    jobs = _jobs(runtime)
    has_nodes = bool(runtimes.node_container(jobs.get(runtimes.NODE, {})))
    return has_nodes and runtimes.trainer_job(runtime) is jobs.get(LAUNCHER, {})


def as_group(selected: Object, name: str, count: int) -> Object:
    """For the TrainJob of that name. The launcher's pod is node 0."""
    runtime = copy.deepcopy(selected)
    policy, jobset = runtime["spec"]["mlPolicy"], runtime["spec"]["template"]["spec"]
    launcher, others = (_jobs(runtime)[each] for each in (LAUNCHER, runtimes.NODE))
    if not policy["mpi"].get("runLauncherAsNode"):
        # Such a launcher is neither sized nor placed for training.
        launcher["template"]["spec"]["template"] = copy.deepcopy(others["template"]["spec"]["template"])
    # Trainer takes the runtime's numNodes for the number of launchers.
    policy.update(numNodes=1, mpi={**policy["mpi"], "runLauncherAsNode": True})
    # Or the launcher's end would delete the other pods, with their logs.
    jobset.pop("successPolicy", None)
    is_stock = _STOCK_SSHD_CONFIG in (runtimes.node_container(others) or {}).get("args", [])
    leader = f"{name}-{LAUNCHER}-0-0.{dig(jobset, 'network', 'subdomain') or name}"
    _start_together(launcher, others)
    for first_rank, job in enumerate((launcher, others)):
        _make_node(job, first_rank, leader)
        if is_stock:
            _run_as_the_images_user(job)
    if count == 1:
        # Trainer would give it a pod all the same.
        jobset["replicatedJobs"].remove(others)
    return runtime


def _jobs(runtime: Object) -> dict[str, Object]:
    return {job["name"]: job for job in runtimes.replicated_jobs(runtime)}


def _start_together(*jobs: Object) -> None:
    """The nodes wait for each other by themselves, and a gang whose members start in turn is never complete."""
    names = [job["name"] for job in jobs]
    earlier = {each["name"]: each for job in jobs for each in job.pop("dependsOn", []) if each["name"] not in names}
    for job in jobs if earlier else ():
        job["dependsOn"] = list(earlier.values())


def _make_node(job: Object, first_rank: int, leader: str) -> None:
    """With the variables that Trainer sets for a torch runtime, and without the probes of an sshd that is not there."""
    env = [
        {"name": "PET_NODE_RANK", "valueFrom": {"fieldRef": {"fieldPath": _INDEX_FIELD}}},
        {"name": "PET_MASTER_ADDR", "value": leader},
        {"name": "PET_MASTER_PORT", "value": str(_PORT)},
        {"name": "TRAINUP_POD_FIRST_RANK", "value": str(first_rank)},
    ]
    probes = dict.fromkeys(("readinessProbe", "livenessProbe", "startupProbe"))
    ours = {
        "metadata": {"annotations": {FIRST_RANK: str(first_rank)}},
        "spec": {"containers": [{"name": runtimes.NODE, "env": env, **probes}]},
    }
    job["template"]["spec"]["template"] = merge(job["template"]["spec"]["template"], ours)


def _run_as_the_images_user(job: Object) -> None:
    """Upstream's user is there for upstream's sshd. Other images have no such account, and volumes no room for it."""
    for holder, field in ((runtimes.node_container(job) or {}, "runAsUser"), (runtimes.pod(job), "fsGroup")):
        if holder.get("securityContext") == {field: _STOCK_USER}:
            del holder["securityContext"]
