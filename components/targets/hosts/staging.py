"""Gets every host of a run ready before any of them starts, so that no node waits while another installs torch."""

import hashlib
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...machines import bundled, errors
from ...machines.errors import HostError
from ...machines.reach import Remote, on_each
from ...node.provision.system import Json
from ...runs.lifecycle import Step
from ...spec.machines import Volume
from ...spec.problems import Problem, Refusal, refusal, refuse_any
from ...spec.settings import Settings
from . import folders, orders, placement, records


@dataclass(frozen=True)
class Launch:
    step: Step
    hosts: Sequence[Remote]
    """In the order of node ranks."""
    ticket: str
    """Tells this execution from every other, on all hosts."""
    volume: Volume | None
    """The one that takes its output."""
    server: Remote | None = None
    """That volume's, if it is a Samba share."""


def stage(
    launch: Launch,
    settings: Settings,
    warn: Callable[[Problem], None],
    amend: Callable[[Mapping[str, Json]], None] | None = None,
) -> None:
    """Leave the code and the request in each host's inbox, under the ticket. `amend` gets the hosts' orders first."""
    run, leader = launch.step.run, launch.hosts[0]

    def prepare(host: Remote, call: Callable[..., Json]) -> Json:
        wanted = orders.preparation(run, settings, host.settings)
        if "requirements" in wanted and (python := bundled.python_for(host, run.name, run.requirements, warn)):
            return {"python": python}
        return call("prepare-run", **wanted)

    ready = _on_all(launch, prepare)
    if first := _first_of_a_moving_tag(ready):
        run = replace(run, image_digest=first)
        ready = _on_all(launch, prepare)
    images = {host: answer["image"] for host, answer in ready.items() if "image" in answer}
    digest = _common_digest(run.name, images, warn) if images else None
    port, shared = _reserve(launch, settings)
    earlier = records.placed_on(launch.step.latest) if launch.step.latest else []
    container, code = orders.container(run, settings), run.snapshot.archive if run.snapshot else b""
    gpus = placement.gpus_to_ask_for(run.job, [len(host.facts.gpus) for host in launch.hosts])
    if gpus == 0 and run.job.resources.gpu is None:
        message = f"{run.job.procs_per_node} is more than a host's GPUs, so the run uses none."
        warn(Problem(f"jobs.{run.name}.procsPerNode", message, "Lower it, or set resources.gpu."))
    notes = {"ticket": launch.ticket, "hosts": [host.name for host in launch.hosts], "imageDigest": digest}
    common = {
        **run.launch_request(),
        "gpus": gpus,
        "owner": leader.stack,
        "release": run.release(digest),
        "execution": launch.step.execution,
        **shared,
        "sharedOutput": bool(shared),
        "makesLinks": launch.server is None,
        "leader": leader.address,
        "port": port,
        "token": secrets.token_hex(32),
        "notes": notes,
        "hold": run.job.hold,
        "inContainer": container is not None,
    }

    def order(host: Remote) -> Json:
        own = {"host": host.name, "ranks": [launch.hosts.index(host)], "python": ready[host.name]["python"]}
        # What another host has is from some older execution.
        own["resume"] = run.job.resume and host.name in earlier
        return {"request": common | own, "container": container and {**container, "image": images[host.name]["id"]}}

    by_host = {host.name: order(host) for host in launch.hosts}
    if amend:
        amend(by_host)

    def leave(host: Remote, call: Callable[..., Json]) -> Json:
        content = {"digest": hashlib.sha256(code).hexdigest(), "size": len(code)}
        return call("stage-run", [code], job=run.name, ticket=launch.ticket, order=by_host[host.name], **content)

    _on_all(launch, leave)


def _on_all(launch: Launch, work: Callable[[Remote, Callable[..., Json]], Json]) -> dict[str, Json]:
    def apart(host: Remote) -> Json:
        with host.apart() as call:
            return work(host, call)

    answers = on_each(launch.hosts, apart)
    refuse_any(errors.problems(answers))
    return {host: answer for host, answer in answers.items() if not isinstance(answer, HostError)}


def _first_of_a_moving_tag(ready: Mapping[str, Json]) -> str | None:
    """The first host's digest, if all hosts have pulled and yet got different images."""
    images = [answer["image"] for answer in ready.values() if "image" in answer]
    if _differ(images) and not any(image["stale"] for image in images):
        return str(images[0]["digest"])
    return None


def _differ(images: Collection[Json]) -> bool:
    # Copies that came by `docker load` have one id and no digest; two kinds of image store, one digest and two ids.
    return all(len({image[key] for image in images}) > 1 for key in ("digest", "id"))


def _common_digest(job: str, images: Mapping[str, Json], warn: Callable[[Problem], None]) -> str:
    path = f"jobs.{job}.image"
    for host, image in images.items():
        if image["stale"]:
            warn(Problem(path, f"{host} uses the copy that it has, since the pull failed: {image['stale']}"))
    if _differ(images.values()):
        found = ", ".join(f"{host} has {image['digest'][:19]}" for host, image in images.items())
        raise refusal(path, f"it is not the same on every host: {found}.", "Push it to a registry, and try again.")
    return str(next(iter(images.values()))["digest"])


def _reserve(launch: Launch, settings: Settings) -> tuple[int, dict[str, str]]:
    """The run's port, and its folders on a volume. With no volume, each host chooses its own."""
    step, volume, leader = launch.step, launch.volume, launch.hosts[0]
    resumes = folders.resumed_volume(step, settings.volumes) is not None
    name = f"{leader.stack}/{step.run.name}/{step.execution}"
    if resumes and volume and step.latest:
        name = str(step.latest.output).removeprefix(f"{volume.mount}/outputs/")
    wanted = folders.on_volume(volume.mount, name) if volume else {}
    reserved = _ask(leader, "reserve-run", folders=[] if resumes else list(wanted.values()))
    chosen = {key: folder + reserved["suffix"] for key, folder in wanted.items()}
    if launch.server and (step.run.links or resumes):
        _ask(launch.server, "link-run", **folders.for_the_server(step.run, chosen))
    return reserved["port"], chosen


def _ask(host: Remote, verb: str, **fields: Any) -> Json:
    try:
        return host.call(verb, **fields)
    except HostError as error:
        raise Refusal([errors.problem(host.name, error)]) from None
