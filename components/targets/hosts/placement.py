"""Which hosts a run gets. Nothing queues: if too few GPUs are free, the launcher says who holds them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...spec.job import Job
from ...spec.problems import Problem, nearest


@dataclass(frozen=True)
class HostCapacity:
    gpus: int = 0
    free_gpus: int = 0
    runs: int = 0


def gpus_taken(job: Job, present: int) -> int:
    """How many of a host's GPUs the job claims."""
    if job.resources.gpu is not None:
        return job.resources.gpu
    if job.procs_per_node == "auto":
        return present
    return job.procs_per_node if job.procs_per_node <= present else 0


def gpus_to_ask_for(job: Job, present: Sequence[int]) -> int | None:
    """Left to itself, the launcher would let a stated number of processes use GPUs without claiming them."""
    if job.procs_per_node == "auto" or not any(present):
        return job.resources.gpu
    return gpus_taken(job, min(present))


def choose(job: Job, capacities: Mapping[str, HostCapacity], earlier: Sequence[str] = ()) -> list[str]:
    """In the order of node ranks. `earlier` hosts come first, and among equals the order as given."""
    allowed = job.hosts or capacities
    names = list(dict.fromkeys([*(name for name in earlier if name in allowed and name in capacities), *allowed]))

    def drawbacks(name: str) -> tuple[bool, bool, bool, bool, int]:
        host = capacities[name]
        needs = gpus_taken(job, host.gpus)
        # A job that leaves the matter open gets GPUs if any can be had, and a CPU job keeps off their hosts.
        other_kind = bool(host.gpus) if job.resources.gpu == 0 else not needs
        return needs > host.gpus, name not in earlier, needs > host.free_gpus, other_kind, host.runs

    return sorted(sorted(names, key=drawbacks)[: job.nodes], key=names.index)


def _lower(stack: str) -> str:
    return f"Lower it under trainup:overrides in Pulumi.{stack}.yaml, or add hosts."


def _too_few(name: str, job: Job, hosts: Sequence[str], stack: str) -> Problem:
    have = f"{len(hosts)} host{'s' * (len(hosts) != 1)} ({', '.join(hosts) or 'all are abandoned'})"
    return Problem(f"jobs.{name}.nodes", f"{job.nodes}, but the target has {have}.", _lower(stack))


def validate(name: str, job: Job, known: Sequence[str], stack: str) -> Iterator[Problem]:
    """`known` includes abandoned hosts, on which the job may have run already."""
    path = f"jobs.{name}.hosts"
    if not job.hosts and job.nodes > len(known):
        yield _too_few(name, job, known, stack)
    for host in job.hosts:
        if host not in known:
            yield Problem(path, f"{host} is not one of the hosts.", nearest(host, known, "hosts"))
        elif job.hosts.count(host) > 1:
            yield Problem(path, f"{host} is named twice, but runs one node.", "Name it once, and raise procsPerNode.")
    if job.hosts and job.nodes > len(job.hosts):
        yield Problem(path, f"it names {len(job.hosts)}, but nodes is {job.nodes}.", "Name a host for each node.")


def shortages(name: str, job: Job, gpus: Mapping[str, int], stack: str) -> Iterator[Problem]:
    """`gpus` has the number on each host that is not abandoned."""
    names, needs = job.hosts or list(gpus), job.resources.gpu or 0
    if gone := [host for host in names if host not in gpus]:
        yield Problem(f"jobs.{name}.hosts", f"{', '.join(gone)} is abandoned.", "Name another host.")
    elif job.nodes > len(names):
        yield _too_few(name, job, names, stack)
    elif job.nodes > sum(gpus[host] >= needs for host in names):
        have = ", ".join(f"{host} has {gpus[host]}" for host in names)
        remedy = f"{_lower(stack)} If a host has more, see whether nvidia-smi works there."
        yield Problem(f"jobs.{name}.resources.gpu", f"{needs} on each of {job.nodes} hosts, but {have}.", remedy)
