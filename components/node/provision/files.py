"""The part "files": the user's files on a volume, and the way that they get there.

Their bytes come over a connection of their own, since a resource's input is kept in the state. A
ledger beside them notes each one's digest, size and time. What to copy is decided in volumes/sync.py.
"""

from __future__ import annotations

import hashlib
import os
import sys
import time
from contextlib import suppress
from functools import lru_cache, partial
from io import BytesIO
from pathlib import Path
from typing import IO, Callable, Iterable, Iterator

from .. import system
from ..errors import listing
from ..protocol import Json
from ..stamps import stamps_of, touched
from ..system import HostError
from . import fstab

CHUNK = 1 << 20
# More than a tick of any file system's clock.
_BACKDATED_NS = 2 * 10**9


def _ledger_file(request: Json) -> Path:
    return Path(request["root"], ".trainup", f"files-{system.fingerprint(request['name'])[:16]}")


def _ledger(file: Path) -> tuple[Json, str]:
    """Its entries, which must not be changed, and their fingerprint."""
    try:
        with open(file, "rb") as opened:  # NFS gives current times only for an open file.
            about = os.fstat(opened.fileno())
    except FileNotFoundError:
        return {}, _fingerprint({})
    return _parsed(file, (about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns))


@lru_cache(maxsize=1)
def _parsed(file: Path, _version: object) -> tuple[Json, str]:
    """One `up` asks several questions about the same ledger."""
    record: Json = {}
    with suppress(HostError):
        record = system.load(file) or {}
    if "digest" in record:
        return record["files"], record["digest"]
    entries = {name: entry for name, entry in record.get("files", {}).items() if entry}
    return entries, _fingerprint(entries)


def _fingerprint(entries: Json) -> str:
    return system.fingerprint({name: entry[0] for name, entry in entries.items()})


def survey(request: Json) -> Json:
    """The ledger's fingerprint, and which copies differ from it."""
    ledger, digest = _ledger(_ledger_file(request)) if fstab.answers(request["root"]) else ({}, "")
    return {"digest": digest, "touched": touched(request["root"], ledger) if ledger else []}


def copied(request: Json) -> Json:
    """The digest that each file had when it was copied."""
    return {name: entry[0] for name, entry in _ledger(_ledger_file(request))[0].items()}


def look(request: Json) -> Json:
    """The stamps of those `names` that exist, and their entries."""
    ledger, _ = _ledger(own := _ledger_file(request))
    stamps = {name: stamp for name, stamp in stamps_of(request["root"], request["names"]) if stamp}
    # Another entry of `files` may have put them there.
    if any(name not in ledger and stamp[0] >= 0 for name, stamp in stamps.items()):
        for other in sorted(set(own.parent.glob("files-*")) - {own}):
            ledger = {**_ledger(other)[0], **ledger}
    return {"stamps": stamps, "ledger": {name: ledger[name] for name in stamps if name in ledger}}


def read(request: Json) -> Json:
    return {name: [system.digest_of(f"{request['root']}/{name}")] for name in request["names"]}


def receive(request: Json) -> None:
    """Store the files whose bytes follow on standard input, each whole or not at all."""
    root, ledger = request["root"], {**_ledger(_ledger_file(request))[0], **request["entries"]}
    for name in request["forget"]:
        ledger.pop(name, None)
    if request["files"]:
        versions_folder(request).mkdir(exist_ok=True)
        version = {"version": str(time.time_ns()), "root": root}
        system.store(versions_folder(request) / f"{system.fingerprint(root)[:16]}.json", version)
    _ledger_file(request).parent.mkdir(exist_ok=True)

    def store(name: str, digest: str, size: int, executable: bool, source: IO[bytes]) -> None:
        ledger[name] = [digest, *store_input(f"{root}/{name}", digest, size, 0o777 if executable else 0o666, source)]

    def tasks() -> Iterator[tuple[int, Callable[[], None]]]:
        for name, digest, size, executable in request["files"]:
            if size > CHUNK:
                store(name, digest, size, executable, sys.stdin.buffer)
            else:
                yield size, partial(store, name, digest, size, executable, BytesIO(sys.stdin.buffer.read(size)))

    try:
        in_threads(tasks())
    finally:
        _parsed.cache_clear()
        system.store(_ledger_file(request), {"files": ledger, "digest": _fingerprint(ledger)}, 0o644)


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


