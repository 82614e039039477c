"""Private folders for logins, builds and images in transit. What a killed process has left, the next one removes."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..cache import cache_folder
from ..locks import locked

_MEMORY = Path("/dev/shm")
_PREFIX = "trainup-images-"
# A folder is made a moment before it is locked.
_YOUNG_SECONDS = 60


@contextmanager
def folder(*, in_memory: bool = False) -> Iterator[Path]:
    """`in_memory` is for a few files with passwords. The others may be gigabytes, and go into the cache."""
    parent = _memory() if in_memory else cache_folder()
    parent.mkdir(parents=True, exist_ok=True)
    for left in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), locked(left) as is_unused:
            if is_unused and time.time() - left.stat().st_mtime > _YOUNG_SECONDS:
                shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent) as name, locked(Path(name), wait=True):
        yield Path(name)


def _memory() -> Path:
    return _MEMORY if os.access(_MEMORY, os.W_OK) else Path(tempfile.gettempdir())
