"""Has the swarm start a run's containers, in which its hosts then start the launcher."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ...machines.errors import HostError
from ...machines.reach import Remote, ask_all
from ...node.protocol import Json, LaunchRequest
from ...node.provision.swarm_services import NO_ROOM
from ...spec.problems import refusal, refuse_any
from ...spec.swarm import Target
from ..hosts import placement
from ..hosts.staging import Launch
from . import membership, stack_file


def look(hosts: Iterable[Remote]) -> dict[str, Json]:
    return ask_all(hosts, lambda host: host.call("swarm_services.look"))


@dataclass(frozen=True)
class Prepared:
    """What only a host knows about its node's service."""

    swarm_id: str
    host: Json


def prepare(launch: Launch, wanted: Sequence[LaunchRequest], containers: Mapping[str, Json]) -> list[Prepared]:
    run, looks = launch.step.run, look(launch.hosts)
    with_gpus = [host.name for host in launch.hosts if placement.gpus_taken(run.job, len(host.facts.gpus))]
    refuse_any(membership.unfit_for_gpus(looks, with_gpus) if with_gpus else ())

    def ask(host: Remote) -> Json:
        container, python = containers[host.name], wanted[launch.hosts.index(host)].python
        about = {"image": container["image"], "python": python, "needsAccount": container["account"]}
        return host.call("swarm_services.prepare", **about)

    return [Prepared(looks[name]["id"], answer) for name, answer in ask_all(launch.hosts, ask).items()]


def order(
    launch: Launch,
    wanted: Sequence[LaunchRequest],
    containers: Mapping[str, Json],
    prepared: Sequence[Prepared],
    manager: Remote,
    settings: Target,
) -> Json:
    """What the manager needs to deploy the run."""
    run, nodes = launch.step.run, []
    for host, request, own in zip(launch.hosts, wanted, prepared, strict=True):
        gpus = placement.gpus_taken(run.job, len(host.facts.gpus)) if request.gpus is None else request.gpus
        nodes.append(stack_file.Node(own.swarm_id, gpus, containers[host.name], own.host, request))
    return {
        "name": stack_file.name(run.name, launch.id),
        "stackFile": stack_file.render(nodes, settings, stack_file.labels(manager.stack, manager.name, run)),
        "labels": stack_file.selector(manager.stack, job=run.name),
        "sweep": run.sweep and run.sweep.name,
        "pool": settings.network.subnet,
        "prefix": stack_file.prefix_length(len(nodes)),
    }


def deploy(job: str, wanted: Json, manager: Remote) -> bool:
    """False if its GPUs are taken."""
    try:
        with manager.apart() as call:
            call("swarm_services.deploy", **wanted)
    except HostError as error:
        if NO_ROOM not in error.message:
            raise refusal(f"jobs.{job}", error.message, error.remedy) from None
        return False
    return True
