"""Getting into a run's container, whoever has started it."""

from __future__ import annotations

import json
import os
from dataclasses import replace
from pathlib import Path

from ..launch import verbs as launcher
from ..protocol import LaunchRequest
from . import docker, images, nvidia, runs, wire
from .system import HostError, Json


def _container(client: images.Client, message: Json) -> str:
    found = client.attempt("ps", "--quiet", f"--filter=name=^/?trainup-.*-{message[runs.LAUNCH_ID]}").output.split()
    if not found:
        remedy = f"Run `trainup stop {message['job']}`, and then `pulumi up`."
        raise HostError(f"The container of the job {message['job']} is gone.", remedy)
    return found[0]


def launch_in_task(message: Json, variable: str, request: LaunchRequest, program: list[str], code: Path) -> None:
    """The swarm has started the container, and named its GPUs in `variable`. Secrets reach it on standard input."""
    client = images.Client(message)
    container = _container(client, message)
    env = json.loads(client.attempt("container", "inspect", "--format={{json .Config.Env}}", container).output)
    reserved = [name for each in env if each.startswith(f"{variable}=") for name in each.partition("=")[2].split(",")]
    # A host that was set up by hand may advertise only the first part of each UUID.
    chosen = [uuid for uuid in (nvidia.gpus() if reserved else []) if uuid.startswith(tuple(reserved))]
    words = ["exec", "--interactive", container, request.python, *program, "launch"]
    wire.result_of(client.attempt(*words, stdin=runs.launch_message(replace(request, gpu_choices=chosen), code)))


def shell_command(message: Json) -> Json:
    """What a user runs on this host to be where the job's node is. Their own command may follow."""
    inside = launcher.shell_command(message["folder"], message["job"])
    if not message["inContainer"]:
        return {"words": inside}
    sudo = [] if os.access(docker.SOCKET, os.W_OK) else ["sudo"]
    enter = ["exec", "--interactive", *["--tty"] * message["tty"], _container(images.Client(message), message)]
    return {"words": [*sudo, *docker.CLIENT, *enter, *inside]}
