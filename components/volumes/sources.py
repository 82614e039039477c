"""The files on this machine that are to be on a volume."""

import json
import math
import os
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from ..folders import cache_folder
from ..node import system
from ..runs.links import Trail
from ..spec.problems import FROM_PROJECT, Problem, refusal
from ..spec.volume import Volume

MAX_FILES = 2_000_000
TOO_MANY = "Pack them into archives, or put them on the volume yourself."


class File(NamedTuple):
    path: Path
    size: int
    time: int
    executable: bool
    digest: str
    """Empty if the file was not read."""

    @property
    def mark(self) -> list[Any]:
        """What tells one version of it from another."""
        return [self.digest] if self.digest else [self.size, self.time]


Files = dict[str, File]
"""By their names on the volume."""


def places(volume: Volume, project: Path) -> dict[str, Path]:
    return {place: project / Path(source).expanduser() for place, source in volume.files.items()}


def portable(path: Path, project: Path) -> str:
    """For the state, which must survive a move of the project."""
    return os.path.relpath(path) if path.is_relative_to(project) else str(path)


def validate(volumes: Mapping[str, Volume], project: Path) -> Iterator[Problem]:
    for name, volume in volumes.items():
        for place, source in places(volume, project).items():
            if not os.path.exists(source):
                yield Problem(f"volumes.{name}.files.{place}", f"{volume.files[place]} does not exist.", FROM_PROJECT)


def named(
    place: str, source: Path, skipped: tuple[Path, ...] = (), *, broken_links: bool = False
) -> Iterator[tuple[str, Path]]:
    """Each file in a fixed order, with its name on the volume. Raises OSError.

    Links are followed, as data sets often consist of them. Left out are sockets and the like, links that lead in
    a circle, the `skipped` folders and, if they are allowed, `broken_links`.
    """

    def walk(folder: Path, prefix: str, trail: Trail) -> Iterator[tuple[str, Path]]:
        entries = () if Path(trail.folders[-1]) in skipped else os.scandir(folder)
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.is_symlink() and broken_links and not os.path.exists(entry):
                continue
            if entry.is_file():
                yield prefix + entry.name, folder / entry.name
            elif not entry.is_dir():
                entry.stat()
            elif inner := trail.into(entry):
                yield from walk(folder / entry.name, f"{prefix}{entry.name}/", inner)

    source.stat()
    if source.is_dir():
        yield from walk(source, "" if place == "." else f"{place}/", Trail.at(source))
    elif source.is_file():
        yield source.name if place == "." else place, source


def scan(volume: str, sources: Mapping[str, Path], read_up_to: float = math.inf, **walk: Any) -> dict[str, Files]:
    """By place. Files of up to `read_up_to` bytes get a digest. `walk` holds options of `named`."""
    path, found, taken = f"volumes.{volume}.files", {}, dict[str, Path]()
    try:
        for place, source in sorted(sources.items()):
            found[place] = dict(islice(named(place, source.absolute(), **walk), MAX_FILES + 1))
            if twice := next((name for name, file in found[place].items() if taken.get(name, file) != file), None):
                message = f"{taken[twice]} and {found[place][twice]} would both be {twice}."
                raise refusal(path, message, "Give one another place.")
            taken |= found[place]
            if len(taken) > MAX_FILES:
                raise refusal(path, f"it has more than {MAX_FILES:,} files.", TOO_MANY)
        return {place: _measured(sources[place].absolute(), files, read_up_to) for place, files in found.items()}
    except OSError as error:
        raise refusal(path, f"{error.filename} cannot be read: {error.strerror}.", FROM_PROJECT) from None


def _measured(source: Path, paths: Mapping[str, Path], read_up_to: float) -> Files:
    """Digests are remembered with each file's size and times, so a data set is read only once."""
    memory = cache_folder() / "digests" / f"{system.fingerprint(str(source))[:32]}.json"
    known: dict[str, list[Any]] = {}
    noted, files, top = {}, {}, len(str(source)) + 1
    with suppress(OSError, ValueError, KeyError):
        known = json.loads(memory.read_text())["format-1"] if read_up_to >= 0 else {}
    for name, path in paths.items():
        about, key, digest = path.stat(), str(path)[top:] or ".", ""
        if not os.access(path, os.R_OK):
            raise PermissionError(0, "Permission denied", str(path))
        stamp = [about.st_size, about.st_mtime_ns, about.st_ctime_ns]
        if known.get(key, [])[1:] == stamp:
            noted[key] = known[key]
        if about.st_size <= read_up_to:
            digest = noted[key][0] if key in noted else system.digest_of(path)
            noted[key] = [digest, *stamp]
        files[name] = File(path, about.st_size, about.st_mtime_ns, bool(about.st_mode & stat.S_IXUSR), digest)
    if noted != known:
        with suppress(OSError):
            memory.parent.mkdir(parents=True, exist_ok=True)
            system.write_text(memory, json.dumps({"format-1": noted}), 0o600)
    return files


def joined(by_place: Mapping[str, Files]) -> Files:
    return {name: file for files in by_place.values() for name, file in files.items()}


def digests(files: Files) -> dict[str, str]:
    """For a diff. Of a file that was not read, that of its size and time."""
    return {name: file.digest or f"{crc32(b'%d %d' % (file.size, file.time)):08x}" for name, file in files.items()}
