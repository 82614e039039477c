"""A container's main process, which lasts as long as the run; and the host's check before it is started again.

Docker's init comes before it, since a first process would miss a SIGTERM until its imports were done.
"""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time

from .. import system
from ..launch import comeback, detaching, report
from ..launch import verbs as launcher
from ..launch.notices import Notices
from ..launch.workers import gpus, processes
from ..protocol import Json, LaunchRequest
from ..store import Execution

_LAUNCH_COMES_WITHIN = 300
_STRAYS_END_WITHIN = 10
# At a shutdown, a user's own systemd stops the unit at the same time as Docker stops the container.
_UNIT_SPEAKS_WITHIN = 2


def message(request: LaunchRequest) -> str:
    return json.dumps({"root": request.root, "job": request.job, "execution": request.execution})


def _find(which: Json) -> Execution | None:
    found = launcher.find(which["root"], which["job"], which["execution"])
    return found if found and found.has_had_a_launcher() else None


def keep_open(which: Json) -> None:
    """It fails if the run is to come back, so that systemd or the swarm starts the container again."""
    terms: list[bool] = []
    signal.signal(signal.SIGTERM, lambda *_: terms.append(True))
    if (launched := _find(which)) and launched.saved.exists() and not launched.is_alive():
        subprocess.Popen(detaching.supervisor_command("from_saved", str(launched.folder)), start_new_session=True)
    deadline = time.monotonic() + _LAUNCH_COMES_WITHIN
    while time.monotonic() < deadline:
        time.sleep(0.5)
        launched = _find(which)
        others = processes.find("", [1]) - {1}  # such as a supervisor that is posting its last notice
        is_orphaned = launched and any(each.kind == "orphaned" for each in report.of(launched).events)
        if launched and (launched.is_alive() or (is_orphaned and not launched.saved.exists())):
            deadline = time.monotonic() + _STRAYS_END_WITHIN
            if terms:
                _pass_on_term(launched)
        elif (launched or terms) and not others:
            break
    if launched and launched.saved.exists():
        sys.exit(comeback.LATER)


def _pass_on_term(execution: Execution) -> None:
    """`docker stop` stops the run. A unit says when it is a shutdown; a swarm's containers are not stopped by hand."""
    saved = execution.read_saved()
    if saved and saved[0].gpu_variable:
        execution.leave.touch()
    elif not (
        saved and system.wait_until(lambda: execution.leave.exists() or not execution.is_alive(), _UNIT_SPEAKS_WITHIN)
    ):
        execution.ask_to_stop()


def check_host(which: Json) -> None:
    """A container would not start without its GPUs, and would keep an empty folder in place of a late mount."""
    execution = _find(which)
    if execution and execution.is_alive():
        return
    if not execution or not (saved := execution.read_saved()):
        sys.exit(comeback.LATER)  # the unit's end then sees whether the run is over, or its disk only late
    request, notices = saved[0], Notices(saved[0], execution)
    if request.gpus:
        gpus.lock_folder()
    with execution.keep_alive():
        code = comeback.obstacle(execution, request, which["mounts"], lambda: comeback.absent_gpus(request))
    if code is not None:
        notices.finish()
        os._exit(comeback.LATER)
