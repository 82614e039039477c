"""Where a run's output folder and working folder are, and whether a `resume` can reach the earlier ones."""

import os
from collections.abc import Iterator, Mapping, Sequence

from ...machines.fleet import Fleet
from ...node.protocol import OUTPUT, with_output
from ...runs.lifecycle import Step
from ...runs.run import Run
from ...spec.machines import Volume
from ...spec.problems import Problem
from . import placement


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


def place(step: Step, fleet: Fleet, free: Mapping[str, placement.HostCapacity]) -> list[str]:
    return placement.choose(step.run.job, free, preferred_hosts(step, fleet.volumes))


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
        if not f"{os.path.normpath(target)}/".startswith((f"{volume.mount}/", f"{OUTPUT}/")):
            message = f"{target} is outside {volume.mount}, the Samba share that holds the working folder."
            remedy = "Put the data on that volume, give the script the path itself, or keep the outputs on NFS."
            yield Problem(f"jobs.{run.name}.links.{name}", message, remedy)


def for_the_server(run: Run, chosen: Mapping[str, str]) -> dict[str, object]:
    """Relative, since the share may have another path on its server."""
    targets = {name: with_output(target, chosen["output"]) for name, target in run.links.items()}
    links = {name: os.path.relpath(each, os.path.dirname(f"{chosen['cwd']}/{name}")) for name, each in targets.items()}
    return {"cwd": chosen["cwd"], "links": links}
