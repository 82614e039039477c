"""Whether a node may go on after a reboot, or in a new container.

Nothing waits here. If something is missing, the launcher says so and fails, and systemd or the swarm starts it again.
"""

from __future__ import annotations

import os
import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Callable, Mapping

from .. import nvidia_smi, store, system
from ..errors import DamagedError, LaunchError
from ..protocol import MISSED, Event, Json, LaunchRequest
from ..store import Execution
from . import mounts, workdir
from .group import watchdog
from .output.writer import Log, Masker
from .workers import gpus

OVER, LATER = 0, 75
"""The exit codes for not going on."""
_SHARE_ANSWERS_WITHIN = 5


def cause(request: LaunchRequest) -> str:
    if request.in_container:
        return f"{request.host} was rebooted, or the run's container there ended."
    return f"{request.host} was rebooted, or the run's unit there ended."


def terminated(request: LaunchRequest) -> str:
    return f"It got SIGTERM on {request.host}, as at a shutdown or a reboot.\n  {watchdog.go_on(request.job)}"


def _word_file(cwd: str, launch_id: str) -> Path:
    return Path(cwd, f".trainup-ended-{launch_id}.json")


def leave_word(cwd: str, launch_id: str, outcome: Json) -> None:
    """In a working folder that the hosts share, for the nodes that are away or abandoned when the run ends."""
    system.within(_SHARE_ANSWERS_WITHIN, lambda: store.write(_word_file(cwd, launch_id), outcome))


def word(request: LaunchRequest) -> Json:
    with suppress(DamagedError):
        if found := store.read(_word_file(request.cwd, request.notes.launch_id), "state", "cause"):
            return {**found, "kind": MISSED}
    return {}


def watch_for_word(request: LaunchRequest, heard: Callable[[Json], object]) -> None:
    """A host may be abandoned while it lives, and another execution then goes on in the folders."""

    def watch() -> None:
        while not (found := word(request)):
            time.sleep(mounts.PAUSE)
        heard(found)

    threading.Thread(target=watch, daemon=True).start()


def _end_elsewhere(request: LaunchRequest, has_begun: bool) -> Json:
    if has_begun and workdir.Workdir(request.cwd, print).code_is_of() not in (None, workdir.name_of(request)):
        return {"state": "stopped", "cause": "Another execution has gone on in its folders."}
    return word(request)


def absent_gpus(request: LaunchRequest) -> str:
    """What to wait for, if anything. In a container, which has started, they are there."""
    with suppress(LaunchError):
        if not request.gpus or {gpu.uuid for gpu in nvidia_smi.gpus()}.issuperset(request.gpu_choices or ()):
            return ""
    return "its GPUs to show in nvidia-smi"


def obstacle(
    execution: Execution, request: LaunchRequest, surveyed: Mapping[str, str], lacks_gpus: Callable[[], str]
) -> int | None:
    """None if the node may go on, and else the code to exit with. The caller holds the execution's lock."""
    rank = request.ranks[0]
    attempt = execution.latest(rank, "started").attempt
    log = Log(execution.log(rank), Masker(()), echo=False)

    def end(outcome: Json | None) -> int:
        if outcome:
            kind, is_agreed = outcome.get("kind"), outcome.get("isAgreed", False)
            execution.add(Event(outcome["state"], rank, time.time(), attempt, outcome["cause"], kind, agreed=is_agreed))
            log.say(f"The run {outcome['state']}. {outcome['cause']}".strip())
        shutil.rmtree(execution.scratch, ignore_errors=True)
        return OVER

    system.delete(execution.leave)
    if execution.ending(rank) or execution.read_record()[0].refusal:
        return end(None)
    if asked := execution.wanted_end():
        return end(asked)
    gpus.keep(request, () if request.gpu_variable else request.gpu_choices or ())
    missing = mounts.missing(surveyed)
    ended = None if missing else system.within(_SHARE_ANSWERS_WITHIN, lambda: _end_elsewhere(request, bool(attempt)))
    if ended:
        return end(ended)
    if max(attempt, 1) > request.restarts:
        text = f"{cause(request)} No restart is left.\n  {watchdog.go_on(request.job)}"
        return end({"state": "failed", "cause": text})
    missing = missing or f"its working folder {request.cwd}" * (ended is None)
    if not (missing := missing or lacks_gpus()):
        return None
    # The wall clock may jump after a boot.
    boot, name, last = system.boot(), f"node {rank} ({request.host})", execution.latest(rank, "waiting")
    since = last.value[1] if last.value and last.value[0] == boot else time.monotonic()
    if time.monotonic() - since > request.rejoin_timeout:
        return end({"state": "failed", "cause": f"{cause(request)}\n{watchdog.gave_up(name, missing, request)}"})
    text = f"{name} waits for {missing}."
    execution.add(Event("waiting", rank, time.time(), attempt, text, [boot, since]))
    if text != last.text:
        log.say(f"Waiting: {text}")
    return LATER


def restore(variables: Mapping[str, str] | None) -> None:
    """Those of the login that started the run."""
    if variables is not None:
        os.environ.clear()
        os.environ.update(variables)
