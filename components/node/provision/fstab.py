"""Mounts that come back after a reboot."""

from __future__ import annotations

import glob
import os
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Sequence

from .. import system
from ..system import HostError
from . import ledger

PATH = "/etc/fstab"
# Long enough that a share which is only busy is not taken for dead, and mounted anew under a job.
_TIMEOUT = 15
# A mount is busy whenever something looks at it, as a stack's queue or a disk monitor does.
_BUSY_FOR = 10
_ESCAPES = {code: f"\\{code:03o}" for code in b" \t\n\r\f\v\\"}


def line(source: str, point: str, kind: str, options: Sequence[str]) -> str:
    fields = (source, point, kind, ",".join(options))
    return " ".join(field.translate(_ESCAPES) for field in fields) + " 0 0"


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _resolved(point: str) -> str:
    """Only its parent: looking at a dead mount itself can hang."""
    parent, name = os.path.split(point)
    return os.path.join(os.path.realpath(parent), name)


def mounted(point: str) -> str:
    """The kind of file system that is on top there, if any."""
    rows = (row.split(" ") for row in (system.read_text("/proc/self/mounts") or "").splitlines())
    return {_unescape(row[1]): row[2] for row in rows}.get(_resolved(point), "")


def is_remote(point: str) -> bool:
    return mounted(point).startswith(("cifs", "smb", "nfs", "fuse.rclone", "fuse.sshfs", "autofs"))


def _attached(point: str) -> bool:
    """After a reboot, systemd keeps the place with an automount until the first use."""
    return mounted(point) not in ("", "autofs")


def answers(point: str) -> bool:
    """A network mount can be listed as mounted, yet be dead."""
    look = ["find", point, "-mindepth", "1", "-maxdepth", "1", "-quit"]
    result = system.attempt(look, timeout=_TIMEOUT)
    # An NFS server that takes root for nobody has answered. From SMB, the same words mean that the login has failed.
    is_squashed = os.geteuid() == 0 and "Permission denied" in result.errors and mounted(point).startswith("nfs")
    return result.ok or is_squashed


def check_reach(folder: str) -> None:
    """Refuse a folder that root can neither see nor make."""
    for each in (Path(folder), *Path(folder).parents):
        try:
            each.stat()
        except PermissionError:
            break
        except OSError:
            continue
        if each == Path(folder) or os.access(each, os.W_OK):
            return
        break
    raise HostError(
        f"{folder} is in a place where root cannot make folders, such as a home folder on NFS.",
        "Choose a folder on the host's own disk. If all hosts have this one already, use kind: shared.",
    )


def check_free(point: str, owner: str) -> None:
    """Refuse a mount point that belongs to someone else."""
    noted = ledger.get(f"mount {owner}")
    if noted and _unescape(noted["entry"].split(" ")[1]) == point:
        return
    rows = (row.split() for row in ledger.without_block(PATH, owner).splitlines())
    listed = any(len(row) > 1 and not row[0].startswith("#") and _unescape(row[1]).rstrip("/") == point for row in rows)
    if listed or mounted(point):
        raise HostError(
            f"{point} is already a mount point, of yours or of another stack.",
            "Choose another mount, or use it as it is with kind: shared.",
        )
    check_reach(point)
    if os.path.islink(point) or (os.path.exists(point) and (not os.path.isdir(point) or os.listdir(point))):
        raise HostError(
            f"{point} is not an empty folder, and a mount would hide what is there.",
            "Choose another mount, or move those files away.",
        )


def differences(point: str, owner: str, entry: str) -> list[str]:
    found = [] if ledger.has_block(PATH, owner, entry) else [f"{PATH} lacks the line for {point}"]
    alive = answers(point)
    if not _attached(point):
        return [*found, f"{point} is not mounted"]
    return found if alive else [*found, f"{point} does not answer"]


def attach(point: str, owner: str, entry: str, remount: bool, remedy: str, good_enough: Sequence[str] = ()) -> None:
    """A mount that was made with an entry of `good_enough` stays, and gets the new one when it is next mounted."""
    noted = ledger.get(f"mount {owner}")
    if noted and noted["entry"] not in (entry, *good_enough):
        remount = True
    if mounted(point) and (remount or not answers(point)):
        _unmount(point)
    folders = [] if mounted(point) else system.make_folders(point)
    ledger.put(f"mount {owner}", {"entry": entry, "folders": (noted or {}).get("folders") or folders})
    ledger.put_block(PATH, owner, entry)
    if not _attached(point):
        system.run(["mount", "--target", point], timeout=90, remedy=remedy)
    # With nofail, mount can report success although nothing was mounted.
    if not _attached(point) or not answers(point):
        raise HostError(f"{point} was mounted, but does not answer.", remedy)


def detach(point: str, owner: str) -> None:
    noted = ledger.get(f"mount {owner}")
    if noted:
        _unmount(point)
        system.remove_empty(noted["folders"])
    ledger.remove_block(PATH, owner)
    ledger.put(f"mount {owner}", None)


def _users(point: str) -> list[str]:
    """The processes that have a file or their working folder there. Not their arguments, which may hold secrets."""
    found = set()
    for link in glob.glob("/proc/[0-9]*/cwd") + glob.glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if f"{os.readlink(link)}/".startswith(f"{point}/"):
                pid = link.split("/")[2]
                found.add(f"{(system.read_text(f'/proc/{pid}/comm') or '').strip()} ({pid})")
    return sorted(found)


def _unmount(point: str) -> None:
    deadline = time.monotonic() + _BUSY_FOR
    while _attached(point):
        result = system.attempt(["umount", "--no-canonicalize", point], timeout=_TIMEOUT)
        if result.ok or not _attached(point):
            break
        if not answers(point):
            system.attempt(["umount", "--no-canonicalize", "--lazy", point])
            break
        if time.monotonic() > deadline:
            users = ", ".join(_users(_resolved(point))[:10])
            raise HostError(
                f"{point} cannot be unmounted: {result.last_words}" + f" It is used by {users}." * bool(users),
                f"End what uses it (`fuser -vm {point}` tells), and try again.",
            )
        time.sleep(0.3)
    if mounted(point) and system.has_systemd():
        unit = system.run(["systemd-escape", "--path", "--suffix=automount", point]).strip()
        system.attempt(["systemctl", "stop", unit])
