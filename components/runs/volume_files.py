"""What an entry of a volume's `files` stands for on this machine."""

import stat
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

TOO_MANY = "Pack them into archives, or put them on the volume yourself."


def named(
    place: str, source: Path, skipped: tuple[Path, ...] = (), *, broken_links: bool = False
) -> Iterator[tuple[str, Path]]:
    """Each file in a fixed order, with its name on the volume. Raises OSError.

    Links are followed, as data sets often consist of them. Left out are sockets and the like, links to a folder that
    holds them, the `skipped` folders and, if they are allowed, `broken_links`.
    """
    source.stat()
    for file in _walk(source, skipped, broken_links):
        name = PurePosixPath(place, file.relative_to(source))
        yield (str(name) if name.name else source.name), file


def _walk(path: Path, skipped: tuple[Path, ...], broken_links: bool) -> Iterator[Path]:
    if broken_links and not path.exists():
        return
    mode = path.stat().st_mode
    if stat.S_ISREG(mode):
        yield path
    elif stat.S_ISDIR(mode) and (real := path.resolve()) not in skipped:
        for child in sorted(path.iterdir()):
            yield from _walk(child, (*skipped, real), broken_links)
