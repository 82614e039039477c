"""Reads and deletes the files of runs. targets/disks.py says what each verb is for."""

from __future__ import annotations

import base64
import os
import shutil
import stat
from contextlib import suppress
from itertools import islice

from .. import system, walking
from ..protocol import Json


def walk(message: Json) -> Json:
    top, found = message["path"], []
    if not os.path.isdir(top):
        return {"files": None}
    for name, entry in islice(walking.files(top, is_strict=True), message["most"]):
        with suppress(FileNotFoundError):
            about = entry.stat(follow_symlinks=False)
            found.append([name, about.st_mode, about.st_size, about.st_mtime_ns])
    return {"files": found}


def stamps(message: Json) -> Json:
    found = {}
    for path in message["paths"]:
        with suppress(FileNotFoundError, NotADirectoryError):
            about = os.lstat(path)
            found[path] = [about.st_size, about.st_mtime_ns]
    return found


def read(message: Json) -> Json:
    def piece(path: str, offset: int, length: int) -> bytes:
        with suppress(FileNotFoundError), open(path, "rb") as file:
            return os.pread(file.fileno(), length, offset)
        return b""

    return {"pieces": [base64.b64encode(piece(*each)).decode() for each in message["pieces"]]}


def digests(message: Json) -> Json:
    return {path: system.digest_of(path) for path in message["paths"]}


def targets(message: Json) -> Json:
    return {path: os.readlink(path) for path in message["paths"]}


def sizes(message: Json) -> Json:
    def size(path: str) -> int:
        is_folder = stat.S_ISDIR((about := os.lstat(path)).st_mode)
        inside = walking.files(path) if is_folder else ()
        return about.st_size * (not is_folder) + sum(each.stat(follow_symlinks=False).st_size for _, each in inside)

    return {path: size(path) for path in message["paths"] if os.path.lexists(path)}


def remove(message: Json) -> None:
    for path in message["paths"]:
        if os.path.islink(path) or not os.path.isdir(path):
            system.delete(path)
            continue
        for parent, folders, _ in os.walk(path):  # a job may have made some read-only
            for folder in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(folder) and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                    os.chmod(folder, 0o700)
        shutil.rmtree(path)
