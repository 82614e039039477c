"""What Docker itself says of a swarm."""

import json


def docker(host, *words) -> list[str]:
    return sorted(host.run(["docker", *words]).splitlines())


def swarm_state(host) -> str:
    return docker(host, "info", "--format={{.Swarm.LocalNodeState}}")[0]


def nodes(manager) -> dict:
    """By host name."""
    found = json.loads(manager.run(["docker", "node", "inspect", *docker(manager, "node", "ls", "-q")]))
    return {node["Description"]["Hostname"]: node for node in found}


def roles(manager) -> dict:
    return {name: "manager" if "ManagerStatus" in node else "worker" for name, node in nodes(manager).items()}
