"""The tar archive in which a job's code travels. tarfile would take longer for a small file than the disk does."""

from __future__ import annotations

import gzip
import io
import os
import tarfile
import zlib
from typing import IO, Iterable, Iterator

from .errors import DamagedError

BLOCK, PIECE = 512, 1 << 20
_BLANK = tarfile.TarInfo().tobuf()
_BLANK_REST, _SPACES = _BLANK[156:], b" " * 8
_SUM_OF_THE_REST = sum(_SPACES + _BLANK_REST)


def header(name: str, size: int, executable: bool) -> bytes:
    """The same bytes as tarfile's."""
    mode = 0o755 if executable else 0o644
    if len(name) > 100 or not name.isascii():
        member = tarfile.TarInfo(name)
        member.size, member.mode = size, mode
        return member.tobuf()
    start = b"%s%07o\x000000000\x000000000\0%011o\x0000000000000\0" % (name.encode().ljust(100, b"\0"), mode, size)
    return b"%s%06o\0 %s" % (start, _sum(start) + _SUM_OF_THE_REST, _BLANK_REST)


def _sum(content: bytes) -> int:
    """Of at most 256 bytes. It is the lower half of their Adler checksum."""
    return zlib.adler32(content, 0) & 0xFFFF


def ending(size: int) -> bytes:
    """What follows that many bytes of members."""
    return bytes(2 * BLOCK + -(size + 2 * BLOCK) % tarfile.RECORDSIZE)


def members(file: IO[bytes]) -> Iterator[tuple[str, bool, Iterable[bytes] | None]]:
    """Each name, whether it is executable, and its content, which is there only until the next. A folder has none.

    The content of a small file is a list of one piece. Raises DamagedError, at the latest after the last.
    """
    is_packed = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream = io.BufferedReader(gzip.GzipFile(fileobj=file), PIECE) if is_packed else file

    def read(size: int) -> bytes:
        try:
            content = stream.read(size)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise _damaged(error) from None
        if len(content) < size:
            raise _damaged("it ends too early")
        return content

    long_name = b""
    try:
        while (block := read(BLOCK))[0]:
            name, kind, size = long_name or block[:100].rstrip(b"\0"), block[156:157], int(block[124:135], 8)
            long_name, executable, padding = b"", bool(int(block[100:107], 8) & 0o100), -size % BLOCK
            if kind == tarfile.XHDTYPE:
                long_name = _path_in(read(size + padding)[:size])
            elif name.startswith(b"/") or b"/../" in b"/%s/" % name:
                raise DamagedError(f"the job's code has a file outside its folder: {os.fsdecode(name)}.")
            elif kind == tarfile.DIRTYPE:
                yield os.fsdecode(name.rstrip(b"/")), executable, None
            elif kind != tarfile.REGTYPE:
                raise _damaged(f"{os.fsdecode(name)} is no file")
            elif size <= PIECE:
                yield os.fsdecode(name), executable, [read(size + padding)[:size]]
            else:
                pieces = (read(min(PIECE, size - at)) for at in range(0, size, PIECE))
                yield os.fsdecode(name), executable, pieces
                for _ in pieces:  # what the caller has left
                    pass
                read(padding)
        stream.read()  # gzip's checksum comes last
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise _damaged(error) from None


def _path_in(records: bytes) -> bytes:
    """Each is `LENGTH KEY=VALUE` and a line end."""
    while records:
        length = int(records.partition(b" ")[0])
        key, _, value = records[: length - 1].partition(b" ")[2].partition(b"=")
        if key == b"path":
            return value
        records = records[max(length, 1) :]
    return b""


def _damaged(why: object) -> DamagedError:
    return DamagedError(f"the job's code arrived damaged: {why}.")
