"""What a deletion does: closes a run, or takes all that the stack has off the host."""

from __future__ import annotations

import shutil

from .. import system
from ..launch import verbs as launcher
from ..protocol import Json
from . import containers, files, installation, packages, parts, runs


def close(message: Json) -> None:
    """An older execution was closed when its successor started."""
    for file in runs.waiting(message):
        system.delete(file)
    if execution := runs.started(message):
        launcher.close(message["folder"], message["job"], execution)
    containers.remove(message)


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
