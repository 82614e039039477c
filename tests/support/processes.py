"""Finding and ending the processes that a test has started."""

import os
import signal
import subprocess
from contextlib import suppress


def descendants(pid):
    listing = subprocess.run(["ps", "-ax", "-o", "pid=,ppid="], capture_output=True, text=True, check=True).stdout
    pairs, found = [tuple(map(int, line.split())) for line in listing.splitlines()], [pid]
    for parent in found:
        found += [child for child, its_parent in pairs if its_parent == parent]
    return found[1:]


def kill_all(pids, how=signal.SIGKILL):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, how)


def kill_family(pid):
    """The process and all that it has started. They are frozen first, so that none starts another in between."""
    frozen, found = set(), {pid}
    while found:
        kill_all(found, signal.SIGSTOP)
        frozen |= found
        found = set(descendants(pid)) - frozen
    kill_all(frozen)
