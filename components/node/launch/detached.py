"""A supervisor in the background. Its request, with the secrets, comes on standard input."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

from ..errors import LaunchError
from ..protocol import LaunchRequest, from_json
from ..store import Execution
from . import supervisor
from .context import NodeContext
from .workers import gpus


def main() -> None:
    given = json.load(sys.stdin)
    # The starter reaps its child at once, and is free to end. The run is no longer among its descendants.
    if os.fork():
        os._exit(0)
    os.setsid()
    request, execution = from_json(LaunchRequest, given["request"]), Execution(Path(given["folder"]))
    execution.follow()
    context = NodeContext(request, execution, gpus.Allocation(request.procs or 1))
    with suppress(OSError):
        context.python_folder = os.open(os.path.dirname(request.python), os.O_RDONLY)
    running = supervisor.Supervisor(context)
    try:
        context.allocation = gpus.claim(request)
    except LaunchError as error:
        context.refusal = str(error)
    except OSError as error:
        context.refusal = f"{request.host} cannot write {error.filename}: {error.strerror}."
    # The record is written here, so that none exists without a supervisor, whenever the starter is killed.
    supervisor.prepare(context)
    os.close(given["turn"])
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    os._exit(running.run())
