"""A run as `docker stack deploy` takes it: a network, and one service for each node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml

from ...machines.fleet import Fleet
from ...node.launch import mounts
from ...node.protocol import Json, LaunchRequest, to_json
from ...node.provision import keeper
from ...runs.run import Run
from ...spec.swarm import Network, Target
from ..backend import Stack
from ..hosts import requests
from ..hosts.requests import placeholders
from . import membership

LEADER = "node-0"
# All containers run before any launcher starts, so nobody is long in coming.
_JOIN_TIMEOUT = 120
_ADVICE = "The overlay network needs UDP 4789, TCP and UDP 7946 and, if encrypted, ESP between the hosts."


@dataclass(frozen=True)
class Node:
    swarm_id: str
    gpus: int
    """How many it reserves."""
    container: Json
    """As hosts/requests.py describes it."""
    host: Json
    """The host's answer to prepare-service."""
    request: LaunchRequest


def name(job: str, launch_id: str) -> str:
    """With the node's name, it must fit a service's: 63 characters, and no dots."""
    return f"trainup-{job[:32].replace('.', '-')}-{launch_id}"


def labels(stack: str, manager: str, run: Run) -> dict[str, str]:
    sweep = {"trainup.sweep": run.sweep.name} if run.sweep else {}
    return {**selector(stack, job=run.name), **sweep, membership.stack_label(stack): manager}


def selector(stack: str, **more: str) -> dict[str, str]:
    """The labels of a `job` or a `sweep`."""
    return {f"trainup.{key}": value for key, value in {"stack": stack, **more}.items()}


def launch_requests(run: Run, stack: Stack, placed: requests.Placement) -> list[LaunchRequest]:
    on_hosts = requests.launch_requests(run, stack, placed)
    return [replace(each, leader=LEADER, advice=_ADVICE, join_timeout=_JOIN_TIMEOUT) for each in on_hosts]


def prefix_length(nodes: int) -> int:
    """Of the run's network, in which each node takes an address for its container and one for its host."""
    return min(27, 32 - (2 * nodes + 4).bit_length())


def render(nodes: Sequence[Node], settings: Target, labels: Mapping[str, str]) -> Json:
    services = {f"node-{rank}": _service(rank, node, settings, labels) for rank, node in enumerate(nodes)}
    document = {"version": "3.9", "services": services, "networks": {"default": _network(settings.network, labels)}}
    escaped: Json = _escaped(document)
    return escaped


def summary(stack: Stack, fleet: Fleet, run: Run) -> Json:
    """Of the services, for the job's diff."""
    limits = ("image", "cpus", "memory", "shm")
    return {
        f"node-{rank}": {"gpus": node.gpus or None, **{key: node.container[key] for key in limits}}
        for rank, node in enumerate(_unplaced_nodes(stack, fleet, run))
    }


def _network(settings: Network, labels: Mapping[str, str]) -> Json:
    options = {"com.docker.network.driver.mtu": str(settings.mtu)} if settings.mtu else {}
    options |= {"encrypted": ""} if settings.encrypted else {}
    return {"driver": "overlay", "driver_opts": options, "labels": dict(labels)}


def _service(rank: int, node: Node, settings: Target, labels: Mapping[str, str]) -> Json:
    container, request, reserved = node.container, node.request, node.gpus
    limits = {key: str(container[key]) for key in ("cpus", "memory") if container[key]}
    gpus = {"discrete_resource_spec": {"kind": settings.gpu_resource, "value": reserved}}
    visible = {} if reserved else {"NVIDIA_VISIBLE_DEVICES": "void"}
    # A stack ignores shm_size.
    shm = {"type": "tmpfs", "target": "/dev/shm", "tmpfs": {"size": container["shm"] or node.host["shm"]}}
    return {
        "image": container["image"],
        "hostname": f"node-{rank}",
        "user": node.host["user"],
        "init": True,
        "entrypoint": [request.python, "-I", node.host["program"], "keeper.keep_open", keeper.message(request)],
        "environment": {key: _no_template(value) for key, value in node.host["env"].items()} | visible,
        "volumes": [*map(_bind, [*container["mounts"], *node.host["mounts"]]), shm],
        "ulimits": {"memlock": node.host["memlock"]},
        "healthcheck": {"disable": True},
        "stop_grace_period": f"{int(request.stop_grace) + 15}s",
        "deploy": {
            "labels": dict(labels),
            # Ranks talk to each other, not to a load balancer.
            "endpoint_mode": "dnsrr",
            # A container fails only while its run is to come back.
            "restart_policy": {"condition": "on-failure", "delay": f"{mounts.PAUSE}s"},
            "placement": {"constraints": [f"node.id == {node.swarm_id}"]},
            "resources": {"limits": limits, "reservations": {"generic_resources": [gpus]} if reserved else {}},
        },
    }


def _bind(mount: Json) -> Json:
    paths = {"source": _no_template(mount["path"]), "target": _no_template(mount["mount"])}
    return {"type": "bind", **paths, "read_only": mount["readOnly"]}


def _no_template(text: str) -> str:
    """The swarm reads mounts and variables as Go templates."""
    return text.replace("{{", '{{"{{"}}')


def _escaped(value: Any) -> Any:
    """Docker's client would replace $NAME in any value."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return value.replace("$", "$$") if isinstance(value, str) else value


def as_text(stack: Stack, fleet: Fleet, run: Run) -> str:
    """With a name in angle brackets for what only a host can tell."""
    nodes, manager = _unplaced_nodes(stack, fleet, run), next(iter(fleet.hosts), "")
    document = render(nodes, stack.settings.target, labels(fleet.stack, manager, run))
    document["x-trainup"] = {"request": to_json(nodes[0].request), "secretEnv": list(run.secret_env)}
    return f"# {run.name}\n{yaml.safe_dump(document, sort_keys=False, allow_unicode=True)}"


def _unplaced_nodes(stack: Stack, fleet: Fleet, run: Run) -> list[Node]:
    nodes, placed = [], replace(placeholders(fleet, run), manager=next(iter(fleet.hosts), ""))
    for request in launch_requests(run, stack, placed):
        own = {
            "program": f"{request.root}/programs/<launcher>",
            "user": f"<the login on {request.host}>",
            "env": {},
            "mounts": [{"path": request.root, "mount": request.root, "readOnly": False}],
            "shm": f"<as on {request.host}>",
            "memlock": -1,
        }
        container = requests.container(run, stack.settings) or {}
        nodes.append(Node(f"<{request.host}>", request.gpus or 0, container, own, request))
    return nodes
