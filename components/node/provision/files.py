"""The part "files": the user's files on a volume, and the way that they get there.

Their bytes come over a connection of their own, since a resource's input is kept in the state. A
ledger beside them notes each one's digest, size and time. What to copy is decided in volumes/sync.py.
"""

from __future__ import annotations

import hashlib
import os
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterable

from .. import system
from ..errors import listing
from ..protocol import Json
from ..system import HostError
from . import fstab

CHUNK = 1 << 20
# In place of a size and a time.
FOLDER, NO_FILE = [-1, 0], [-2, 0]


def stamps_of(root: str, names: Iterable[str]) -> Json:
    """The size and time of each that exists."""
    stamps = {}
    for name in names:
        try:
            about = os.stat(f"{root}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            if os.path.islink(f"{root}/{name}"):
                stamps[name] = NO_FILE
        else:
            other = FOLDER if stat.S_ISDIR(about.st_mode) else NO_FILE
            stamps[name] = [about.st_size, about.st_mtime_ns] if stat.S_ISREG(about.st_mode) else other
    return stamps


def _ledger_file(request: Json) -> Path:
    return Path(request["root"], ".trainup", f"files-{system.fingerprint(request['name'])[:16]}")


def _entries(ledger: Path) -> Json:
    with suppress(HostError):
        return {name: entry for name, entry in (system.load(ledger) or {}).get("files", {}).items() if entry}
    return {}


def look(request: Json) -> Json:
    """The digests of the files to `read`; or the ledger and the stamps of `names`; or else which copies differ."""
    root, ledger = request["root"], _entries(_ledger_file(request))
    stamps = stamps_of(root, request["read"] if "read" in request else request.get("names", ledger))
    touched = {name for name, stamp in stamps.items() if ledger.get(name, [])[1:] != stamp}
    if "read" in request:
        return {name: [system.digest_of(Path(root, name)) if name in touched else ledger[name][0]] for name in stamps}
    if "names" not in request:
        return {"touched": sorted(touched)}
    # Another entry of `files` may have put them there.
    for other in sorted(_ledger_file(request).parent.glob("files-*")) if touched - ledger.keys() else ():
        ledger = {**_entries(other), **ledger}
    return {"stamps": stamps, "ledger": {name: ledger[name] for name in stamps if name in ledger}}


def receive(request: Json) -> None:
    """Store the files whose bytes follow on standard input, each whole or not at all."""
    root, ledger = request["root"], request["entries"]
    if request["files"]:
        versions_folder(request).mkdir(exist_ok=True)
        version = {"version": str(time.time_ns()), "root": root}
        system.store(versions_folder(request) / f"{system.fingerprint(root)[:16]}.json", version)
    _ledger_file(request).parent.mkdir(exist_ok=True)
    try:
        for name, digest, size, executable in request["files"]:
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            store_input(Path(root, name), digest, size, 0o777 if executable else 0o666)
            ledger[name] = [digest, *stamps_of(root, [name])[name]]
    finally:
        system.store(_ledger_file(request), {"files": ledger}, 0o644)


def versions_folder(message: Json) -> Path:
    """Not on the volume, which may hang."""
    return Path(message["folder"], "uploads")


def versions(message: Json) -> list[list[str]]:
    """For each volume that this host has written files to: when it last did, and the volume's path."""
    found = []
    for file in versions_folder(message).glob("*.json"):
        with suppress(HostError):
            found += [[each["version"], each["root"]] for each in [system.load(file)] if each]
    return found


def store_input(path: Path, digest: str, size: int, mode: int) -> None:
    draft = path.with_name(f".trainup-{system.fingerprint(path.name)[:16]}")
    try:
        if _copy_input(draft, size, mode) != digest:
            raise HostError(f"{path} changed while it was being sent.", "Try again.")
        os.replace(draft, path)
    finally:
        system.delete(draft)


def _copy_input(path: Path, size: int, mode: int) -> str:
    digest = hashlib.sha256()
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        while size:
            chunk = sys.stdin.buffer.read(min(size, CHUNK))
            if not chunk:
                raise HostError("The connection ended in the middle of a file.", "Try again.")
            digest.update(chunk)
            file.write(chunk)
            size -= len(chunk)
    return digest.hexdigest()


def differences(request: Json) -> list[str]:
    """A copy that was changed here is none, since it stays."""
    root = request["root"]
    ledger = _entries(_ledger_file(request)) if fstab.answers(root) else {}
    if system.fingerprint({name: entry[0] for name, entry in ledger.items()}) != request["digest"]:
        return [f"{request['name']} is not known to be on the volume"]
    gone = [name for name in ledger if not os.path.lexists(f"{root}/{name}")]
    return [f"{listing(gone, 1)} went missing"] if gone else []


def check(request: Json) -> None:
    """The volume may not exist yet, so there is nothing to ask of it."""


def apply(request: Json) -> None:
    found = differences(request)
    if found:
        raise HostError(f"The upload is not complete: {found[0]}.", "Try again.")


def remove(request: Json) -> None:
    """They are data, and stay."""
