"""Lists a run's folders in such a way that its launcher does not take that for the job's own doing."""

from __future__ import annotations

import os
from collections import deque
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Callable, Iterator

MANIFEST = ".trainup-code.json"
"""In the working folder. While it is open, the listing of a folder there is trainup's."""


def entries(top: str, folder: str = "", most: int | None = None) -> list[os.DirEntry[str]]:
    with ExitStack() as marked:
        with suppress(OSError):
            marked.enter_context(open(os.path.join(top, MANIFEST), "rb"))
        listing = os.scandir(os.path.join(top, folder))
    with listing:
        return list(islice(listing, most))


def files(
    top: str, widest: int | None = None, enters: Callable[[str], object] = bool, *, is_strict: bool = False
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """All but folders, by their names from `top`, the shallow ones first. No link is followed."""
    waiting = deque([""])
    while waiting:
        folder, found = waiting.popleft(), []
        with suppress(FileNotFoundError if is_strict else OSError):
            found = entries(top, folder, widest)
        for entry in found:
            if not entry.is_dir(follow_symlinks=False):
                yield folder + entry.name, entry
            elif enters(entry.name):
                waiting.append(f"{folder}{entry.name}/")
