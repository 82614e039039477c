"""The second step of a run's start: handing what waits in the inbox to the launcher.

The run waits for this, so what only containers need is imported only for them.
"""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import store, system
from ..launch import starting
from ..launch import verbs as launcher
from ..launch.workers import environment
from ..protocol import Json, LaunchRequest, from_json
from ..store import Execution
from ..system import HostError
from . import installation, runs, units, wire

_UNIT_STARTS_WITHIN = 120


def start(message: Json) -> None:
    file, code = runs.waiting(message)
    staged = system.load(file)
    if staged and not runs.started(message):
        request = from_json(LaunchRequest, staged["request"]).with_secrets(message["secrets"])
        execution = Execution(store.job_folder(request.root, request.job) / str(request.execution))
        program, is_a_task = installation.unpacked(message), bool(staged["gpuVariable"])
        if execution.folder.exists():  # a start that was cut short
            units.remove(message, execution)
        unit = None if is_a_task else units.choose(message, execution, request.in_container)
        request = replace(request, boot=system.boot(), comes_back=is_a_task or unit is not None)
        if staged["container"]:
            from . import containers

            containers.start(message, staged, request, program, code, unit)
        elif unit:
            starting.start(request, code.read_bytes() or None, partial(_in_unit, message, unit, program))
        else:
            words = [sys.executable, "-I", str(program), "starting.launch"]
            locale = {"LC_ALL": os.environ.get("LC_ALL", "")}
            wire.result_of(system.attempt(words, runs.launch_message(request, code), locale, timeout=600))
    for each in (file, code):
        system.delete(each)


def _in_unit(message: Json, unit: units.Unit, program: Path, request: LaunchRequest, execution: Execution) -> None:
    of_the_login = {name: value for name, value in environment.inherited().items() if not name.startswith("SSH_")}
    execution.save(request, environment={**of_the_login, "PATH": system.search_path()})
    command = starting.supervisor_command("from_saved", execution.folder, program / __package__.partition(".")[0])
    try:
        unit.start(message, unit.text(request, command))
        if not system.wait_until(execution.record.exists, _UNIT_STARTS_WITHIN, 0.01):
            raise HostError(f"The run's unit {unit.name} does not start its launcher.", "See `journalctl` there.")
    except HostError:
        system.delete(execution.saved)
        unit.remove(message)
        raise


def launch(message: Json) -> None:
    """The last step of a start with no unit, or in a container."""
    launcher.start(from_json(LaunchRequest, message["request"]), Path(message["code"]).read_bytes() or None)
