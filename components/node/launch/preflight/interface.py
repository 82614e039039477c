"""The address at which a node's ranks will listen, which the user's variables may have changed."""

from __future__ import annotations

import ipaddress
import os
import socket
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Mapping

from ...protocol import TORCH_LAUNCHERS, Json, LaunchRequest
from ..context import NodeContext
from ..group import network
from ..workers import environment
from .findings import finding, listing

GLOO, NCCL = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
REMEDY = "Remove the variable, and trainup finds each node's interface. trainingAddress chooses a host's network."


@dataclass
class Choice:
    address: str
    forced_by: str = ""  # as NAME=value, if that has changed the address
    findings: list[Json] = field(default_factory=list)


def selects(variable: str, value: str, name: str) -> bool:
    """gloo takes a list of names. NCCL takes prefixes, or after `=` names, and after `^` those to avoid."""
    if variable == GLOO:
        return name in value.split(",")
    avoids, value = value.startswith("^"), value.lstrip("^")
    is_exact, words = value.startswith("="), [word.partition(":")[0] for word in value.lstrip("=").split(",") if word]
    return avoids != any(name == word if is_exact else name.startswith(word) for word in words)


def matters(request: LaunchRequest) -> bool:
    """A command or another launcher may never use the library, whose variable may have come with the image."""
    return not (request.is_alone or request.command) and request.launcher in TORCH_LAUNCHERS


def _uses_gpus(context: NodeContext, rank: int) -> bool:
    devices = context.allocation.devices
    return os.path.exists("/dev/nvidiactl") if devices is None else bool(devices[rank])


def choose(context: NodeContext, rank: int, own: str) -> Choice:
    """`own` is the address by which this node reaches node 0."""
    request, known = context.request, network.interfaces()
    env, in_use = environment.of_job(request, ""), NCCL if _uses_gpus(context, rank) else GLOO
    choice = Choice(own)
    # gloo ignores a value of one character.
    for variable in (name for name in (GLOO, NCCL) if known and len(env.get(name, "")) > 1):
        forced = f"{variable}={env[variable]}"
        if not any(selects(variable, env[variable], name) for name in _names(known)):
            text = f"{forced} names no interface. It has {listing(known.values())}."
            choice.findings.append(finding(variable, text, REMEDY, is_fatal=matters(request) and variable == in_use))
        elif variable == in_use:
            fitting = [address for address, name in known.items() if selects(variable, env[variable], name)]
            usable = [each for each in fitting if not (":" in each and ipaddress.ip_address(each).is_link_local)]
            if usable and own not in usable:
                choice.address, choice.forced_by = min(usable, key=_is_loopback), forced
    return choice


def _names(known: Mapping[str, str]) -> set[str]:
    names = set(known.values())
    with suppress(OSError):
        names.update(name for _, name in socket.if_nameindex())
    return names


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
