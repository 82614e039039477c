"""Runs on a host: getting ready for one, handing it to the launcher, and watching it.

A run starts in two steps. Its code and its order are first left in the inbox under a ticket, since a resource's input
is kept in the state. The resource then brings the secrets and starts what waits under that ticket, if anything does.
"""

from __future__ import annotations

import itertools
import json
import os
import shutil
import sys
import zipfile
from pathlib import Path
from typing import Callable

from ..launch import gpus, network
from ..launch import verbs as launcher
from . import containers, environments, files, images, nvidia, protocol, system, visits
from .system import Json


def _inbox(message: Json) -> Path:
    return Path(message["folder"], "inbox")


def _programs(message: Json) -> Path:
    return Path(message["folder"], "programs")


def _waiting(message: Json) -> tuple[Path, Path]:
    """The files of the order and of the code."""
    code = _inbox(message) / message["job"] / message["ticket"]
    return code.with_suffix(".json"), code


def _reports(message: Json) -> Json:
    reports: Json = launcher.status({"root": message["folder"]})["jobs"]
    return reports


def _started(message: Json) -> Json | None:
    """How the launcher knows the ticket's execution, if that is the job's latest."""
    report = _reports(message).get(message["job"])
    if report and report["notes"]["ticket"] == message["ticket"]:
        return {"root": message["folder"], "job": message["job"], "execution": report["execution"]}
    return None


def status(message: Json) -> Json:
    jobs = _reports(message)
    waiting = {order.stem for order in _inbox(message).glob("*/*.json")}
    return {"jobs": jobs, "waiting": sorted(waiting - {report["notes"]["ticket"] for report in jobs.values()})}


def logs(message: Json) -> Json:
    return launcher.logs({**message, "root": message["folder"]})


def stop(message: Json) -> Json:
    for file in _waiting(message):
        system.delete(file)
    execution = _started(message)
    return launcher.stop(execution) if execution else {}


def free_gpus(message: Json) -> Json:
    return {"uuids": gpus.free(nvidia.gpus())}


def prepare(message: Json) -> Json:
    """Fetch what the job runs in. Return its Python, and the image if it has one."""
    if "image" in message:
        return containers.prepare(message)
    if "python" in message:
        return {"python": environments.named(message["python"], message["needsTorch"])}
    cache = environments.cache_of(message)
    return {"python": environments.virtualenv(cache, message["requirements"], message["indexes"])}


def reserve(message: Json) -> Json:
    """On a run's first host: choose its port and its output folder. A volume may have outlived the run records."""
    wanted, output = message["output"], None
    if wanted:
        names = itertools.chain([wanted], (f"{wanted}-{count}" for count in itertools.count(2)))
        output = next(name for name in names if not os.path.exists(name))
    return {"port": network.reserved_port(), "output": output}


def stage(message: Json) -> Json:
    """The code follows on standard input."""
    order, code = _waiting(message)
    shutil.rmtree(code.parent, ignore_errors=True)
    system.make_folders(code.parent, 0o700)
    files.store_input(code, message["digest"], message["size"], 0o600)
    system.store(order, message["order"])
    return {}


def start(message: Json) -> Json:
    file, code = _waiting(message)
    order = system.load(file)
    if order and not _started(message):
        request = {**order["request"], "secretEnv": message["secrets"], "root": message["folder"]}
        program = ["-I", str(unpack_program(message))]
        if "task" in order:
            visits.launch_in_task(message, order["task"]["gpuVariable"], request, program, code)
        elif order["container"]:
            containers.start(message, order["container"], request, program, code)
        else:
            stdin = json.dumps({"request": request, "code": str(code)}) + "\n"
            locale = {"LC_ALL": os.environ.get("LC_ALL", "")}
            protocol.result_of(system.attempt([sys.executable, *program, "launch"], stdin, locale, timeout=600))
    for each in (file, code):
        system.delete(each)
    return {}


def unpack_program(message: Json) -> Path:
    """A copy that never changes, so that an upgrade of trainup cannot upset a run."""
    folder = _programs(message) / files.digest_of(sys.path[0])[:16]
    system.make_folders(folder.parent, 0o700)
    with system.locked(folder.parent):
        if not folder.exists():
            with zipfile.ZipFile(sys.path[0]) as program:
                program.extractall(folder.with_suffix(".new"))
            folder.with_suffix(".new").rename(folder)
    return folder


def launch(message: Json) -> Json:
    """The last step of a start, in the container if there is one."""
    launcher.start(message["request"], Path(message["code"]).read_bytes() or None)
    return {}


def close(message: Json) -> Json:
    """An older execution was closed when its successor started."""
    for file in _waiting(message):
        system.delete(file)
    execution = _started(message)
    if execution:
        launcher.close(execution)
    containers.remove(message)
    return {}


def close_all(message: Json) -> None:
    for job, report in _reports(message).items():
        if report["open"]:
            close({**message, "job": job, "ticket": report["notes"]["ticket"]})
    for folder in (_inbox(message), _programs(message)):
        shutil.rmtree(folder, ignore_errors=True)


VERBS: dict[str, Callable[[Json], Json]] = {
    "runs": status,
    "run-logs": logs,
    "stop-run": stop,
    "free-gpus": free_gpus,
    "find-image": images.find,
    "load-image": images.load,
    "prepare-run": prepare,
    "reserve-run": reserve,
    "stage-run": stage,
    "start-run": start,
    "close-run": close,
    "shell-command": visits.shell_command,
    "launch": launch,
    "keep-container": containers.keep_open,
}
