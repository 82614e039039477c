"""Private folders for a build's files. What a killed build has left is removed by the next one."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..cache import cache_folder

_PREFIX = "trainup-build-"
_MEMORY = Path("/dev/shm")


@contextmanager
def folder(*, in_memory: bool = False) -> Iterator[Path]:
    parent = _MEMORY if in_memory and os.access(_MEMORY, os.W_OK) else cache_folder()
    parent.mkdir(parents=True, exist_ok=True)
    for mark in parent.glob(f"{_PREFIX}*/in-use"):
        with suppress(OSError), mark.open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(mark.parent)
    with ExitStack() as held:
        made = Path(held.enter_context(tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent)))
        # Locked before it has the name that others look for.
        fcntl.flock(held.enter_context((made / "new").open("w")), fcntl.LOCK_EX)
        (made / "new").rename(made / "in-use")
        yield made
