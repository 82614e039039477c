"""Which host founds the swarm, which join it and which manage it, and what each needs for that beside Docker."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...machines.parts import Part
from ...machines.reach import Remote
from ...node import system
from ...node.protocol import Json
from ...node.provision import swarm_roster
from ...spec.problems import Problem, refusal, refuse_any
from ...spec.swarm import Target

OLDEST_ENGINE_FOR_GPUS = 23


@dataclass(frozen=True)
class Membership:
    manager: str
    """The one that trainup talks to."""
    entering: tuple[str, ...]
    """The hosts that join in this `up`. If the manager is among them, it founds the swarm."""
    anew: frozenset[str]
    """Those among them that must first leave a swarm that has lost them, or its manager."""
    ours: frozenset[str]
    """The hosts that this stack has brought in, or will."""
    roles: Mapping[str, str]
    """Empty in a swarm that others manage."""


def decide(looks: Mapping[str, Json], kept: Mapping[str, Mapping[str, Json]], managers: int) -> Membership:
    """`looks` are the hosts' answers to look-at-swarm, in their order, and `kept` the parts that each has."""
    brought = {host for host, parts in kept.items() if parts.get("swarm", {}).get("request", {}).get("joins")}
    refuse_any(problem for host, look in looks.items() if (problem := _trouble(host, look)))
    # A stopped engine, which this `up` will start, is taken to be what it was.
    asleep = {host for host, look in looks.items() if look["state"] == "stopped" and "swarm" in kept[host]}
    leading = [host for host in looks if "nodes" in looks[host] or (host in asleep and _managed(host, kept))]
    manager = min(leading or looks, key=lambda host: "swarm-roster" not in kept[host])
    everyone = [look.get("id") for look in looks.values()]
    known = everyone if manager in asleep else looks[manager].get("nodes", [])
    inside = asleep | {host for host, look in looks.items() if look["state"] == "active" and look["id"] in known}
    entering = tuple(host for host in looks if host not in inside)
    for host in entering:
        is_foreign = not set(looks[host].get("managers", ())) & set(known)
        if _is_member(looks[host]) and (host in leading or (is_foreign and host not in brought)):
            what = f"is in another swarm than {manager}" if leading else "is in a swarm whose manager is not listed"
            remedy = "List only one swarm's hosts, with a manager among them, or run `docker swarm leave` there."
            raise refusal(f"target.hosts.{host}", f"it {what}.", remedy)
    ours = frozenset({*brought, *entering})
    chosen = sorted(looks, key=lambda host: (host != manager, host not in leading))[:managers]
    roles = {host: "manager" if host in chosen else "worker" for host in looks} if ours >= set(leading) else {}
    return Membership(manager, entering, frozenset(host for host in entering if _is_member(looks[host])), ours, roles)


def _is_member(look: Json) -> bool:
    return look["state"] not in ("inactive", "stopped")


def _managed(host: str, kept: Mapping[str, Mapping[str, Json]]) -> bool:
    rosters = [parts["swarm-roster"]["request"] for parts in kept.values() if "swarm-roster" in parts]
    return any(host == roster["by"] or roster["members"].get(host, {}).get("role") == "manager" for roster in rosters)


def _trouble(host: str, look: Json) -> Problem | None:
    path = f"target.hosts.{host}"
    if look["state"] == "locked":
        return Problem(path, "its swarm is locked.", "Run `docker swarm unlock` there.")
    if "trouble" in look:
        remedy = "Bring its other managers back, or run `docker swarm init --force-new-cluster` there."
        return Problem(path, f"its swarm does not work: {look['trouble']}", remedy)
    return None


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
