"""Reading a node's log, piece by piece."""

from __future__ import annotations

import codecs
import os
from pathlib import Path
from typing import BinaryIO

from .records import Json

OURS = "[trainup] "
PIECE = 1 << 20


def _start_of_tail(file: BinaryIO, lines: int) -> int:
    end = file.seek(0, os.SEEK_END)
    if lines <= 0:
        return end
    end -= 1  # the last newline starts no line
    while end > 0:
        start = file.seek(max(0, end - (1 << 16)))
        block = file.read(end - start)
        if block.count(b"\n") >= lines:
            return start + len(block.rsplit(b"\n", lines)[0]) + 1
        lines, end = lines - block.count(b"\n"), start
    return 0


def read(path: Path, offset: int | None, tail: int | None) -> Json:
    """`tail` is a number of lines, and counts where there is no offset yet."""
    try:
        with path.open("rb") as file:
            if offset is None:
                offset = 0 if tail is None else _start_of_tail(file, tail)
            file.seek(offset)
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
