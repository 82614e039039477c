"""The stack files of an `up`, with a name in angle brackets for what only a host can tell."""

from collections.abc import Mapping

import yaml

from ...machines.fleet import Fleet
from ...runs.run import Run
from ...spec.settings import Settings
from ..hosts import orders, placement
from . import services, stack_file


def render(fleet: Fleet, settings: Settings, runs: Mapping[str, Run]) -> str:
    return "---\n".join(_job(fleet, settings, run) for run in runs.values())


def _job(fleet: Fleet, settings: Settings, run: Run) -> str:
    hosts = placement.choose(run.job, dict.fromkeys([*fleet.hosts, *fleet.abandoned], placement.HostCapacity()))
    nodes = [_node(settings, run, host) for host in hosts]
    labels = services.labels(fleet.stack, next(iter(fleet.hosts), ""), run.name)
    document = stack_file.render(run, nodes, settings.target, labels)
    document["x-trainup"] = {"request": run.launch_request(), "secretEnv": list(run.secret_env)}
    return f"# {run.name}\n{yaml.safe_dump(document, sort_keys=False, allow_unicode=True)}"


def _node(settings: Settings, run: Run, host: str) -> stack_file.Node:
    folder = f"/<trainup's folder on {host}>"
    own = {
        "program": f"{folder}/programs/<launcher>",
        "user": f"<the login on {host}>",
        "env": {},
        "mounts": [{"path": folder, "mount": folder, "readOnly": False}],
        "shm": f"<as on {host}>",
        "memlock": -1,
    }
    request = {"root": folder, "job": run.name, "execution": 1, "python": "python3"}
    return stack_file.Node(f"<{host}>", run.job.resources.gpu or 0, orders.container(run, settings) or {}, own, request)
