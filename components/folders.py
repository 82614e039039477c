"""trainup's cache, scratch folders, and locks on folders. The kernel frees a lock when its process ends."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "trainup-scratch-"
# A folder is made a moment before it is locked, and is empty until then.
_YOUNG_SECONDS = 60


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "trainup")


@contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[bool]:
    """Gives False where there are no locks, as on some network file systems. Raises BlockingIOError if it is taken."""
    descriptor, is_locked = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW), True
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise
        except OSError:
            is_locked = False
        yield is_locked
    finally:
        os.close(descriptor)


@contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    """A private folder; by default in memory, for passwords. What a killed process has left, the next one removes."""
    parent = parent or Path("/dev/shm" if os.access("/dev/shm", os.W_OK) else tempfile.gettempdir())
    parent.mkdir(parents=True, exist_ok=True)
    for left in parent.glob(f"{_PREFIX}*"):
        with suppress(OSError), locked(left) as is_unused:
            if is_unused and (os.listdir(left) or time.time() - left.stat().st_mtime > _YOUNG_SECONDS):
                shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True) as name:
        with locked(Path(name), wait=True):
            yield Path(name)
