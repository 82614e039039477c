"""Keeps a copy of this program on the host, so that resources need not each carry it."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

from .. import system
from ..protocol import Json
from ..system import HostError

PROGRAM = "agent.pyz"
RECORD = "agent.json"


def folder(message: Json) -> Path:
    """Where a stack keeps its things on a host. Hosts may share a home, hence the host's name."""
    return work_dir(message) / str(message["stack"]) / str(message["host"])


def work_dir(message: Json) -> Path:
    return Path(os.path.expanduser(message["workDir"]))


def token(place: Path) -> str | None:
    """The token of the installed copy, if that is the very program that is running."""
    program = place / PROGRAM
    if program.exists() and system.digest_of(program) == system.digest_of(sys.path[0]):
        return (system.load(place / RECORD) or {}).get("token")
    return None


def install(message: Json) -> None:
    place = folder(message)
    system.make_folders(place, 0o700)
    system.write_bytes(place / PROGRAM, Path(sys.path[0]).read_bytes())
    system.store(place / RECORD, {"token": message["token"]})


def confirm(message: Json) -> None:
    """The installed copy says whether it is the one that was just sent."""
    if token(folder(message)) != message["token"]:
        raise HostError("trainup's program was not brought up to date on this host.", "Run `pulumi up` again.")


def programs(message: Json) -> Path:
    return Path(message["folder"], "programs")


def packed() -> Path:
    """The zip of the program that is running, which may be an unpacked copy."""
    return Path(sys.path[0], PROGRAM) if os.path.isdir(sys.path[0]) else Path(sys.path[0])


def package_in(copy: Path) -> Path:
    return copy / __package__.partition(".")[0]


def unpacked(message: Json) -> Path:
    """A copy that never changes, so that an upgrade of trainup cannot upset a run."""
    copy = programs(message) / system.digest_of(packed())[:16]
    system.make_folders(copy.parent, 0o700)
    with system.locked(copy.parent):
        if not copy.exists():
            shutil.unpack_archive(sys.path[0], copy.with_suffix(".new"), "zip")
            shutil.copyfile(sys.path[0], copy.with_suffix(".new") / PROGRAM)
            copy.with_suffix(".new").rename(copy)
    return copy
