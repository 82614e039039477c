"""What an entry of a volume's `files` stands for on this machine."""

import os
from collections.abc import Iterator
from pathlib import Path

from .links import Trail

TOO_MANY = "Pack them into archives, or put them on the volume yourself."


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
