"""The stack's queue on a host: what goes into it, and the unit that brings its waiter back after a reboot."""

from __future__ import annotations

import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Callable

from .. import store, system
from ..launch import mounts
from ..launch.workers import environment
from ..protocol import Json, LaunchRequest, Notes, from_json
from ..queue import entries, peers, submitting
from ..queue.entries import TELL, Entry, Peer
from ..store import Execution
from . import docker, installation, units


def contact(message: Json) -> Json:
    return peers.contact(message["folder"])


def _entry(message: Json, request: LaunchRequest, queue: Json, verb: str) -> Entry:
    """The password for sudo is kept only if the start cannot do without."""
    is_docker_open = not request.in_container or os.access(docker.SOCKET, os.W_OK)
    needs_root = not is_docker_open or (system.has_systemd() and not units.lingers() and not queue.get("errand"))
    dropped = {"secrets", "request", "queue", *["sudoPassword"] * (not needs_root)}
    program = [sys.executable, "-I", str(installation.unpacked(message))]
    return Entry(
        request,
        [*program, verb],
        {key: value for key, value in message.items() if key not in dropped},
        environment.of_the_login(),
        peers=[from_json(Peer, each) for each in queue.get("peers", ())],
        address=queue.get("address", ""),
        errand=queue.get("errand", ""),
        undo=[*program, queue["undo"]] if queue.get("undo") else (),
        board=queue.get("board", ""),
    )


def submit(
    message: Json, request: LaunchRequest, queue: Json, code: Path, start: Callable[[LaunchRequest], object]
) -> None:
    entry = _entry(message, request, queue, "starting.start_due")
    submitting.submit(entry, system.pieces_of(code), start, partial(_spawn, message))


def add_errand(message: Json) -> None:
    """It takes the place of the one for the job's last execution."""
    queue, request = message["queue"], from_json(LaunchRequest, {**message["request"], "root": message["folder"]})
    for file in store.entries_folder(request.root).glob(f"{request.job}@*+{queue['errand']}.json"):
        system.delete(file)
    entries.add(_entry(message, request, queue, queue["verb"]))
    wake(message)


def tell(message: Json) -> None:
    """Have the end of these executions written on the board, for the runs on other hosts that wait for them."""
    surveyed = mounts.survey([message["mount"]])
    for job, number, launch_id in message["executions"]:
        request = LaunchRequest(job, execution=number, root=message["folder"], notes=Notes(launch_id))
        entries.add(Entry(request, errand=TELL, mounts=surveyed, board=message["board"]))
    wake(message)


def wake(message: Json) -> None:
    submitting.wake(message["folder"], partial(_spawn, message))


def _spawn(message: Json, root: str) -> None:
    package, life = installation.package_in(installation.unpacked(message)), f"waiter-{os.urandom(4).hex()}"
    _remove_units(message)
    if not (unit := units.choose(message, own := Execution(entries.folder(root) / life), in_container=False)):
        submitting.in_background(root, package)
        return
    system.make_folders(own.scratch, 0o700)
    system.store(own.saved, {})
    about = LaunchRequest("", owner=message["stack"], stop_grace=0)
    search = ["env", f"PATH={system.search_path()}"]
    unit.start(message, unit.text(about, [*search, *submitting.waiter_command(root, str(own.folder), package)]))


def _remove_units(message: Json) -> None:
    for each in entries.lives(message["folder"]):
        system.delete(each.saved)
        units.remove(message, each)
        shutil.rmtree(each.folder, ignore_errors=True)


def dismiss(message: Json) -> None:
    """Once all runs are closed, only errands can be left."""
    shutil.rmtree(store.entries_folder(message["folder"]), ignore_errors=True)
    entries.await_waiter(message["folder"])
    _remove_units(message)
    shutil.rmtree(entries.folder(message["folder"]), ignore_errors=True)
