"""The second step of a run's start: handing what waits in the inbox to the launcher.

The run waits for this, so what only containers need is imported only for them.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from ..launch import verbs as launcher
from . import installation, runs, system, wire
from .system import Json


def start(message: Json) -> Json:
    file, code = runs.waiting(message)
    order = system.load(file)
    if order and not runs.started(message):
        request = {**order["request"], "secretEnv": message["secrets"], "root": message["folder"]}
        program = ["-I", str(installation.unpacked(message))]
        if "task" in order:
            from . import docker_exec

            docker_exec.launch_in_task(message, order["task"]["gpuVariable"], request, program, code)
        elif order["container"]:
            from . import containers

            containers.start(message, order["container"], request, program, code)
        else:
            stdin = json.dumps({"request": request, "code": str(code)}) + "\n"
            locale = {"LC_ALL": os.environ.get("LC_ALL", "")}
            wire.result_of(system.attempt([sys.executable, *program, "launch"], stdin, locale, timeout=600))
    for each in (file, code):
        system.delete(each)
    return {}


def launch(message: Json) -> Json:
    """The last step of a start, in the container if there is one."""
    launcher.start(message["request"], Path(message["code"]).read_bytes() or None)
    return {}
