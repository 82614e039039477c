"""A supervisor in the background. Its request, with the secrets, comes on standard input."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .. import protocol, store
from ..errors import LaunchError
from . import supervisor
from .context import NodeContext
from .output.masking import Masker
from .workers import gpus


def main() -> None:
    order = json.load(sys.stdin)
    # The starter reaps its child at once, and is free to end. The run is no longer among its descendants.
    if os.fork():
        os._exit(0)
    os.setsid()
    request, execution = order["request"], store.Execution(Path(order["folder"]))
    execution.follow()
    wanted = protocol.from_request(request)
    with suppress(OSError):
        wanted = replace(wanted, python_folder=os.open(os.path.dirname(wanted.python), os.O_RDONLY))
    context = NodeContext(wanted, execution, os.urandom(16).hex(), gpus.Shares(wanted.procs or 1))
    running = supervisor.Supervisor(context)
    try:
        context.shares = gpus.claim(wanted)
        supervisor.make_folders(wanted)
    except LaunchError as error:
        context.refusal = str(error)
    except OSError as error:
        context.refusal = f"{wanted.host} cannot write {error.filename}: {error.strerror}."
    context.refusal = Masker(wanted.secret_env.values()).mask_text(context.refusal)
    supervisor.prepare(context)
    # The record is written here, so that none exists without a supervisor, whenever the starter is killed.
    store.write_twice(execution.record, supervisor.record_of(context, request))
    os.close(order["turn"])
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    os._exit(running.run())
