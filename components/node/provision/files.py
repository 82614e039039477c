"""The part "files": the user's files on a volume, and the way that they get there.

Their bytes come over a connection of their own, since a resource's input is kept in the state. A
list beside them notes each one's digest, size and time, so that a look need not read them all.
"""

from __future__ import annotations

import hashlib
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from . import fstab, system
from .system import HostError, Json

CHUNK = 1 << 20


def digest_of(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(CHUNK), b""):
            digest.update(chunk)
    return digest.hexdigest()


def _list_file(request: Json) -> Path:
    return Path(request["root"], ".trainup", f"files-{system.fingerprint(request['name'])[:16]}")


def _listed(request: Json) -> Json:
    return _read_list(_list_file(request))


def _read_list(file: Path) -> Json:
    with suppress(HostError):
        listed: Json = (system.load(file) or {}).get("files", {})
        return listed
    return {}


def _measure(path: Path, noted: list[object] | None) -> list[object] | None:
    """A file's [digest, size, time], reading it only if size or time differ from those noted."""
    if not path.is_file():
        return None
    found = path.stat()
    stamp: list[object] = [found.st_size, found.st_mtime_ns]
    return noted if noted and noted[1:] == stamp else [digest_of(path), *stamp]


def _wrong(root: str, wanted: dict[str, str], listed: Json) -> list[str]:
    found = {name: _measure(Path(root, name), listed.get(name)) for name in wanted}
    return [name for name, digest in wanted.items() if (found[name] or [None])[0] != digest]


def missing(request: Json) -> Json:
    """Of `wanted` (name: digest): those absent or different; those different; and those that we never uploaded."""
    names = _wrong(request["root"], request["wanted"], _listed(request))
    present = [name for name in names if os.path.lexists(Path(request["root"], name))]
    lists = _list_file(request).parent.glob("files-*") if present else ()
    ours = {name for file in lists for name in _read_list(file)}
    return {"names": names, "present": present, "foreign": [name for name in present if name not in ours]}


def receive(request: Json) -> Json:
    """Store the files whose bytes follow on standard input, each whole or not at all."""
    from ..launch.files.workdir import set_aside  # here, since every look at a host loads this module

    arrived, before = {}, _listed(request)
    if request["files"]:
        versions_folder(request).mkdir(exist_ok=True)
        version = {"version": str(time.time_ns()), "root": request["root"]}
        system.store(versions_folder(request) / f"{system.fingerprint(request['root'])[:16]}.json", version)
    for name, digest, size, executable in request["files"]:
        path = Path(request["root"], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if (found := _measure(path, before.get(name))) and found[0] != (before.get(name) or found)[0]:
            set_aside(path)  # somebody has written to it since its upload
        store_input(path, digest, size, 0o777 if executable else 0o666)
        arrived[name] = [digest, size, path.stat().st_mtime_ns]
    known = {**before, **arrived}
    listed = {name: _measure(Path(request["root"], name), known.get(name)) for name in request["wanted"]}
    _list_file(request).parent.mkdir(exist_ok=True)
    system.store(_list_file(request), {"files": listed}, 0o644)
    return {}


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
    listed = _listed(request) if fstab.answers(request["root"]) else {}
    wanted = {name: (noted or [None])[0] for name, noted in listed.items()}
    if system.fingerprint(wanted) != request["digest"]:
        return [f"{request['name']} is not known to be on the volume"]
    wrong = _wrong(request["root"], wanted, listed)
    more = f" and {len(wrong) - 1} more" if len(wrong) > 1 else ""
    return [f"{wrong[0]}{more} changed or went missing"] if wrong else []


def check(request: Json) -> None:
    """The volume may not exist yet, so there is nothing to ask of it."""


def apply(request: Json) -> Json:
    found = differences(request)
    if found:
        raise HostError(f"The upload is not complete: {found[0]}.", "Try again.")
    return {}


def remove(request: Json) -> None:
    """They are data, and stay."""
