"""A folder for work that must show only when it is whole."""

import errno
import shutil
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..folders import locked, scratch
from ..spec.problems import refusal


@contextmanager
def folder(path: Path) -> Iterator[Path]:
    """It is removed at the end, as are the folders above that it alone needed. What `kill -9` left is cleared first."""
    made = [each for each in path.parents if not each.exists()]
    path.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(path))
        except BlockingIOError:
            raise refusal("", f"Another `trainup bundle` is at work in {path.parent}.", "Wait for it to end.") from None
        try:
            with scratch(path) as work:
                yield work
        finally:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                for each in made:
                    each.rmdir()


@contextmanager
def ending_cleanly(place: Path) -> Iterator[None]:
    """Lets SIGTERM and a closed terminal clean up as Ctrl-C does, and words the failures of the disk at `place`."""
    signals = (signal.SIGTERM, signal.SIGHUP)
    heeded = [each for each in signals if signal.getsignal(each) == signal.SIG_DFL]
    for each in heeded:
        signal.signal(each, lambda number, _: sys.exit(128 + number))
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise refusal("", f"The disk of {place} is full.", "Make room, or name a place on another disk.") from None
        remedy = "FAT32 holds no file over 4 GiB: use exFAT or ext4." if error.errno == errno.EFBIG else "Check it."
        raise refusal("", f"{error.filename or place}: {error.strerror or error}.", remedy) from None
    finally:
        for each in heeded:
            signal.signal(each, signal.SIG_DFL)
