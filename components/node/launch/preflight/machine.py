"""One node's look at its own disks, shared memory and torch. Any of this may hang on a file server."""

from __future__ import annotations

import errno
import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Iterator

from ...protocol import Json
from ..context import NodeContext
from ..workers import environment
from .findings import MAKE_ROOM, finding

_SHM = "/dev/shm"
_SMALL_SHM = 64 << 20
_LITTLE_SPACE = 1 << 30
_READS_TORCH_VERSION = """\
import importlib.util, os
torch = importlib.util.find_spec("torch")
for line in open(os.path.join(torch.submodule_search_locations[0], "version.py")) if torch else ["__version__=none"]:
    if line.startswith("__version__"):
        print(line.partition("=")[2].strip().strip("'\\""))
"""


def _free(path: str | Path) -> int | None:
    """None where the file system does not say."""
    with suppress(OSError):
        disk = os.statvfs(path)
        return disk.f_bavail * disk.f_frsize if disk.f_blocks else None
    return None


def _size(count: int) -> str:
    return f"{count >> 20} MiB" if count >> 20 else f"{count >> 10} KiB"


def shared_memory() -> Iterator[Json]:
    """Never fatal, since a job may use none."""
    free = _free(_SHM)
    if free is not None and free <= _SMALL_SHM:
        text = f"{_SHM} has only {_size(free)} free. NCCL and data loader workers die when it is full."
        yield finding("shm", text, f"Raise resources.shm, or where there is no container, enlarge or clear {_SHM}.")


def disks(context: NodeContext) -> Iterator[Json]:
    output, logs = context.request.output, context.execution.logs
    try:
        # Beside the output folder: some scripts refuse to start unless that is empty.
        with tempfile.NamedTemporaryFile(prefix=".trainup-check-", dir=os.path.dirname(output)) as trial:
            trial.write(os.urandom(8 << 10))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            yield finding("full", f"the disk of the output folder {output} is full.", MAKE_ROOM, is_fatal=True)
            return
    if not os.access(output, os.W_OK):
        text = f"user {os.getuid()} may not write to the output folder {output}."
        yield finding("read-only", text, "If that node saves anything, check the volume's owner and mount options.")
    for folder in (output, logs):
        free = _free(folder)
        if free is not None and free < _LITTLE_SPACE:
            yield finding("space", f"the disk of {folder} has only {_size(free)} free.", MAKE_ROOM)
            return


def torch_version(context: NodeContext, rank: int) -> str | None:
    """Read from torch's files, since importing it takes seconds. None if that tells nothing."""
    request = context.request
    with suppress(OSError, subprocess.SubprocessError):
        answer = subprocess.run(
            [request.python, "-c", _READS_TORCH_VERSION],
            cwd=request.cwd,
            env=environment.of_job(request, context.tag_of(rank)),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
            check=True,
        )
        return answer.stdout.decode(errors="replace").strip().rpartition("\n")[2][:40] or None
    return None
