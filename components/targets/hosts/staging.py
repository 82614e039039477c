"""Gets every host of a run ready before any of them starts, so that no node waits while another installs torch."""

import hashlib
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ...machines import bundled
from ...machines.fleet import natural
from ...machines.reach import Remote, ask, ask_all
from ...node.protocol import Json, LaunchRequest, to_json
from ...node.provision.runs import LAUNCH_ID
from ...runs import ordering
from ...runs.lifecycle import Step
from ...spec.machines import Volume
from ...spec.problems import Problem, refusal
from ...spec.settings import Settings
from . import placement, requests
from .assignment import Assignment
from .queueing import Errand
from .requests import Node, Placement


@dataclass(frozen=True)
class Launch:
    step: Step
    hosts: Sequence[Remote]
    """In the order of node ranks."""
    id: str
    """Tells this execution from every other, on all hosts."""
    volume: Volume | None
    """The one that takes its output."""
    server: Remote | None
    """That volume's, if it is a Samba share."""
    assignment: Assignment

    @property
    def waits_for_jobs(self) -> bool:
        return bool(self.assignment.slots) or ordering.verdict(self.step.run.needs).met is None

    @property
    def takes_gpus(self) -> bool:
        return any(placement.gpus_taken(self.step.run.job, len(host.facts.gpus)) for host in self.hosts)


@dataclass(frozen=True)
class Fetched:
    answers: Mapping[str, Json]
    """Each host's `python`, and its `image` if it has one."""
    digest: str | None


def fetch_all(launch: Launch, settings: Settings, warn: Callable[[Problem], None]) -> Fetched:
    """What the job runs in."""
    run = launch.step.run
    torch_below = _torch_ceiling(launch) if settings.target.runtime == "process" else None

    def fetch(host: Remote) -> Json:
        wanted = requests.preparation(run, settings, host.settings)
        if "requirements" in wanted and (python := bundled.python_for(host, run.name, run.packages, warn)):
            return {"python": python}
        with host.apart() as call:
            return call("staging.prepare", **wanted, torchBelow=torch_below)

    ready = ask_all(launch.hosts, fetch)
    if first := _first_of_a_moving_tag(ready):
        run = replace(run, image_digest=first)
        ready = ask_all(launch.hosts, fetch)
    images = {host: answer["image"] for host, answer in ready.items() if "image" in answer}
    return Fetched(ready, _common_digest(run.group, images, warn) if images else None)


def prepare(launch: Launch, settings: Settings, fetched: Fetched) -> tuple[Placement, dict[str, Json]]:
    """Reserve its port and folders. Also returns each host's container, if any."""
    ready, digest = fetched.answers, fetched.digest
    (port, *spares), shared = _reserve(launch, settings)
    nodes = [
        Node(host.name, host.address, host.facts.folder, ready[host.name]["python"], len(host.facts.gpus))
        for host in launch.hosts
    ]
    earlier = launch.step.latest.notes.hosts if launch.step.latest else ()
    makes_links = launch.server is None
    placed = Placement(launch.step.execution, launch.id, nodes, shared, port, spares, digest, makes_links, earlier)
    container = requests.container(launch.step.run, settings)
    containers = {host: {**container, "image": each["image"]["id"]} for host, each in ready.items() if container}
    return replace(placed, slots=launch.assignment.slots), containers


def link(launch: Launch, request: LaunchRequest) -> list[Errand]:
    """Have the share's server make the run's links: now, or once it is known which trial they lead to."""
    run = launch.step.run
    if not launch.server or not (run.links or run.job.resume):
        return []
    if any(need.metric and f"${{jobs.{need.name}." in str(run.links) for need in run.needs):
        return [Errand(launch.server, "links", "staging.link")]
    ask(launch.server, "staging.link", request=to_json(request))
    return []


def stage(
    launch: Launch, wanted: Sequence[LaunchRequest], more: Mapping[str, Json], code_of: Mapping[str, str]
) -> None:
    """Leave the code, its request and `more` in each host's inbox. Those in `code_of` have the code already."""
    run, token, by_host = launch.step.run, secrets.token_hex(32), {each.host: each for each in wanted}

    def leave(host: Remote) -> Json:
        nothing = iter(()), 0, hashlib.sha256().hexdigest()
        code, size, digest = run.snapshot.shipment() if run.snapshot and host.name not in code_of else nothing
        about = {"job": run.name, LAUNCH_ID: launch.id, "digest": digest, "size": size}
        # A host may have GPUs that nvidia-smi does not know, such as AMD's, and those are left as they are.
        choices = host.facts.gpus if host.facts.gpus or host.settings.gpus is not None else None
        request = replace(by_host[host.name], token=token, gpu_choices=choices, code_of=code_of.get(host.name, ""))
        staged = {"request": to_json(request), **more[host.name]}
        with host.apart() as call:
            return call("staging.stage", code, staged=staged, **about)

    ask_all(launch.hosts, leave)


def gpu_holders(host: Remote) -> Json:
    return host.call("staging.gpu_holders", gpus=host.facts.gpus)


def _torch_ceiling(launch: Launch) -> str | None:
    """The lowest of all its hosts, which must have the same torch."""
    asked = [host for host in launch.hosts if host.facts.gpus and launch.step.run.job.resources.gpu != 0]
    answers = ask_all(asked, lambda host: host.call("staging.torch_ceiling", gpus=host.facts.gpus))
    versions = [answer["version"] for answer in answers.values() if answer["version"]]
    return min(versions, key=natural, default=None)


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


def _reserve(launch: Launch, settings: Settings) -> tuple[list[int], dict[str, str]]:
    """The run's ports, and its folders on a volume. With no volume, each host chooses its own."""
    step, volume, leader = launch.step, launch.volume, launch.hosts[0]
    resumes = placement.resumed_volume(step, settings.volumes) is not None
    name = f"{leader.stack}/{step.run.name}/{step.execution}"
    if resumes and volume and step.latest:
        name = str(step.latest.output).removeprefix(f"{volume.mount}/outputs/")
    wanted = placement.on_volume(volume.mount, name) if volume else {}
    resumed = [wanted["output"]] if resumes and step.latest and step.latest.attempt else []
    reserved = ask(leader, "staging.reserve", folders=[] if resumes else list(wanted.values()), resumed=resumed)
    for folder in reserved["missing"]:
        remedy = "Copy it there from the volume's earlier server. To start from nothing, remove resume for one run."
        raise refusal(f"jobs.{step.run.name}.resume", f"true, but {folder} is not there.", remedy)
    return reserved["ports"], {key: folder + reserved["suffix"] for key, folder in wanted.items()}
