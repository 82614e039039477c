"""Starts a run at once if nothing stands in its way, and else puts it in the queue."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterable, List

from .. import linger, nvidia_smi, system
from ..errors import LaunchError
from ..launch import detaching, mounts, starting, validation
from ..launch.workers import environment, gpus
from ..protocol import Json, LaunchRequest, RunRecord, from_json
from ..store import Execution
from . import entries, line, needs
from .entries import Entry

_STARTS_WITHIN = 60
Spawn = Callable[[str], None]
Survey = Callable[[], List[nvidia_smi.Gpu]]


def waiter_command(root: str, life: str = "", package: Path | None = None) -> list[str]:
    return detaching.node_command("queue.waiter", "main", "trainup-queue", life, root, package=package)


def in_background(root: str, package: Path | None = None) -> None:
    # By way of a shell, which returns at once: the waiter is then none of its starter's descendants.
    words = ["/bin/sh", "-c", '"$@" &', "sh", *linger.own_scope(), *waiter_command(root, "", package)]
    with (entries.folder(root) / "waiter.log").open("wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        subprocess.run(words, cwd="/", env=environment.inherited(), start_new_session=True, **streams)  # type: ignore[call-overload]


def wake(root: str, spawn: Spawn = in_background) -> None:
    """See to it that what is queued has a waiter."""
    if entries.keys(root):
        with system.locked(entries.folder(root)):
            if entries.has_waiter(root):
                return
            spawn(root)
            if not system.wait_until(lambda: entries.has_waiter(root), _STARTS_WITHIN, 0.01):
                raise LaunchError("The queue's process does not start.", f"See {entries.folder(root)}/waiter.log.")


def submit(
    entry: Entry,
    code: Iterable[bytes] | None,
    start: Callable[[LaunchRequest], object],
    spawn: Spawn,
    survey: Survey = nvidia_smi.gpus,
) -> None:
    """`start` starts it now, as the entry's `command` does later."""
    request = entry.request
    try:
        demand = gpus.demand(validation.completed(request), survey)
    except LaunchError:
        start(request)  # and its launcher records why it cannot run
        return
    entry = replace(entry, demand=demand and demand._asdict())
    if not (entry.peers or request.slots or needs.judge(request.needs, lambda _: None).met is None):
        if not entry.demand:
            start(request)
            return
        if not entries.keys(request.root) and _start_if_first(request, entry.demand, start):
            return

    def enqueue(placed: LaunchRequest, execution: Execution) -> None:
        whole = validation.completed(placed)
        for folder in (execution.logs, execution.nodes):
            folder.mkdir(exist_ok=True)
        execution.lock.touch()
        execution.keep_code()
        entries.add(replace(entry, request=placed, mounts=mounts.survey(placed.mounts)))
        own = {"root": str(execution.root), "inode": execution.lock.stat().st_ino, "tag": os.urandom(16).hex()}
        execution.write_record(replace(RunRecord.of(whole), created_at=time.time(), **own))  # type: ignore[arg-type]

    starting.start(request, code, enqueue)
    wake(request.root, spawn)


def _start_if_first(request: LaunchRequest, demand: Json, start: Callable[[LaunchRequest], object]) -> bool:
    ticket, own = line.ticket_of(request, demand), line.Line(os.urandom(8).hex())
    with own.locked():
        if isinstance(given := own.allot([ticket])[ticket.name], str):
            return False
        own.publish([ticket._replace(held=given)])
    try:
        start(own.limited(request, ticket, given))
    finally:
        with suppress(OSError):
            own.publish([])
    return True


def on_this_machine(
    request: LaunchRequest,
    code: Iterable[bytes] | None,
    survey: Survey = nvidia_smi.gpus,
    early: detaching.Detached | None = None,
) -> None:
    """With no unit and no container."""
    entry = Entry(request, detaching.node_command("queue.submitting", "start_due"), environment=environment.inherited())
    submit(entry, code, lambda now: starting.start(now, code, early=early), in_background, survey)


def start_due() -> None:
    try:
        starting.start(from_json(LaunchRequest, json.load(sys.stdin)["request"]), None)
    except LaunchError as error:
        sys.exit(str(error))
