"""What outlives a lab: downloads and builds, kept outside the checkout."""

import fcntl
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support import CHECKOUT

SHARED = CHECKOUT.parent / "shared"
CACHE = Path(os.environ.get("TRAINUP_LAB_CACHE") or Path.home() / ".cache" / "trainup-lab")


def say(message):
    print(f"lab: {message}", file=sys.stderr, flush=True)


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Wait until no other process on this machine holds the lock of that name."""
    folder = CACHE / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / f"{name.replace('/', '-')}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, build: Callable[[Path], object], recipe: str = "") -> Path:
    """Return CACHE/name, which `build(path)` creates once, and again when `recipe` changes.

    The build happens in place, because some products remember their own path.
    """
    path = CACHE / name
    stamp = path.with_name(path.name + ".done")
    with locked(name):
        if path.exists() and stamp.exists() and stamp.read_text() == recipe:
            return path
        say(f"preparing {name}")
        stamp.unlink(missing_ok=True)
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        build(path)
        stamp.write_text(recipe)
    return path
