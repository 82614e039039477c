"""Linux's inotify, for which Python has no module."""

from __future__ import annotations

import os
import struct
from typing import Iterator

CLOSED, OPENED, MOVED_AWAY, UNMOUNTED, OVERFLOW, IS_FOLDER = 0x10, 0x20, 0x40, 0x2000, 0x4000, 0x40000000
_HEADER = struct.Struct("iIII")


class Inotify:
    """Raises OSError on another system, and when the user has no watches left."""

    def __init__(self) -> None:
        try:
            import ctypes

            self._libc, self._errno = ctypes.CDLL(None, use_errno=True), ctypes.get_errno
            self._descriptor = self._checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))
        except (ImportError, AttributeError):
            raise OSError(0, "this system has no inotify") from None

    def _checked(self, result: int) -> int:
        if result < 0:
            raise OSError(self._errno(), f"inotify says: {os.strerror(self._errno())}")
        return result

    def watch(self, path: str, mask: int) -> int:
        return self._checked(self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask))

    def events(self) -> Iterator[tuple[int, int, str]]:
        """Those that have come: the watch, what happened, and to which entry of its folder."""
        try:
            data, at = os.read(self._descriptor, 8 << 20), 0  # more than the kernel's queue holds
        except BlockingIOError:
            return
        while at < len(data):
            watch, mask, _, length = _HEADER.unpack_from(data, at)
            at += _HEADER.size + length
            yield watch, mask, os.fsdecode(data[at - length : at].rstrip(b"\0"))
