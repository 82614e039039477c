"""Has the swarm start a run's containers, in which its hosts then start the launcher."""

from collections.abc import Callable, Iterable, Mapping

from ...machines import errors
from ...machines.errors import HostError
from ...machines.reach import Remote, on_each
from ...node.provision import swarm_gpus
from ...node.provision.system import Json
from ...spec.problems import refusal, refuse_any
from ...spec.swarm import Target
from ..hosts import placement
from ..hosts.staging import Launch
from . import parts, stack_file

# All containers run before any launcher starts, so nobody is long in coming.
_JOIN_TIMEOUT = 120
_ADVICE = "The overlay network needs UDP 4789, TCP and UDP 7946 and, if encrypted, ESP between the hosts."


def ask_all(hosts: Iterable[Remote], work: Callable[[Remote], Json]) -> dict[str, Json]:
    answers = on_each(hosts, work)
    refuse_any(errors.problems(answers))
    return {host: answer for host, answer in answers.items() if not isinstance(answer, HostError)}


def look(hosts: Iterable[Remote]) -> dict[str, Json]:
    return ask_all(hosts, lambda host: host.call("look-at-swarm"))


def labels(stack: str, manager: str, job: str) -> dict[str, str]:
    return {"trainup.stack": stack, "trainup.job": job, parts.stack_label(stack): manager}


def deploy(launch: Launch, orders: Mapping[str, Json], manager: Remote, settings: Target) -> None:
    """The hosts' `orders` are amended to match."""
    run, looks = launch.step.run, look([manager, *launch.hosts])
    with_gpus = [host.name for host in launch.hosts if placement.gpus_taken(run.job, len(host.facts.gpus))]
    refuse_any(parts.unfit_for_gpus(looks, with_gpus) if with_gpus else ())

    def prepare(host: Remote) -> Json:
        order = orders[host.name]
        image, python = order["container"]["image"], order["request"]["python"]
        return host.call("prepare-service", image=image, python=python, needsAccount=order["container"]["account"])

    prepared, nodes = ask_all(launch.hosts, prepare), []
    for host in launch.hosts:
        order = orders[host.name]
        order["task"] = {"gpuVariable": swarm_gpus.variable(settings.gpu_resource)}
        order["request"] |= {"leader": stack_file.LEADER, "joinTimeout": _JOIN_TIMEOUT, "advice": _ADVICE}
        order["request"]["notes"] = {**order["request"]["notes"], "manager": manager.name}
        request, swarm_id = {**order["request"], "root": host.facts.folder}, looks[host.name]["id"]
        nodes.append(stack_file.Node(swarm_id, len(host.facts.gpus), order["container"], prepared[host.name], request))
    ours = labels(manager.stack, manager.name, run.name)
    try:
        with manager.apart() as call:
            call(
                "deploy-services",
                name=stack_file.name(run.name, launch.ticket),
                stackFile=stack_file.render(run, nodes, settings, ours),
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
    answers = ask_all(launch.hosts, lambda host: host.call("gpu-holders"))
    held = [
        f"On {host}, {name} holds {answer['holders'].count(name)}."
        for host, answer in answers.items()
        for name in sorted(set(answer["holders"]))
    ]
    return " ".join(held) or "Other services hold them: see `docker service ls` on a manager."
