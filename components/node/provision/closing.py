"""What a deletion does: closes a run, or takes all that the stack has off the host."""

from __future__ import annotations

import shutil

from .. import linger, store, system
from ..launch import ending
from ..launch import verbs as launcher
from ..protocol import Json, Report
from ..store import Execution
from . import containers, files, installation, packages, parts, queueing, runs, units


def close(message: Json) -> None:
    """An older execution was closed when its successor started."""
    for file in runs.waiting(message):
        system.delete(file)
    if execution := runs.started(message):
        launcher.close(message["folder"], message["job"], execution)
    job = store.job_folder(message["folder"], message["job"])
    executions = [Execution(job / str(number)) for number in store.numbers_in(job)[-2:]]
    for each in executions:
        if not each.exists():  # a start that was cut short
            ending.clear_broken_starts(job)
        if not each.saved.exists():
            units.remove(message, each)
    containers.remove(message)
    if not any(each.saved.exists() for each in executions):
        linger.release(message["folder"], f"run.{message['job']}")


def _close_each(message: Json, reports: list[Report]) -> None:
    launcher.close_all(message["folder"], reports)
    # One that has never left the queue has no unit and no container.
    for record in (each.record for each in reports if each.record.world_size or not each.record.run_id):
        close({**message, "job": record.job, runs.LAUNCH_ID: record.notes.launch_id or "damaged"})


def own_sweep(message: Json) -> None:
    """Its trials are started one by one. Its resource is there to close them."""


def close_sweep(message: Json) -> None:
    _close_each(message, launcher.trials(message["folder"], message["sweep"]))


def _close_all(message: Json) -> None:
    _close_each(message, [each for each in launcher.reports(message["folder"]) if each.open])
    queueing.dismiss(message)
    for folder in (runs.inbox(message), installation.programs(message), files.versions_folder(message)):
        shutil.rmtree(folder, ignore_errors=True)


def uninstall(message: Json) -> None:
    """Also undoes what a killed `up` began and Pulumi never heard of. Logs and outputs stay."""
    place = installation.folder(message)
    _close_all(message)
    parts.remove_all(message)
    shutil.rmtree(place / packages.BUNDLED, ignore_errors=True)
    for name in (installation.RECORD, installation.PROGRAM):
        system.delete(place / name)
    above = [each for each in reversed(place.parents) if installation.work_dir(message) in (each, *each.parents)]
    system.remove_empty([*above, place, place / "parts"])
