"""Private folders for logins, builds and images in transit. What a killed process has left, the next one removes."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from ..cache import cache_folder

_MEMORY = Path("/dev/shm")
_PREFIX = "trainup-images-"
# A folder is made a moment before it is locked.
_YOUNG_SECONDS = 60


def folder(*, in_memory: bool = False) -> AbstractContextManager[Path]:
    return scratch_folder(_MEMORY if in_memory and os.access(_MEMORY, os.W_OK) else cache_folder())


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    for left in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), _locked(left):
            if time.time() - left.stat().st_mtime > _YOUNG_SECONDS:
                shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as name, _locked(Path(name), wait=True):
        yield Path(name)


@contextmanager
def _locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:
            # Where folders cannot be locked, as on some network file systems, none is ever removed either.
            if not wait:
                raise
        yield
    finally:
        os.close(descriptor)
