"""A folder's code: the digest of each file, and an archive of the very bytes that have those digests."""

import glob
import hashlib
import io
import os
import threading
import time
import weakref
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import SpooledTemporaryFile, gettempdir

from ..folders import cache_folder
from ..node import archives, system
from ..node.archives import BLOCK, PIECE
from ..node.errors import DamagedError
from ..spec.problems import Refusal, refusal
from ..store.files import read, write
from .code_files import CodeError, CodeFile, Walk, explained, pieces_of

MAX_BYTES = 256 << 20
MAX_FILES = 200_000
_SLIMMING = "List what is not code in .trainupignore, put data on a volume, or name a smaller folder as code."
_NAMED_ONE_BY_ONE = 10
_MOST_LEFT_OUT = 500
SMALL = 4 << 20
"""Bytes of an archive. Up to here it stays in memory, and every `up` reads all its files."""
SETTLES_WITHIN = 3 * 10**9
"""Nanoseconds. A file that is written twice within one tick of its file system's clock may keep its times."""
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"


class _Copies:
    """The members of a tar, in a temporary file that has no name."""

    def __init__(self) -> None:
        self.places: dict[str, tuple[int, int]] = {}
        self.size = 0
        self._file, self._turn = SpooledTemporaryFile(SMALL), threading.Lock()  # noqa: SIM115
        self._waiting: list[bytes] = []
        self._written = 0
        weakref.finalize(self, self._file.close)

    def add(self, name: str, executable: bool, pieces: Iterable[bytes]) -> str:
        """Returns its entry for a listing."""
        start, digest, size = self.size, hashlib.sha256(), 0
        if isinstance(pieces, list):
            digest.update(content := b"".join(pieces))
            head = archives.header(name, size := len(content), executable)
            self._append(head + content + bytes(-size % BLOCK))
        else:
            self._append(archives.header(name, 0, executable))
            for piece in pieces:
                digest.update(piece)
                size += len(piece)
                self._append(piece)
            self._append(bytes(-size % BLOCK))
            self._flush()
            self._write(start, head := archives.header(name, size, executable))
        self.places[name] = start + len(head), size
        return ("1" if executable else "0") + digest.hexdigest()

    def read(self, start: int, size: int) -> Iterator[bytes]:
        for at in range(start, start + size, PIECE):
            with self._turn:
                self._flush()
                self._file.seek(at)
                piece = self._file.read(min(PIECE, start + size - at))
            yield piece

    def _append(self, content: bytes) -> None:
        self._waiting.append(content)
        self.size += len(content)
        if self.size - self._written > PIECE:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            self._write(self._written, b"".join(self._waiting))
            self._waiting, self._written = [], self.size

    def _write(self, at: int, content: bytes) -> None:
        try:
            self._file.seek(at)
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            message = f"A copy of the code cannot be kept in {gettempdir()}: {error.strerror}."
            raise refusal("", message, "Make room there, or name another folder in TMPDIR.") from None


class Snapshot:
    """A file that had to be read was copied at once. Those known from an earlier `up` are copied by `freeze`."""

    def __init__(self, folder: Path = Path()) -> None:
        self.folder = folder
        self.listing: dict[str, str] = {}
        """By path from the folder, sorted: 1 or 0 for whether it is executable, and then its digest."""
        self.left_out: dict[str, str] = {}
        """Patterns for what the folder holds besides, each with the reason. A folder's ends with a slash."""
        self._copies, self._packing = _Copies(), threading.Lock()

    def add(self, name: str, executable: bool, pieces: Iterable[bytes]) -> None:
        self.listing[name] = self._copies.add(name, executable, pieces)

    @cached_property
    def digest(self) -> str:
        lines = (f"{name}\0{mark}\0" for name, mark in self.listing.items())
        return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()

    def is_executable(self, name: str) -> bool:
        return self.listing[name][0] == "1"

    def size_of(self, name: str) -> int:
        self.freeze()
        return self._copies.places[name][1]

    def read(self, name: str) -> bytes:
        """Raises Refusal, as `freeze` does."""
        with suppress(OSError):
            if hashlib.sha256(content := b"".join(self._pieces(name))).hexdigest() == self.listing[name][1:]:
                return content
        raise self._changed(name)

    def glance(self, name: str, most: int) -> bytes:
        """Empty if it has more bytes. It may have been edited since the snapshot was taken, unless that is frozen."""
        content = b""
        with suppress(OSError):
            for piece in self._pieces(name):
                if len(content := content + piece) > most:
                    return b""
        return content

    def freeze(self) -> None:
        """From now on no edit reaches it. Raises Refusal if one has."""
        if len(self._copies.places) < len(self.listing):
            whole = _Copies()
            for name, mark in self.listing.items():
                try:
                    if whole.add(name, mark[0] == "1", self._pieces(name)) != mark:
                        raise self._changed(name)
                except OSError:
                    raise self._changed(name) from None
            self._copies = whole

    def packed(self, *, travels: bool = True) -> Iterator[bytes]:
        """A tar.gz whose bytes depend on nothing but the files. A large one is compressed only if it `travels`."""
        self.freeze()
        size, checksum = self._copies.size, 0
        packer = zlib.compressobj(3 if travels or size <= SMALL else 0, wbits=-zlib.MAX_WBITS)
        yield _GZIP_HEADER
        for pieces in (self._copies.read(0, size), [ending := archives.ending(size)]):
            for piece in pieces:
                checksum = zlib.crc32(piece, checksum)
                yield packer.compress(piece)
        yield packer.flush() + checksum.to_bytes(4, "little") + (size + len(ending)).to_bytes(4, "little")

    @cached_property
    def archive(self) -> bytes:
        return b"".join(self.packed())

    def shipment(self) -> tuple[Iterator[bytes], int, str]:
        """The archive in pieces, with its size and digest. It is compressed once, and not kept in memory."""
        with self._packing:  # Each host has a thread, and cached_property has no lock from Python 3.12 on.
            copies, digest = self._compressed
        start, size = copies.places["archive"]
        return copies.read(start, size), size, digest

    @cached_property
    def _compressed(self) -> tuple[_Copies, str]:
        return (copies := _Copies()), copies.add("archive", False, self.packed())[1:]

    def _pieces(self, name: str) -> Iterable[bytes]:
        place = self._copies.places.get(name)
        return self._copies.read(*place) if place else pieces_of(f"{self.folder}/{name}")

    def _changed(self, name: str) -> Refusal:
        with suppress(OSError):
            _memory_of(self.folder).unlink()
        return refusal("", f"{self.folder / name} was changed while the code was being read.", "Try again.")


