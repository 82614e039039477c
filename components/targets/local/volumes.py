"""What an `up` would do to the volumes of `local`."""

from collections.abc import Mapping
from pathlib import Path

from ...runs.status import RunStatus
from ...spec.problems import Problem
from ..infrastructure import Changes
from ..stack import Stack
from .copying import CopyError, VolumeFolder


def plan(stack: Stack, root: Path, running: Mapping[str, RunStatus]) -> Changes:
    changes = Changes()
    for name, volume in stack.settings.volumes.items():
        path = f"volumes.{name}.files"
        folder = VolumeFolder(root, name, {place: stack.path(source) for place, source in volume.files.items()})
        try:
            pending = folder.pending()
        except CopyError as error:
            changes.problems.append(Problem(path, error.message, error.remedy))
            continue
        replaced = [copy.name for copy in pending if copy.replaces]
        changes.copies_files |= bool(pending)
        if changed := folder.changed_in_place:
            message = f"left as changed on the volume: {', '.join(changed[:5])}{', ...' if changed[5:] else '.'}"
            changes.warnings.append(Problem(path, message, "Delete one to have it copied again."))
        for job, status in running.items():
            if replaced and (name in status.notes.volumes or status.is_damaged):
                message = f"{replaced[0]} would be replaced while {job} is using the volume."
                changes.problems.append(Problem(path, message, f"Wait for it to end, or run `trainup stop {job}`."))
    return changes
