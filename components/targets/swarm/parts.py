"""What a swarm wants on each of its hosts, beside Docker itself."""

import re
from collections.abc import Iterator, Mapping, Sequence

from ...machines.parts import Part
from ...machines.reach import Remote
from ...node import system
from ...node.protocol import Json
from ...node.provision import swarm_roster
from ...spec.problems import Problem
from ...spec.swarm import Target
from .membership import Membership

OLDEST_ENGINE_FOR_GPUS = 23


def stack_label(stack: str) -> str:
    return f"{swarm_roster.STACK_PREFIX}{system.fingerprint(stack)[:12]}"


def note_name(part: str) -> str:
    return f"{part}.note"


def daemon(uuids: Sequence[str], resource: str, advertised: Sequence[str]) -> dict[str, object]:
    """For daemon.json. Hosts that were set up by hand often advertise only the first part of each UUID."""
    entries = [f"{resource}={uuid}" for uuid in uuids]
    wanted = [entry for entry in entries if not any(entry != own and entry.startswith(own) for own in advertised)]
    return {"default-runtime": "nvidia", "node-generic-resources": wanted} if uuids else {}


def other_names(host: str, resource: str, advertised: Sequence[str], before: Sequence[str]) -> Iterator[Problem]:
    """Under two names, the swarm would hand a GPU out twice. `before` are our own earlier entries."""
    names = {entry.partition("=")[0] for entry in advertised if "=GPU-" in entry and entry not in before}
    for name in sorted(names - {resource}):
        message = f"{resource}, but {host} already advertises its GPUs as {name}."
        yield Problem("target.gpuResource", message, f"Set it to {name}.")


def gpus(host: Remote, settings: Target) -> list[Part]:
    return [Part("swarm-gpus", "swarm-gpus", {"resource": settings.gpu_resource})] if host.facts.gpus else []


def member(host: Remote, membership: Membership) -> Part:
    request = {"joins": host.name in membership.ours, "note": f"{host.facts.folder}/{note_name('swarm')}"}
    return Part("swarm", "swarm", request)


def roster(hosts: Mapping[str, Remote], settings: Target, membership: Membership) -> Part:
    manager = hosts[membership.manager]
    members = {
        name: {
            "labels": settings.hosts[name].labels,
            "role": membership.roles.get(name),
            "joined": name in membership.ours,
        }
        for name in hosts
    }
    note = f"{manager.facts.folder}/{note_name('swarm-roster')}"
    request = {"label": stack_label(manager.stack), "by": manager.name, "members": members, "note": note}
    return Part("swarm-roster", "swarm-roster", request)


def unfit_for_gpus(looks: Mapping[str, Json], hosts: Sequence[str]) -> Iterator[Problem]:
    """Among the hosts of a run with GPUs, and the managers."""
    for host, look in looks.items():
        path, major = f"target.hosts.{host}", re.match(r"\d+", look["version"] or "")
        if (host in hosts or "nodes" in look) and major and int(major[0]) < OLDEST_ENGINE_FOR_GPUS:
            message = f"its Docker Engine is {look['version']}, whose swarm kills tasks that reserve GPUs."
            remedy = f"Upgrade it to {OLDEST_ENGINE_FOR_GPUS} or newer, or use kind: hosts with runtime: docker."
            yield Problem(path, message, remedy)
        if host in hosts and look["toolkit"]:
            yield Problem(path, *look["toolkit"])
