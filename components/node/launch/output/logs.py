"""Reading a node's log, piece by piece."""

from __future__ import annotations

import codecs
import mmap
import os
from pathlib import Path
from typing import BinaryIO

from ...protocol import Json

OURS = "[trainup] "
PIECE = 1 << 20
_WIDEST = 1 << 13


def as_shown(line: str) -> str:
    """A progress bar rewrites one line for hours. This is its last state."""
    last = line.rstrip("\r").rpartition("\r")[2]
    return last if len(last) <= _WIDEST else f"[...]{last[-_WIDEST:]}"


def _tail(file: BinaryIO, count: int) -> Json:
    size = file.seek(0, os.SEEK_END)
    lines: list[str] = []
    if not size:
        return {"text": "", "offset": 0, "more": False}
    with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as content:
        is_whole = content[-1:] == b"\n"
        end = size - is_whole
        while end >= 0 and len(lines) < count:
            start = content.rfind(b"\n", 0, end) + 1
            lines.append(as_shown(content[max(start, end - 8 * _WIDEST) : end].decode(errors="replace")))
            end = start - 1
        ending = "\n" if is_whole else "\r" if content[-1:] == b"\r" else ""
    return {"text": "\n".join(reversed(lines)) + ending * bool(lines), "offset": size, "more": False}


def read(path: Path, offset: int | None, tail: int | None) -> Json:
    """`tail` is a number of lines, and counts where there is no offset yet."""
    try:
        with path.open("rb") as file:
            if offset is None and tail is not None:
                return _tail(file, tail)
            offset = file.seek(offset or 0)
            data = file.read(PIECE)
            more = bool(file.read(1))
    except FileNotFoundError:
        return {"text": "", "offset": offset or 0, "more": False}
    if more and b"\n" in data:
        data = data[: data.rindex(b"\n") + 1]
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(data)
    return {"text": text, "offset": offset + len(data) - len(decoder.getstate()[0]), "more": more}


def last_line(path: Path) -> str:
    """The job's own, not the launcher's."""
    try:
        with path.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - (1 << 14)))
            lines = file.read().decode(errors="replace").splitlines()[bool(start) :]
    except FileNotFoundError:
        return ""
    return next((line.strip()[:500] for line in reversed(lines) if line.strip() and not line.startswith(OURS)), "")