def take(folder: Path, project: Path, excluded: Collection[Path] = (), replaced: Collection[str] = ()) -> Snapshot:
    """Raises CodeError. Sizes are added up before anything is read."""
    found: list[CodeFile] = []
    walk, size, settled = Walk(excluded, replaced), 0, time.time_ns() - SETTLES_WITHIN
    for file in walk.files(folder, project):
        found.append(file)
        size += file.size
        if len(found) > MAX_FILES:
            most = _top((each.name, 1) for each in found)
            raise CodeError(f"holds more than {MAX_FILES:,} files, most of them in {most}.", _SLIMMING)
        if size > MAX_BYTES:
            most, largest = _top((each.name, each.size) for each in found), max(found, key=lambda each: each.size)
            culprit = f"Its largest file so far is {largest.name}, with {largest.size / (1 << 20):,.1f} MiB."
            raise CodeError(f"holds more than {MAX_BYTES >> 20} MiB, most of it in {most}. {culprit}", _SLIMMING)
    taken, is_large = Snapshot(folder), size + 2 * BLOCK * len(found) > SMALL
    taken.left_out = _in_short(walk.left_out)
    known, noted = read(_memory_of(folder)).get("digests", {}) if is_large else {}, {}
    with explained():
        for file in sorted(found):
            if mark := known.get(file.stamp):
                taken.listing[file.name] = mark
            else:
                try:
                    taken.add(file.name, file.executable, pieces_of(file.path))
                except FileNotFoundError:  # as an editor's or a build's temporary file may be by now
                    continue
            if file.changed_at < settled:
                noted[file.stamp] = taken.listing[file.name]
    if is_large and noted != known:
        remember(_memory_of(folder), {"digests": noted})
    return taken


def _memory_of(folder: Path) -> Path:
    return cache_folder() / "snapshots" / f"{system.fingerprint(str(folder))[:32]}.json"


def remember(file: Path, content: dict[str, object]) -> None:
    """Only the user may read digests: a file may hold a password."""
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write(file, content)


def unpacked(archive: bytes) -> Snapshot | None:
    """None for an archive that is empty or damaged."""
    found = Snapshot()
    with suppress(DamagedError):
        for name, executable, pieces in archives.members(io.BytesIO(archive)):
            if pieces is not None:
                found.add(name, executable, pieces)
        return found
    return None


def _in_short(left_out: dict[str, str]) -> dict[str, str]:
    """Many files of one kind in a folder become one pattern."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, reason in left_out.items():
        folder, _, own = name.rstrip("/").rpartition("/")
        kind = "/" if name.endswith("/") else os.path.splitext(own)[1]
        groups.setdefault((os.path.join(glob.escape(folder), f"*{kind}"), reason), []).append(name)
    patterns = {
        pattern: reason
        for (all_of_them, reason), names in groups.items()
        for pattern in (map(glob.escape, names) if len(names) <= _NAMED_ONE_BY_ONE else [all_of_them])
    }
    return dict(sorted(patterns.items(), key=lambda each: each[0].count("/"))[:_MOST_LEFT_OUT])


def _top(weights: Iterable[tuple[str, int]]) -> str:
    totals: Counter[str] = Counter()
    for name, weight in weights:
        totals[name.partition("/")[0]] += weight
    return totals.most_common(1)[0][0]
