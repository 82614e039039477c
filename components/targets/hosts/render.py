"""What an `up` would do on hosts that have nothing yet, as far as that shows without asking them."""

from collections.abc import Mapping
from typing import Any

import yaml

from ...machines import parts
from ...machines.fleet import Fleet
from ...runs.run import Run
from ...spec.settings import Settings
from . import folders, orders, placement


def render(fleet: Fleet, settings: Settings, runs: Mapping[str, Run]) -> str:
    target = settings.target
    document: dict[str, Any] = {"hosts": {name: host.settings.address for name, host in fleet.hosts.items()}}
    if target.runtime == "docker":
        document["daemon.json"] = parts.docker(target.docker, target.packages).request["settings"]
    document["volumes"] = {}
    for name, volume in settings.volumes.items():
        shown = volume.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"password"})
        server = {"server": next(iter(fleet.hosts), None)} if volume.kind == "samba" else {}
        document["volumes"][name] = {"kind": volume.kind, **server, **shown}
    document["jobs"] = {name: _job(fleet, settings, run) for name, run in runs.items()}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def _job(fleet: Fleet, settings: Settings, run: Run) -> dict[str, Any]:
    shown = {
        "hosts": placement.choose(run.job, dict.fromkeys([*fleet.hosts, *fleet.abandoned], placement.HostCapacity())),
        "container": orders.container(run, settings),
        "requirements": run.requirements if settings.target.runtime == "process" else None,
        **(folders.on_volume(volume.mount, f"{fleet.stack}/{run.name}/1") if (volume := fleet.output_volume) else {}),
        "secretEnv": list(run.secret_env),
        "request": run.launch_request(),
    }
    return {key: value for key, value in shown.items() if value}
