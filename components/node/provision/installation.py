"""Keeps a copy of this program on the host, so that resources need not each carry it."""

from __future__ import annotations

import io
import marshal
import os
import shutil
import sys
from contextlib import suppress
from functools import lru_cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from .. import system
from ..protocol import Json
from ..system import HostError

PROGRAM = "agent.pyz"
RECORD = "agent.json"
# The start of a .pyc file that Python does not compare with its source.
_UNCHECKED = MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)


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
    system.make_folders(programs(message), 0o700)
    system.write_bytes(_compiled(message["folder"]), _with_bytecode(sys.path[0]))
    system.store(place / RECORD, {"token": message["token"]})


def _compiled(place: str) -> Path:
    return Path(place, "programs", f"{system.digest_of(sys.path[0])[:16]}.{sys.implementation.cache_tag}.pyz")


def _with_bytecode(program: str) -> bytes:
    import zipfile

    content = io.BytesIO(Path(program).read_bytes())
    with zipfile.ZipFile(content, "a", zipfile.ZIP_DEFLATED) as archive:
        for name in [each for each in archive.namelist() if each.endswith(".py")]:
            code = compile(archive.read(name), name, "exec", dont_inherit=True)
            archive.writestr(f"{name}c", _UNCHECKED + marshal.dumps(code))
    return content.getvalue()


@lru_cache(maxsize=None)
def use_bytecode(place: str) -> Path:
    """Import the rest from the copy that `install` has compiled, and return that. Else each start compiles it all."""
    if not os.path.isdir(sys.path[0]):
        with suppress(OSError):
            # It stays open, since an `uninstall` may delete it.
            copy = f"/proc/self/fd/{os.open(_compiled(place), os.O_RDONLY)}"
            for package in (__package__, __package__.partition(".")[0]):
                sys.modules[package].__path__ = [f"{copy}/{package.replace('.', '/')}"]
            return Path(copy)
    return packed()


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
