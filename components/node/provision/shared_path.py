"""The part "shared-path": a folder that the user says is shared, proved to be so.

One host leaves a random word there, and every other host must read it.
"""

from __future__ import annotations

import os
from pathlib import Path

from .. import system
from ..protocol import Json
from ..system import HostError
from . import fstab

# NFS clients remember for this long that a file was missing.
_CACHES_EXPIRE = 10


def _proof(request: Json) -> Path:
    return Path(request["mount"], request["file"])


def _visible(request: Json) -> bool:
    # Listing the folder first refreshes a network file system's view, and cannot hang.
    return fstab.answers(request["mount"]) and system.read_text(_proof(request)) == request["word"]


def differences(request: Json) -> list[str]:
    return [] if _visible(request) else [f"{request['mount']} is not known to be shared any more"]


def check(request: Json) -> None:
    point = request["mount"]
    if not fstab.answers(point) or not os.path.isdir(point) or not os.access(point, os.W_OK):
        raise HostError(
            f"{point} is not a folder that {request['login']} can write to.",
            "Mount the shared storage there, or let trainup share it with kind: samba.",
        )


def apply(request: Json) -> None:
    if request["writes"]:
        try:
            _proof(request).write_text(request["word"])
        except OSError as error:
            problem = f"{request['login']} cannot write to {request['mount']}: {error.strerror}."
            raise HostError(problem, "Allow that on the storage, or mount it with kind: smb or nfs.") from None
        if not _proof(request).stat().st_mode & 0o004:
            system.attempt(["chmod", "a+r", str(_proof(request))])
    elif not system.wait_until(lambda: _visible(request), _CACHES_EXPIRE):
        raise HostError(
            f"{request['mount']} is not shared: a file written on {request['writer']} does not show here.",
            "Mount the same storage there on every host, or use kind: samba.",
        )


def remove(request: Json) -> None:
    if request["writes"] and fstab.answers(request["mount"]):
        system.delete(_proof(request))
