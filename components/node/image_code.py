"""A job that ships no code may have it in its image. It is brought into the working folder, where writing lasts."""

from __future__ import annotations

import os
import tarfile
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

_SYSTEM = "bin boot dev etc home lib lib32 lib64 libx32 media mnt opt proc root run sbin srv sys tmp trainup usr var"
_MOST_ENTRIES = 5000
_MOST_BYTES = 64 << 20
_WIDEST = 500


def pack(folder: Path, archive: Path, image: Path = Path("/")) -> dict[str, str]:
    """Return links for what is not copied: a volume, an environment, a large file, a folder of very many."""
    links, entries, room = {}, 0, _MOST_BYTES
    waiting = deque(each for each in _entries(folder) if folder != image or each.name not in _SYSTEM.split())
    with tarfile.open(archive, "w") as packed:
        while waiting:
            path = waiting.popleft()
            name, about, entries = str(path.relative_to(folder)), path.stat(), entries + 1
            is_plain = not path.is_symlink() and os.access(path, os.R_OK) and not _is_mounted(path, image)
            inside = _entries(path) if is_plain and path.is_dir() else []
            is_environment = any(each.name in ("pyvenv.cfg", "conda-meta") for each in inside)
            fits = len(inside) <= min(_WIDEST, _MOST_ENTRIES - entries - len(waiting)) or not inside
            if is_plain and path.is_dir() and fits and not is_environment:
                packed.add(path, name, recursive=False)
                waiting += inside
            elif is_plain and path.is_file() and about.st_size <= room // 4:
                packed.add(path, name)
                room -= about.st_size
            else:
                links[name] = str(path)
    return links


def _entries(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(each for each in islice(folder.iterdir(), _MOST_ENTRIES) if os.path.exists(each))
    return []


def _is_mounted(path: Path, image: Path) -> bool:
    """By its folder, since an overlay may give a file the device of its layer."""
    return (path if path.is_dir() else path.parent).stat().st_dev != image.stat().st_dev
