"""Which hosts and folders a run gets, and whether a `resume` can reach the earlier ones."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...machines.fleet import Fleet
from ...node.protocol import OUTPUT
from ...runs.lifecycle import Step
from ...runs.run import Run
from ...spec.job import Job
from ...spec.machines import Volume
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
    return present if job.procs_per_node == "auto" or not present else job.procs_per_node


def gpus_needed(job: Job, gpus: Mapping[str, int]) -> int:
    """On each of its hosts. If any that it may use has GPUs, a job trains on the CPU only if it says so."""
    if job.resources.gpu is not None:
        return job.resources.gpu
    if not any(gpus.get(host) for host in job.hosts or gpus):
        return 0
    return 1 if job.procs_per_node == "auto" else job.procs_per_node


def gpus_to_ask_for(job: Job, present: Sequence[int]) -> int | None:
    """Left to itself, the launcher would let a stated number of processes use GPUs without claiming them."""
    return job.resources.gpu if job.procs_per_node == "auto" or not any(present) else gpus_taken(job, max(present))


def choose(job: Job, capacities: Mapping[str, HostCapacity], earlier: Sequence[str] = ()) -> list[str]:
    """In the order of node ranks. `earlier` hosts come first, and among equals the order as given."""
    allowed = job.hosts or capacities
    names = list(dict.fromkeys([*(name for name in earlier if name in allowed and name in capacities), *allowed]))
    needs = gpus_needed(job, {name: host.gpus for name, host in capacities.items()})

    def drawbacks(name: str) -> tuple[bool, bool, bool, bool, float]:
        host = capacities[name]
        lacks_free_gpus = gpus_taken(job, host.gpus) > host.free_gpus
        wastes_gpus = bool(host.gpus) and not needs
        seats = max(1, host.gpus // max(1, gpus_taken(job, host.gpus))) if needs and lacks_free_gpus else 1
        return needs > host.gpus, name not in earlier, lacks_free_gpus, wastes_gpus, host.runs / seats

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
    names, needs = job.hosts or list(gpus), gpus_needed(job, gpus)
    if gone := [host for host in names if host not in gpus]:
        yield Problem(f"jobs.{name}.hosts", f"{', '.join(gone)} is abandoned.", "Name another host.")
    elif job.nodes > len(names):
        yield _too_few(name, job, names, stack)
    elif job.nodes > sum(gpus[host] >= needs for host in names):
        have = ", ".join(f"{host} has {gpus[host]}" for host in names)
        message, remedy = f"{needs} on each of {job.nodes} hosts, but {have}.", _lower(stack)
        if job.resources.gpu is None:
            message = f"not set, so every rank needs a GPU: {message}"
            remedy = "Lower nodes or procsPerNode, or set resources.gpu: 0 to train on the CPU."
        yield Problem(f"jobs.{name}.resources.gpu", message, remedy)


def gpu_troubles(fleet: Fleet, starting: Collection[Job], in_containers: bool) -> Iterator[Problem]:
    """Docker's settings depend on a host's GPUs. Otherwise only a job that may be meant for them is held up."""
    for name, host in fleet.hosts.items():
        is_wanted = any(job.resources.gpu != 0 and name in (job.hosts or fleet.hosts) for job in starting)
        if host.facts.gpu_trouble and (is_wanted or in_containers):
            message, remedy = host.facts.gpu_trouble
            yield Problem(f"target.hosts.{name}", message, f"{remedy} To use the host without GPUs, set gpus: [].")


def on_volume(mount: str, name: str) -> dict[str, str]:
    """`name` is PROJECT/STACK/JOB/N."""
    return {"output": f"{mount}/outputs/{name}", "cwd": f"{mount}/cwd/{name}"}


def resumed_volume(step: Step, volumes: Mapping[str, Volume]) -> Volume | None:
    """The one that has the folders in which the run goes on."""
    output = step.latest.output if step.run.job.resume and step.latest else None
    return next((each for each in volumes.values() if output and output.startswith(f"{each.mount}/outputs/")), None)


def hosts_of_checkpoints(step: Step, volumes: Mapping[str, Volume]) -> list[str]:
    """Those that the run needs, in this order, since its earlier files are on their own disks."""
    if not (step.run.job.resume and step.latest) or resumed_volume(step, volumes):
        return []
    return list(step.latest.notes.hosts)[: step.run.job.nodes]


def preferred_hosts(step: Step, volumes: Mapping[str, Volume]) -> list[str]:
    """Even with its output on a volume, the earlier run may have files on its hosts that are yet to be copied there."""
    volume, latest = resumed_volume(step, volumes), step.latest
    if volume and latest and not (latest.attempt and (latest.cwd or "").startswith(f"{volume.mount}/cwd/")):
        return list(latest.notes.hosts)[: step.run.job.nodes]
    return hosts_of_checkpoints(step, volumes)


def out_of_reach(step: Step, fleet: Fleet, chosen: Sequence[str]) -> Iterator[Problem]:
    latest, path = step.latest, f"jobs.{step.run.name}.resume"
    if not (step.run.job.resume and latest) or resumed_volume(step, fleet.volumes):
        return
    needed, afresh = hosts_of_checkpoints(step, fleet.volumes), "To start from nothing, remove resume for one run."
    if not needed or list(chosen[: len(needed)]) != needed:
        where = ", ".join(needed) or "a host that has left the stack"
        remedy = f"Let it run there again: see its hosts and resources.gpu. {afresh}"
        yield Problem(path, f"true, but its files are on {where}, and it would run on {', '.join(chosen)}.", remedy)
    elif latest.output and not latest.output.startswith(fleet.hosts[needed[0]].facts.folder):
        message = f"true, but its files are in {latest.output}, which no volume holds."
        yield Problem(path, message, f"Put that volume back. {afresh}")
    elif latest.is_damaged and fleet.output_volume:
        yield Problem(path, "true, but the record that names its earlier folders is damaged.", afresh)


def has_server(fleet: Fleet, volume: Volume | None) -> bool:
    """Whether one of the hosts serves it to the others, and so has to make the links on it."""
    return volume is not None and volume.kind == "samba" and len(fleet.hosts) > 1


def unfit_links(run: Run, volume: Volume | None) -> Iterator[Problem]:
    """Samba shows its clients no links. It follows them itself, as far as they stay in the share."""
    if volume is None or volume.kind != "samba":
        return
    for name, target in run.links.items():
        if not f"{os.path.normpath(target)}/".startswith((f"{volume.mount}/", f"{OUTPUT}/", "${jobs.")):
            message = f"{target} is outside {volume.mount}, the Samba share that holds the working folder."
            remedy = "Put the data on that volume, give the script the path itself, or keep the outputs on NFS."
            yield Problem(f"jobs.{run.group}.links.{name}", message, remedy)
