"""The scalars in TensorBoard's event files. A node has neither TensorBoard nor protobuf to read them with."""

from __future__ import annotations

import struct
from contextlib import suppress
from typing import Any, Iterator, NamedTuple

_HEADER, _CHECKSUM = 12, 4
# A record of pictures or of a graph is passed over without being kept.
_LARGEST = 1 << 16
_FLOATS = {1: "<f", 2: "<d"}  # by a tensor's dtype


class Scalar(NamedTuple):
    name: str
    step: int
    value: float
    at: float


def is_event_file(name: str) -> bool:
    return "tfevents" in name.rpartition("/")[2]


class EventFile:
    """Give `scalars` the file's bytes from `offset` on, in pieces of any size."""

    def __init__(self) -> None:
        self.offset = 0
        self.began_at: float | None = None
        self._rest = b""

    def scalars(self, piece: bytes) -> list[Scalar]:
        data, at = self._rest + piece, 0
        found: list[Scalar] = []
        self.offset += len(piece)
        while at + _HEADER <= len(data):
            (length,) = struct.unpack_from("<Q", data, at)
            if (end := at + _HEADER + length + _CHECKSUM) > len(data) and length <= _LARGEST:
                break
            if length <= _LARGEST:
                with suppress(ValueError, LookupError, TypeError, struct.error):
                    found += self._in_event(data[at + _HEADER : end - _CHECKSUM])
            at = end
        # No file is that long, so one that is damaged is read no further.
        self.offset = min(self.offset + max(0, at - len(data)), 1 << 42)
        self._rest = data[at:]
        return found

    def _in_event(self, record: bytes) -> Iterator[Scalar]:
        event = dict(_fields(record))
        (at,) = struct.unpack("<d", event[1])
        self.began_at = self.began_at or at
        for _, encoded in _fields(event.get(5, b"")):
            value = dict(_fields(encoded))
            if (number := _number(value)) is not None:
                yield Scalar(str(value.get(1, b""), "utf-8", "replace"), int(event.get(2, 0)), number, at)


def _number(value: dict[int, Any]) -> float | None:
    """TensorFlow, and torch with new_style, write a tensor of one element."""
    tensor = dict(_fields(value.get(8, b"")))
    form = "<f" if 2 in value else _FLOATS.get(tensor.get(1, 0))
    content = value.get(2) or tensor.get(4) or tensor.get(5) or tensor.get(6) or b""
    if not form or len(content) != struct.calcsize(form):
        return None
    (number,) = struct.unpack(form, content)
    return float(f"{number:.7g}" if form == "<f" else number)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 0:
            number, at = _varint(message, at)
            yield key >> 3, number
            continue
        length, at = _varint(message, at) if key & 7 == 2 else (8 if key & 7 == 1 else 4, at)
        yield key >> 3, message[at : at + length]
        at += length


def _varint(message: bytes, at: int) -> tuple[int, int]:
    number = 0
    for count in range(10):
        number |= (message[at + count] & 0x7F) << 7 * count
        if message[at + count] < 0x80:
            return number, at + count + 1
    raise ValueError("no varint")
