"""What an entry of a volume's `files` stands for on this machine."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from .links import Trail

TOO_MANY = "Pack them into archives, or put them on the volume yourself."


def named(
    place: str, source: Path, skipped: tuple[Path, ...] = (), *, broken_links: bool = False
) -> Iterator[tuple[str, Path]]:
    """Each file in a fixed order, with its name on the volume. Raises OSError.

    Links are followed, as data sets often consist of them. Left out are sockets and the like, links that lead in
    a circle, the `skipped` folders and, if they are allowed, `broken_links`.
    """
    source.stat()
    for file in _walk(source, Trail.at(source), skipped, broken_links):
        name = PurePosixPath(place, file.relative_to(source))
        yield (str(name) if name.name else source.name), file


def _walk(path: Path, trail: Trail, skipped: tuple[Path, ...], broken_links: bool) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in skipped:
        for child in sorted(path.iterdir()):
            if inner := trail.into(child) if child.is_dir() else trail:
                yield from _walk(child, inner, skipped, broken_links)
    elif path.is_symlink() and not broken_links:
        path.stat()
