"""Any log as blocks of clean text that end at the ends of lines, in bounded memory."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

BLOCK = 1 << 20
_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = (b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY")
_TERMINAL_CODES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,500}(\x07|\x1b\\)|\(B)")


class UnreadableError(Exception):
    pass


def blocks(stream: BinaryIO) -> Iterator[str]:
    source: Any = io.BufferedReader(stream)
    pieces = _gunzipped(source) if source.peek().startswith(_GZIP) else iter(lambda: source.read(BLOCK), b"")
    head = next(pieces, b"")
    if head.startswith(_OTHER_ARCHIVES):
        raise UnreadableError("it is compressed, and not with gzip")
    # NULs are no sign of UTF-16: Docker's frames and truncated logs have them too. They are dropped later.
    encoding = "utf-16" if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return lines_of(codecs.iterdecode(chain([head], pieces), encoding, errors="replace"))


def lines_of(pieces: Iterable[str]) -> Iterator[str]:
    rest = ""
    for piece in pieces:
        text = rest + piece
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1
        if not end and len(text) > BLOCK:
            # A line with no end is cut. The overlap keeps a message at the cut whole.
            yield _clean(text) + "\n"
            rest = text[-500:]
        else:
            yield _clean(text[:end])
            rest = text[end:]
    yield _clean(rest) + "\n"


def _clean(text: str) -> str:
    text = text.replace("\0", "")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return _TERMINAL_CODES.sub("", text) if "\x1b" in text else text


def _gunzipped(source: BinaryIO) -> Iterator[bytes]:
    """What can be read of it: the log of a run that was killed is often cut short."""
    with gzip.GzipFile(fileobj=source) as file:
        try:
            yield from iter(lambda: file.read1(BLOCK), b"")
        except (EOFError, gzip.BadGzipFile, zlib.error):
            if not file.tell():
                raise UnreadableError("it is a damaged gzip file") from None
