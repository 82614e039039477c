"""Gives a copy of a project what `cp -a` would have, had the store been in it."""

import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from ..spec.problems import refusal
from .files import ABOUT, STACKS, STATE, read, write


def copy(store: Path, fresh: Path, original: Path) -> None:
    print(f"This project is a copy of {original}. Copying its state and local runs to {fresh}", file=sys.stderr)
    unwanted = {str(store): [ABOUT], str(store / STATE): ["locks"]}
    try:
        shutil.copytree(store, fresh, symlinks=True, ignore=lambda at, _: unwanted.get(at, []), copy_function=_copy)
        for file in (fresh / STATE / "stacks").glob("*/*.json"):
            _disown_what_was_not_copied(file, fresh)
    except BaseException as error:
        shutil.rmtree(fresh, ignore_errors=True)
        if not isinstance(error, OSError):
            raise
        why = error.args[0][0][2] if isinstance(error, shutil.Error) else error.strerror
        remedy = "Make room, or delete .trainup in this copy to start it afresh."
        raise refusal("", f"The state and local runs of {original} cannot be copied: {why}.", remedy) from None


def _copy(source: str, destination: str) -> None:
    with suppress(FileNotFoundError, shutil.SpecialFileError):  # A job may be at work in the original.
        shutil.copy2(source, destination)


def _disown_what_was_not_copied(file: Path, store: Path) -> None:
    """Runs on other machines, or in a work folder outside the project, stay the original's alone."""
    with suppress(ValueError):
        state = json.loads(file.read_bytes())
        latest = state["checkpoint"].get("latest") or {}
        real = [each for each in latest.get("resources") or [] if each["custom"] and each["type"][:7] != "pulumi:"]
        if any(each.get("inputs", {}).get("root", "/").startswith("/") for each in real):
            latest.update(resources=[], pending_operations=[])
            file.write_text(json.dumps(state))
            if note := read(store / STACKS / file.name):
                write(store / STACKS / file.name, {"home": note["home"], "owner": None})
