"""The stack file of a run, with a name in angle brackets for what only a host can tell."""

from dataclasses import replace

import yaml

from ...machines.fleet import Fleet
from ...node.protocol import to_json
from ...runs.run import Run
from ..hosts import requests
from ..hosts.render import placeholders
from ..stack import Stack
from . import services, stack_file


def job(stack: Stack, fleet: Fleet, run: Run) -> str:
    nodes, manager = unplaced_nodes(stack, fleet, run), next(iter(fleet.hosts), "")
    document = stack_file.render(nodes, stack.settings.target, services.labels(fleet.stack, manager, run.name))
    document["x-trainup"] = {"request": to_json(nodes[0].request), "secretEnv": list(run.secret_env)}
    return f"# {run.name}\n{yaml.safe_dump(document, sort_keys=False, allow_unicode=True)}"


def unplaced_nodes(stack: Stack, fleet: Fleet, run: Run) -> list[stack_file.Node]:
    nodes, placed = [], replace(placeholders(fleet, run), manager=next(iter(fleet.hosts), ""))
    for request in services.launch_requests(run, stack, placed):
        own = {
            "program": f"{request.root}/programs/<launcher>",
            "user": f"<the login on {request.host}>",
            "env": {},
            "mounts": [{"path": request.root, "mount": request.root, "readOnly": False}],
            "shm": f"<as on {request.host}>",
            "memlock": -1,
        }
        container = requests.container(run, stack.settings) or {}
        nodes.append(stack_file.Node(f"<{request.host}>", request.gpus or 0, container, own, request))
    return nodes
