"""A run as `docker stack deploy` takes it: a network, and one service for each node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...node.protocol import LaunchRequest
from ...node.provision.containers import keeper_message
from ...node.provision.system import Json
from ...spec.swarm import Network, Target

LEADER = "node-0"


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


def prefix_length(nodes: int) -> int:
    """Of the run's network, in which each node takes an address for its container and one for its host."""
    return min(27, 32 - (2 * nodes + 4).bit_length())


def render(nodes: Sequence[Node], settings: Target, labels: Mapping[str, str]) -> Json:
    services = {f"node-{rank}": _service(rank, node, settings, labels) for rank, node in enumerate(nodes)}
    document = {"version": "3.9", "services": services, "networks": {"default": _network(settings.network, labels)}}
    escaped: Json = _escaped(document)
    return escaped


def summary(nodes: Sequence[Node]) -> Json:
    """Of the services, for the job's diff."""
    limits = ("image", "cpus", "memory", "shm")
    return {
        f"node-{rank}": {"gpus": node.gpus or None, **{key: node.container[key] for key in limits}}
        for rank, node in enumerate(nodes)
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
        "entrypoint": [request.python, "-I", node.host["program"], "keep-container", keeper_message(request)],
        "environment": {key: _no_template(value) for key, value in node.host["env"].items()} | visible,
        "volumes": [*map(_bind, [*container["mounts"], *node.host["mounts"]]), shm],
        "ulimits": {"memlock": node.host["memlock"]},
        "healthcheck": {"disable": True},
        "stop_grace_period": f"{int(request.stop_grace) + 15}s",
        "deploy": {
            "labels": dict(labels),
            # Ranks talk to each other, not to a load balancer; and restarts are the launcher's.
            "endpoint_mode": "dnsrr",
            "restart_policy": {"condition": "none"},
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
