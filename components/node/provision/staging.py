"""The first step of a run's start: getting ready for it, and leaving it in the inbox."""

from __future__ import annotations

import itertools
import os
import shutil

from ..launch import gpus, network
from . import containers, environments, files, nvidia, runs, system
from .system import Json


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
    order, code = runs.waiting(message)
    shutil.rmtree(code.parent, ignore_errors=True)
    system.make_folders(code.parent, 0o700)
    files.store_input(code, message["digest"], message["size"], 0o600)
    system.store(order, message["order"])
    return {}
