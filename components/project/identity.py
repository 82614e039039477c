"""The name under which a stack keeps its things on the target. It stays when the stack or the project is renamed.

Pulumi's state has it. So has a note in the project's store, which outlasts `destroy` and is quick to read.
"""

import itertools
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import store
from ..store.files import FORMAT, STACKS, STATE, read, write
from . import backend
from .files import Project

TARGET_TYPE = "trainup:index:Target"
Resources = Iterable[Mapping[str, Any]]


@dataclass(frozen=True)
class Identity:
    home: str
    """PROJECT/STACK, as they were at the first `up`."""
    owner: str
    """Marks its runs."""
    is_new: bool = False
    """It has never been up, so no run on the target is its own."""
    held_back: Mapping[str, int] = field(default_factory=dict)
    """The jobs whose edits the last `up` could not start at once, each with the execution that it had then."""


def of(project: Project, stack: str, resources: Resources = ()) -> Identity:
    found = store.find(project.folder)
    note, target = _note(found, stack), _target_in(resources)
    if "home" in (inputs := (target or {}).get("inputs") or {}):
        return Identity(inputs["home"], inputs["owner"], held_back=note.get("heldBack", {}))
    # Whoever shares a back end shares its stacks.
    is_private = (_states(project) / project.name / f"{stack}.json").exists()
    owner = note.get("owner") or (store.owner(found) if is_private else f"with the back end {backend.mark(project)}")
    if note:
        return Identity(note["home"], owner, not (note["owner"] or target), note.get("heldBack", {}))
    if target:
        return Identity(f"{project.name}/{stack}", owner)
    for file in sorted(_states(project).glob(f"*/{stack}.json")):
        if _target_in(resources_in(file)):
            return Identity(f"{file.parent.name}/{stack}", owner)
    # A stack that had this name before may still use it.
    taken = {read(file).get("home") for file in _notes(found)}
    homes = (f"{project.name}/{stack}{f'-{count}' * (count > 1)}" for count in itertools.count(1))
    return Identity(next(home for home in homes if home not in taken), owner, is_new=True)


def is_noted(project: Project, stack: str) -> bool:
    return bool(_note(store.find(project.folder), stack))


def private_state(project: Project, stack: str) -> list[Mapping[str, Any]] | None:
    """The stack's resources, if it is in the project's own back end."""
    store.find(project.folder)
    file = _states(project) / project.name / f"{stack}.json"
    return resources_in(file) if file.exists() else None


def resources_in(file: Path) -> list[Mapping[str, Any]]:
    with suppress(OSError, ValueError, KeyError):
        return json.loads(file.read_bytes())["checkpoint"]["latest"]["resources"] or []
    return []


def note(project: Project, stack: str, identity: Identity) -> None:
    """Only one stack has each home, so a note under an earlier name goes."""
    with suppress(OSError):  # The state has it too.
        found = store.create(project.folder)
        file = found / STACKS / f"{stack}.json"
        owner = None if identity.is_new else identity.owner
        content = {"home": identity.home, "owner": owner, "heldBack": dict(identity.held_back)}
        if read(file) != {**content, "format": FORMAT}:
            write(file, content)
        for other in _notes(found):
            if other != file and read(other).get("home") == identity.home:
                other.unlink()


def _target_in(resources: Resources) -> Mapping[str, Any] | None:
    return next((each for each in resources if each["type"] == TARGET_TYPE), None)


def _states(project: Project) -> Path:
    return project.folder / store.FOLDER / STATE / "stacks"


def _notes(found: Path | None) -> list[Path]:
    return sorted((found / STACKS).glob("[!.]*.json")) if found else []


def _note(found: Path | None, stack: str) -> dict[str, Any]:
    return read(found / STACKS / f"{stack}.json") if found else {}
