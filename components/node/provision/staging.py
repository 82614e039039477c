"""The first step of a run's start: getting ready for it, and leaving it in the inbox."""

from __future__ import annotations

import os
import shutil

from .. import system
from ..launch import starting, workdir
from ..launch.group import network
from ..launch.workers import gpus
from ..protocol import Json
from . import containers, environments, files, nvidia, runs


def gpu_holders(message: Json) -> Json:
    """For each GPU, the run that holds it, or None."""
    return {"holders": [gpus.holder(uuid) for uuid in nvidia.gpus()]}


def prepare(message: Json) -> Json:
    """Fetch what the job runs in. Return its Python, and the image if it has one."""
    if "image" in message:
        return containers.prepare(message)
    if "python" in message:
        return {"python": environments.named(message["python"], message["needsTorch"])}
    cache = environments.cache_of(message)
    return {"python": environments.virtualenv(cache, message["requirements"], message["indexes"])}


def reserve(message: Json) -> Json:
    """On a run's first host: choose its port, and names for its folders on a volume."""
    return {"port": network.reserved_port(), "suffix": starting.unused_suffix(*message["folders"])}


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
