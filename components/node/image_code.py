"""A job that ships no code may have it in its image. It is brought into the working folder, where writing lasts."""

from __future__ import annotations

import os
import tarfile
from itertools import islice
from pathlib import Path

_SYSTEM = "bin boot dev etc home lib lib32 lib64 libx32 media mnt opt proc root run sbin srv sys tmp trainup usr var"
_MOST_FILES = 5000
_MOST_BYTES = 64 << 20


def pack(folder: Path, archive: Path, image: Path = Path("/")) -> dict[str, str]:
    """Return links for what is not copied: a volume, a data set, an environment."""
    links = {}
    with tarfile.open(archive, "w") as packed:
        for entry in sorted(folder.iterdir()) if os.access(folder, os.R_OK) else ():
            if not os.path.exists(entry) or (folder == image and entry.name in _SYSTEM.split()):
                continue
            if _is_small_and_plain(entry, image.stat().st_dev):
                packed.add(entry, entry.name)
            else:
                links[entry.name] = str(entry)
    return links


def _is_small_and_plain(entry: Path, image: int) -> bool:
    paths = [entry, *islice(entry.rglob("*"), _MOST_FILES)]
    if len(paths) > _MOST_FILES or any(path.is_symlink() or not os.access(path, os.R_OK) for path in paths):
        return False
    is_mounted = any(path.stat().st_dev != image for path in (entry.parent, *paths) if path.is_dir())
    return not is_mounted and sum(path.stat().st_size for path in paths if path.is_file()) <= _MOST_BYTES
