"""Finding and ending everything that a run has started."""

from __future__ import annotations

import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

from .environment import TAG

HAS_PROC = sys.platform == "linux"
_PR_SET_CHILD_SUBREAPER = 36
_OPEN_FILES = 1 << 20
# A process that waits for a driver or a dead file server outlasts even SIGKILL.
_DIES_WITHIN = 15


class _Process(NamedTuple):
    pid: int
    parent: int
    is_tagged: bool


def _stat(pid: int | str) -> list[bytes]:
    """The fields after the program's name: state, parent and so on."""
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _from_proc(needle: bytes) -> Iterator[_Process]:
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            fields, variables = _stat(name), b""
            # While its other threads are still ending, a zombie holds on to its ports and GPUs.
            if fields[0] not in (b"Z", b"X") or int(fields[17]) > 1:
                with suppress(OSError):
                    variables = Path(f"/proc/{name}/environ").read_bytes()
                yield _Process(int(name), int(fields[1]), b"\0" + needle in b"\0" + variables)


def _from_ps(needle: bytes) -> Iterator[_Process]:
    with_variables = "-E" if sys.platform == "darwin" else "e"
    command = ["/bin/ps", "-A", "-ww", with_variables, "-o", "pid=,ppid=,stat=,command="]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as ps:
        listing = ps.communicate()[0]
    for line in listing.splitlines():
        with suppress(ValueError):
            pid, parent, state, rest = line.split(None, 3)
            if not state.startswith(b"Z") and int(pid) != ps.pid:
                yield _Process(int(pid), int(parent), b" " + needle in rest)


def find(tag: str, roots: Iterable[int] = ()) -> set[int]:
    """The living among `roots`, those whose tag starts with `tag`, and the descendants of both. Never the caller."""
    return set(parents(tag, roots))


def parents(tag: str, roots: Iterable[int] = ()) -> dict[int, int]:
    """Those that `find` finds, each with its parent."""
    table = list((_from_proc if HAS_PROC else _from_ps)(f"{TAG}={tag}".encode()))
    wanted = set(roots)
    found = {process.pid for process in table if process.is_tagged or process.pid in wanted}
    while True:
        children = {process.pid for process in table if process.parent in found} - found
        if not children:
            return {each.pid: each.parent for each in table if each.pid in found and each.pid != os.getpid()}
        found |= children


def send(pid: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def kill_all(tag: str, roots: Iterable[int] = ()) -> set[int]:
    """Return those that would not die."""
    deadline = time.monotonic() + _DIES_WITHIN
    doomed = find(tag, roots)
    while doomed and time.monotonic() < deadline:
        for pid in doomed:
            send(pid, signal.SIGKILL)
        time.sleep(0.02)
        doomed = find(tag, [*doomed, *roots])
    return doomed


def state(pid: int) -> str:
    """T if a signal has stopped it, t if a debugger has, D if it waits for a disk or a driver."""
    with suppress(OSError, IndexError):
        return _stat(pid)[0].decode()
    return ""


def take_charge() -> None:
    """Make this process fit to be the ancestor of a job's."""
    # What our starter ignored or blocked, the workers would too.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Logins and Docker 29 allow 1,024 open files, and a data loader needs one for each tensor on its way.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        most = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    # So that even a daemon that has cleared its environment stays our descendant.
    if sys.platform == "linux":
        with suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
