"""What an `up` would do on hosts that have nothing yet, as far as that shows without asking them."""

from collections.abc import Mapping
from typing import Any

import yaml

from ...machines import parts
from ...machines.fleet import Fleet
from ...node.protocol import to_json
from ...runs.run import Run
from ..stack import Stack
from . import folders, placement, requests
from .requests import Node, Placement


def render(stack: Stack, fleet: Fleet, runs: Mapping[str, Run]) -> str:
    settings, target = stack.settings, stack.settings.target
    document: dict[str, Any] = {"hosts": {name: host.settings.address for name, host in fleet.hosts.items()}}
    if target.runtime == "docker":
        document["daemon.json"] = parts.docker(target.docker, target.packages).request["settings"]
    document["volumes"] = {}
    for name, volume in settings.volumes.items():
        shown = volume.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"password"})
        server = {"server": next(iter(fleet.hosts), None)} if volume.kind == "samba" else {}
        document["volumes"][name] = {"kind": volume.kind, **server, **shown}
    document["jobs"] = {name: _job(stack, fleet, run) for name, run in runs.items()}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def _job(stack: Stack, fleet: Fleet, run: Run) -> dict[str, Any]:
    request = requests.launch_requests(run, stack, placeholders(fleet, run))[0]
    shown = {
        "hosts": list(request.notes.hosts),
        "container": requests.container(run, stack.settings),
        "requirements": run.requirements if stack.settings.target.runtime == "process" else None,
        "output": request.output,
        "cwd": request.cwd,
        "secretEnv": list(run.secret_env),
        "request": to_json(request),
    }
    return {key: value for key, value in shown.items() if value}


def placeholders(fleet: Fleet, run: Run) -> Placement:
    hosts = placement.choose(run.job, dict.fromkeys([*fleet.hosts, *fleet.abandoned], placement.HostCapacity()))
    nodes = [Node(host, f"<{host}>", f"/<trainup's folder on {host}>", f"<Python on {host}>") for host in hosts]
    volume = fleet.output_volume
    shared = folders.on_volume(volume.mount, f"{fleet.stack}/{run.name}/1") if volume else {}
    return Placement(1, "<id>", nodes, shared, makes_links=not folders.has_server(fleet, volume))
