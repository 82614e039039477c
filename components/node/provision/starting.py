"""The second step of a run's start: handing what waits in the inbox to the launcher, or to the queue.

The run waits for this, so what only containers or the queue need is imported only for them.
"""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from .. import store, system
from ..launch import detaching, starting, validation
from ..launch.workers import environment
from ..protocol import Json, LaunchRequest, from_json
from ..store import Execution
from ..system import HostError
from . import installation, runs, units

_UNIT_STARTS_WITHIN = 120


def start(message: Json) -> None:
    file, code = runs.waiting(message)
    staged = system.load(file)
    if staged and not runs.started(message):
        request = from_json(LaunchRequest, staged["request"]).with_secrets(message["secrets"])
        message = {**message, "container": staged["container"], "gpuVariable": staged["gpuVariable"]}
        if queue := staged.get("queue"):
            from . import queueing

            queueing.submit(message, replace(request, boot=system.boot()), queue, code, partial(_begin, message, code))
        else:
            _begin(message, code, request)
    for each in (file, code):
        system.delete(each)


def start_due(message: Json) -> None:
    _begin(message, None, from_json(LaunchRequest, message["request"]))


def _begin(message: Json, code: Path | None, request: LaunchRequest) -> None:
    execution = store.execution_in(request.root, request.job, request.execution)
    program, is_a_task = installation.unpacked(message), bool(message["gpuVariable"])
    if request.is_due and not execution.queued.exists():
        return
    if execution.saved.exists() if request.is_due else execution.folder.exists():  # a start that was cut short
        units.remove(message, execution)
    unit = None if is_a_task else units.choose(message, execution, request.in_container)
    request = replace(request, boot=system.boot(), comes_back=is_a_task or unit is not None)
    if message["container"]:
        from . import containers

        containers.start(message, request, program, code, unit)
    else:
        os.environ["PATH"] = system.search_path()
        hand_over = partial(_in_unit, message, unit, program) if unit else None
        starting.start(request, system.pieces_of(code) if code else None, hand_over, installation.package_in(program))


def _in_unit(message: Json, unit: units.Unit, program: Path, request: LaunchRequest, execution: Execution) -> None:
    execution.save(request := validation.completed(request), environment=environment.of_the_login())
    command = detaching.supervisor_command(
        "from_saved", str(execution.folder), package=installation.package_in(program)
    )
    try:
        unit.start(message, unit.text(request, command))
        if not system.wait_until(execution.has_had_a_launcher, _UNIT_STARTS_WITHIN, 0.01):
            raise HostError(f"The run's unit {unit.name} does not start its launcher.", "See `journalctl` there.")
    except HostError:
        system.delete(execution.saved)
        unit.remove(message)
        raise


def launch(message: Json) -> None:
    """The last step of a start in a container."""
    code = system.pieces_of(message["code"]) if message["code"] else None
    starting.start(from_json(LaunchRequest, message["request"]), code)
