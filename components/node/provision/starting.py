"""The second step of a run's start: handing what waits in the inbox to the launcher.

The run waits for this, so what only containers need is imported only for them.
"""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path

from .. import system
from ..launch import verbs as launcher
from ..protocol import Json, LaunchRequest, from_json
from . import installation, runs, wire


def start(message: Json) -> None:
    file, code = runs.waiting(message)
    staged = system.load(file)
    if staged and not runs.started(message):
        request = replace(from_json(LaunchRequest, staged["request"]), secret_env=message["secrets"])
        program = ["-I", str(installation.unpacked(message))]
        if staged["container"]:
            from . import containers

            containers.start(message, staged, request, program, code)
        else:
            words, locale = [sys.executable, *program, "starting.launch"], {"LC_ALL": os.environ.get("LC_ALL", "")}
            wire.result_of(system.attempt(words, runs.launch_message(request, code), locale, timeout=600))
    for each in (file, code):
        system.delete(each)


def launch(message: Json) -> None:
    """The last step of a start, in the container if there is one."""
    launcher.start(from_json(LaunchRequest, message["request"]), Path(message["code"]).read_bytes() or None)