def put(path: str, mode: int, fill: Callable[[int], object]) -> list[int]:
    """Write a file whole or not at all, and return its stamp. `fill` writes to the descriptor that it is given."""
    folder, _, name = path.rpartition("/")
    draft = f"{folder}/.trainup-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        descriptor = os.open(draft, flags, mode)
    except (FileNotFoundError, FileExistsError):
        os.makedirs(folder, exist_ok=True)
        system.delete(draft)
        descriptor = os.open(draft, flags, mode)
    try:
        try:
            fill(descriptor)
        finally:
            os.close(descriptor)
        # Else an edit in the same tick of the clock could leave the stamp as it is. Some shares refuse this.
        with suppress(OSError):
            os.utime(draft, ns=(time.time_ns() - _BACKDATED_NS,) * 2)
        about = os.stat(draft)
        os.replace(draft, path)
    except BaseException:
        system.delete(draft)
        raise
    return [about.st_size, about.st_mtime_ns]


def in_threads(tasks: Iterable[tuple[int, Callable[[], None]]]) -> None:
    """Write files, each given with its size. Making a small one is mostly the kernel's work, or a wait for a share."""
    from concurrent.futures import Future, ThreadPoolExecutor  # Slow to import.

    threads, size = min(os.cpu_count() or 1, 4), 0
    batch: list[Callable[[], None]] = []
    running: list[Future[list[None]]] = []
    with ThreadPoolExecutor(threads) as pool:
        for length, task in tasks:
            batch.append(task)
            size += length + 4096
            if size >= 4 * CHUNK:
                running.append(pool.submit(list, (each() for each in batch)))
                batch, size = [], 0
                if len(running) > 2 * threads:
                    running.pop(0).result()
        for task in batch:
            task()
        for each in running:
            each.result()


def write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def store_input(path: str | Path, digest: str, size: int, mode: int, source: IO[bytes] | None = None) -> list[int]:
    def fill(descriptor: int) -> None:
        found, left = hashlib.sha256(), size
        while left:
            chunk = (source or sys.stdin.buffer).read(min(left, CHUNK))
            if not chunk:
                raise HostError("The connection ended in the middle of a file.", "Try again.")
            found.update(chunk)
            write_all(descriptor, chunk)
            left -= len(chunk)
        if found.hexdigest() != digest:
            raise HostError(f"{path} changed while it was being sent.", "Try again.")

    return put(str(path), mode, fill)


def differences(request: Json) -> list[str]:
    """A copy that was changed here is none, since it stays."""
    root = request["root"]
    ledger, digest = _ledger(_ledger_file(request)) if fstab.answers(root) else ({}, _fingerprint({}))
    if digest != request["digest"]:
        return [f"{request['name']} is not known to be on the volume"]
    gone = _missing(root, ledger)
    return [f"{listing(gone, 1)} went missing"] if gone else []


def _missing(root: str, names: Iterable[str]) -> list[str]:
    """A folder's listing is much cheaper than a question about each file, but a share may spell names otherwise."""
    unlisted = set(names)
    for folder in {name[: name.rfind("/") + 1] for name in unlisted}:
        with suppress(OSError):
            unlisted.difference_update(map(folder.__add__, os.listdir(f"{root}/{folder}")))
    return sorted(name for name in unlisted if not os.path.lexists(f"{root}/{name}"))


def check(request: Json) -> None:
    """The volume may not exist yet, so there is nothing to ask of it."""


def apply(request: Json) -> None:
    found = differences(request)
    if found:
        raise HostError(f"The upload is not complete: {found[0]}.", "Try again.")


def remove(request: Json) -> None:
    """They are data, and stay."""
