"""Keeps a copy of this program on the host, so that resources need not each carry it."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from . import files, packages, parts, system
from .system import Json

PROGRAM = "agent.pyz"
_RECORD = "agent.json"


def folder(message: Json) -> Path:
    """Where a stack keeps its things on a host. Hosts may share a home, hence the host's name."""
    return work_dir(message) / str(message["stack"]) / str(message["host"])


def work_dir(message: Json) -> Path:
    return Path(os.path.expanduser(message["workDir"]))


def token(place: Path) -> str | None:
    """The token of the installed copy, if that is the very program that is running."""
    program = place / PROGRAM
    if program.exists() and files.digest_of(program) == files.digest_of(sys.path[0]):
        return (system.load(place / _RECORD) or {}).get("token")
    return None


def install(message: Json) -> Json:
    place = folder(message)
    system.make_folders(place, 0o700)
    system.write_bytes(place / PROGRAM, Path(sys.path[0]).read_bytes())
    system.store(place / _RECORD, {"token": message["token"]})
    return {}


def uninstall(message: Json) -> Json:
    """Also undoes what a killed `up` began and Pulumi never heard of. Logs and outputs stay."""
    from . import runs  # Slow to compile, and every verb loads this module.

    place = folder(message)
    runs.close_all(message)
    parts.remove_all(message)
    shutil.rmtree(place / packages.SUPPLIED, ignore_errors=True)
    for name in (PROGRAM, _RECORD):
        system.delete(place / name)
    above = [each for each in reversed(place.parents) if work_dir(message) in (each, *each.parents)]
    system.remove_empty([*above, place, place / "parts"])
    return {}
