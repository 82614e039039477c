"""What a deletion does: closes a run, or takes all that the stack has off the host."""

from __future__ import annotations

import shutil

from .. import linger, store, system
from ..launch import ending
from ..launch import verbs as launcher
from ..protocol import Json
from ..store import Execution
from . import containers, files, installation, packages, parts, runs, units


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


def _close_all(message: Json) -> None:
    for report in launcher.reports(message["folder"]):
        if report.open:
            close({**message, "job": report.record.job, runs.LAUNCH_ID: report.record.notes.launch_id or "damaged"})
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
