"""Any log as blocks of clean text that end at the ends of lines, in bounded memory."""

import codecs
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

BLOCK = 1 << 20
_GZIP = b"\x1f\x8b"
_OTHER_ARCHIVES = (b"PK\x03\x04", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh91AY")
_TERMINAL_CODES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,500}(\x07|\x1b\\)|\(B)")


class UnreadableError(Exception):
    pass


def blocks(stream: BinaryIO) -> Iterator[str]:
    head, pieces = _peeked(iter(lambda: stream.read(BLOCK), b""))
    if head.startswith(_GZIP):
        head, pieces = _peeked(_gunzipped(pieces))
    if head.startswith(_OTHER_ARCHIVES):
        raise UnreadableError("it is compressed, and not with gzip")
    # A log that was truncated under its writer begins with a hole.
    encoding = json.detect_encoding(re.sub(b"^\0{4,}", b"", head))
    return lines_of(codecs.iterdecode(pieces, encoding, errors="replace"))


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


def _peeked(pieces: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = next(filter(None, pieces), b"")
    return head, chain([head], pieces)


def _gunzipped(pieces: Iterator[bytes]) -> Iterator[bytes]:
    """What can be read of it: the log of a run that was killed is often cut short."""
    inflater, any_read = zlib.decompressobj(wbits=31), False
    for piece in pieces:
        while piece:
            try:
                data = inflater.decompress(piece, BLOCK)
            except zlib.error:
                if any_read:
                    return
                raise UnreadableError("it is a damaged gzip file") from None
            any_read = any_read or bool(data)
            yield data
            piece = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            if inflater.eof:
                inflater = zlib.decompressobj(wbits=31)
    yield inflater.flush()
