"""The files on this machine that are to be on a volume."""

import json
import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from stat import S_ISDIR, S_ISREG
from typing import TYPE_CHECKING, Any, NamedTuple
from zlib import crc32

from ..folders import cache_folder
from ..node import system
from ..runs.links import Trail
from ..spec.problems import FROM_PROJECT, Problem, refusal

if TYPE_CHECKING:  # The provider of `local` does without the settings' models, which are slow to import.
    from ..spec.volume import Volume

MAX_FILES = 2_000_000
TOO_MANY = "Pack them into archives, or put them on the volume yourself."
_LARGE = 1 << 20


class File(NamedTuple):
    path: str
    size: int
    time: int
    changed: int
    """The inode, and then the time of any change to it, which no program can set back. Two files can share times."""
    mode: int
    digest: str
    """Empty if the file was not read."""

    @property
    def executable(self) -> bool:
        return bool(self.mode & 0o100)

    @property
    def mark(self) -> list[Any]:
        """What tells one version of it from another."""
        return [self.digest] if self.digest else [self.size, self.time, self.changed]


Files = dict[str, File]
"""By their names on the volume."""


def places(volume: "Volume", project: Path) -> dict[str, Path]:
    return {place: project / Path(source).expanduser() for place, source in volume.files.items()}


def portable(path: Path, project: Path) -> str:
    """For the state, which must survive a move of the project."""
    return os.path.relpath(path) if path.is_relative_to(project) else str(path)


def validate(volumes: Mapping[str, "Volume"], project: Path) -> Iterator[Problem]:
    for name, volume in volumes.items():
        for place, source in places(volume, project).items():
            if not os.path.exists(source):
                yield Problem(f"volumes.{name}.files.{place}", f"{volume.files[place]} does not exist.", FROM_PROJECT)


def _changed(about: os.stat_result) -> int:
    return about.st_ino * 10**19 + about.st_ctime_ns


def named(
    place: str, source: Path, skipped: tuple[Path, ...] = (), *, broken_links: bool = False
) -> Iterator[tuple[str, File]]:
    """Each file in a fixed order, with its name on the volume. Raises OSError.

    Links are followed, as data sets often consist of them. Left out are sockets and the like, links that lead in
    a circle, the `skipped` folders and, if they are allowed, `broken_links`.
    """

    def walk(folder: str, prefix: str, trail: Trail) -> Iterator[tuple[str, File]]:
        if Path(trail.folders[-1]) in skipped:
            return
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            for name in sorted(os.listdir(descriptor)):
                try:
                    about = os.stat(name, dir_fd=descriptor)
                except OSError as error:
                    if broken_links and os.path.islink(folder + name):
                        continue
                    raise OSError(error.errno, error.strerror, folder + name) from None
                if S_ISREG(mode := about.st_mode):
                    # File(...) takes twice as long.
                    values = (folder + name, about.st_size, about.st_mtime_ns, _changed(about), mode, "")
                    yield prefix + name, tuple.__new__(File, values)
                elif S_ISDIR(mode) and (inner := trail.into(folder + name)):
                    yield from walk(f"{folder}{name}/", f"{prefix}{name}/", inner)
        finally:
            os.close(descriptor)

    about = source.stat()
    if S_ISDIR(about.st_mode):
        return walk(os.path.join(source, ""), "" if place == "." else f"{place}/", Trail.at(source))
    file = File(str(source), about.st_size, about.st_mtime_ns, _changed(about), about.st_mode, "")
    return iter([(source.name if place == "." else place, file)] if S_ISREG(about.st_mode) else [])


def scan(
    volume: str, sources: Mapping[str, Path], read_up_to: float = math.inf, found: dict[str, Files] | None = None
) -> dict[str, Files]:
    """By place. Files of up to `read_up_to` bytes get a digest. `found` is from `listed`, if that was called early."""
    found = found or listed(volume, sources)
    with _reading(volume):
        for place, files in found.items():
            _add_digests(sources[place].absolute(), files, read_up_to)
            check_readable(volume, (file for file in files.values() if not file.digest))
    return found


