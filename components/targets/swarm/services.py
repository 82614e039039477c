"""Has the swarm start a run's containers, in which its hosts then start the launcher."""

from collections.abc import Iterable, Mapping, Sequence

from ...machines.errors import HostError
from ...machines.reach import Remote, ask_all
from ...node.protocol import Json, LaunchRequest
from ...spec.problems import refusal, refuse_any
from ...spec.swarm import Target
from ..hosts import placement
from ..hosts.staging import Launch, gpu_holders
from . import membership, stack_file


def look(hosts: Iterable[Remote]) -> dict[str, Json]:
    return ask_all(hosts, lambda host: host.call("swarm_services.look"))


def deploy(
    launch: Launch, wanted: Sequence[LaunchRequest], containers: Mapping[str, Json], manager: Remote, settings: Target
) -> None:
    run, looks = launch.step.run, look([manager, *launch.hosts])
    with_gpus = [host.name for host in launch.hosts if placement.gpus_taken(run.job, len(host.facts.gpus))]
    refuse_any(membership.unfit_for_gpus(looks, with_gpus) if with_gpus else ())

    def prepare(host: Remote) -> Json:
        container, python = containers[host.name], wanted[launch.hosts.index(host)].python
        about = {"image": container["image"], "python": python, "needsAccount": container["account"]}
        return host.call("swarm_services.prepare", **about)

    prepared, nodes = ask_all(launch.hosts, prepare), []
    for host, request in zip(launch.hosts, wanted, strict=True):
        gpus = placement.gpus_taken(run.job, len(host.facts.gpus)) if request.gpus is None else request.gpus
        nodes.append(stack_file.Node(looks[host.name]["id"], gpus, containers[host.name], prepared[host.name], request))
    ours = stack_file.labels(manager.stack, manager.name, run.name)
    try:
        with manager.apart() as call:
            call(
                "swarm_services.deploy",
                name=stack_file.name(run.name, launch.id),
                stackFile=stack_file.render(nodes, settings, ours),
                labels={key: ours[key] for key in ("trainup.stack", "trainup.job")},
                pool=settings.network.subnet,
                prefix=stack_file.prefix_length(len(nodes)),
            )
    except HostError as error:
        if "insufficient resources" not in error.message:
            raise refusal(f"jobs.{run.name}", error.message, error.remedy) from None
        remedy = "Run `pulumi up` again when they are free, or ask for fewer."
        raise refusal(f"jobs.{run.name}.resources.gpu", f"too few GPUs are free. {_holders(launch)}", remedy) from None


def _holders(launch: Launch) -> str:
    answers = ask_all((host for host in launch.hosts if host.facts.gpus), gpu_holders)
    held = [
        f"On {host}, {name} holds {answer['holders'].count(name)}."
        for host, answer in answers.items()
        for name in sorted(set(answer["holders"]) - {None})
    ]
    return " ".join(held) or "Other services hold them: see `docker service ls` on a manager."
