"""The first step of a run's start: getting ready for it, and leaving it in the inbox."""

from __future__ import annotations

import os
import shutil

from .. import nvidia_smi, system
from ..launch import starting, workdir
from ..launch.group import network
from ..launch.workers import gpus
from ..protocol import Json
from . import containers, environments, files, runs


def gpu_holders(message: Json) -> Json:
    """For each of the GPUs, the run or the program that holds it, or None."""
    busy = nvidia_smi.busy(nvidia_smi.gpus())
    return {"holders": [gpus.holder(uuid) or busy.get(uuid) for uuid in message["gpus"]]}


def torch_ceiling(message: Json) -> Json:
    return {"version": nvidia_smi.torch_ceiling(message["gpus"])}


def prepare(message: Json) -> Json:
    """Fetch what the job runs in. Return its Python, and the image if it has one."""
    if "image" in message:
        return containers.prepare(message)
    if "python" in message:
        return {"python": environments.named(message["python"], message["needsTorch"])}
    cache = environments.cache_of(message)
    return {
        "python": environments.virtualenv(cache, message["requirements"], message["indexes"], message["torchBelow"])
    }


def reserve(message: Json) -> Json:
    """On a run's first host: choose its ports, and names for its folders on a volume. Those `resumed` must be there."""
    missing = [folder for folder in message["resumed"] if not os.path.isdir(folder)]
    return {
        "ports": network.launcher_ports(),
        "suffix": starting.unused_suffix(*message["folders"]),
        "missing": missing,
    }


def link(message: Json) -> None:
    """On the server of a share, whose clients can make no links."""
    os.makedirs(message["cwd"], exist_ok=True)
    workdir.Workdir(message["cwd"], lambda _: None).put_links(message["links"])


def stage(message: Json) -> None:
    """The code follows on standard input."""
    request, code = runs.waiting(message)
    shutil.rmtree(code.parent, ignore_errors=True)
    system.make_folders(code.parent, 0o700)
    files.store_input(code, message["digest"], message["size"], 0o600)
    system.store(request, message["staged"])