def listed(volume: str, sources: Mapping[str, Path], **walk: Any) -> dict[str, Files]:
    """By place, with none read. `walk` holds options of `named`."""
    path, found = f"volumes.{volume}.files", dict[str, Files]()
    with _reading(volume):
        for place, source in sorted(sources.items()):
            taken, files = joined(found), dict(islice(named(place, source.absolute(), **walk), MAX_FILES + 1))
            both = taken.keys() & files.keys()
            if twice := min((name for name in both if taken[name].path != files[name].path), default=None):
                message = f"{taken[twice].path} and {files[twice].path} would both be {twice}."
                raise refusal(path, message, "Give one another place.")
            if len(taken) + len(files) - len(both) > MAX_FILES:
                raise refusal(path, f"it has more than {MAX_FILES:,} files.", TOO_MANY)
            found[place] = files
    return found


@contextmanager
def _reading(volume: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"{error.filename} cannot be read: {error.strerror}."
        raise refusal(f"volumes.{volume}.files", message, FROM_PROJECT) from None


def check_readable(volume: str, files: Iterable[File]) -> None:
    with _reading(volume):
        for file in files:
            if not os.access(file.path, os.R_OK):
                raise PermissionError(0, "Permission denied", file.path)


def outwait_tick(files: Iterable[File], scanned: float) -> None:
    """Call this before reading files. `scanned` is the monotonic time at which their scan ended.

    A file system's clock moves in ticks, and an edit within the tick of the one before leaves the times as they are.
    Once that tick is over, every edit is either in what is read, or shows in the next scan. Our own clock cannot
    tell whether it is over, since a share has another.
    """
    if fractions := {bool(file.changed % 10**9) for file in files}:
        time.sleep(max(0, scanned + (0.02 if any(fractions) else 2) - time.monotonic()))


def _add_digests(source: Path, files: Files, read_up_to: float) -> None:
    """Digests are remembered with each file's size and times, so a data set is read only once."""
    memory = cache_folder() / "digests" / f"{system.fingerprint(str(source))[:32]}.json"
    known: dict[str, list[Any]] = {}
    noted, unread, top, scanned = {}, {}, len(str(source)) + 1, time.monotonic()
    with suppress(OSError, ValueError, KeyError):
        known = json.loads(memory.read_text())["format-1"]
    for name, file in files.items():
        path, size, modified, changed, mode, _ = file
        entry = known.get(key := path[top:] or ".")
        if entry and entry[1:] == [size, modified, changed]:
            noted[key] = entry
            if size <= read_up_to:
                files[name] = tuple.__new__(File, (path, size, modified, changed, mode, entry[0]))
        elif size <= read_up_to:
            unread[name] = file
    outwait_tick(unread.values(), scanned)
    with ThreadPoolExecutor(2) as pool:
        # For small files, threads would only fight over Python's lock.
        large = {name: pool.submit(system.digest_of, file.path) for name, file in unread.items() if file.size > _LARGE}
        try:
            for name, file in sorted(unread.items(), key=lambda each: each[0] in large):
                digest = large[name].result() if name in large else system.digest_of(file.path)
                files[name], noted[file.path[top:] or "."] = File(*file[:-1], digest), [digest, *file.mark]
        finally:
            pool.shutdown(cancel_futures=True)
    if unread or len(noted) != len(known):
        with suppress(OSError):
            memory.parent.mkdir(parents=True, exist_ok=True)
            system.write_text(memory, json.dumps({"format-1": noted}), 0o600)


def joined(by_place: Mapping[str, Files]) -> Files:
    files: Files = {}
    for each in by_place.values():
        files |= each
    return files


def digests(files: Files) -> dict[str, str]:
    """For a diff. Of a file that was not read, that of its size and time."""
    return {name: file.digest or f"{crc32(b'%d %d' % file[1:3]):08x}" for name, file in files.items()}
