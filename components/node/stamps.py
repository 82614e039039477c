"""The sizes and times of a volume's files, by which a ledger tells that a copy was changed.

As a script, with a volume and its ledger as arguments, it prints the names of such copies. So it imports little.
"""

from __future__ import annotations

import gc
import json
import os
import sys
from contextlib import suppress
from stat import S_ISDIR, S_ISREG
from typing import Any, Iterable, Iterator, Mapping

# In place of a size and a time.
FOLDER, NO_FILE = [-1, 0], [-2, 0]


def stamps_of(root: str, names: Iterable[str]) -> Iterator[tuple[str, list[int] | None]]:
    """Each name with its size and time, or with None if there is nothing."""
    try:
        top = os.open(root, os.O_RDONLY)
    except FileNotFoundError:
        yield from ((name, None) for name in names)
        return
    absent = ""
    try:
        for name in names:
            if absent and name.startswith(absent):
                yield name, None
                continue
            try:
                about = os.stat(name, dir_fd=top)
            except (FileNotFoundError, NotADirectoryError):
                folder = name[: name.rfind("/") + 1]
                absent = "" if os.path.isdir(f"{root}/{folder}") else folder
                yield name, NO_FILE if os.path.islink(f"{root}/{name}") else None
                continue
            if S_ISREG(about.st_mode):
                yield name, [about.st_size, about.st_mtime_ns]
            else:
                yield name, FOLDER if S_ISDIR(about.st_mode) else NO_FILE
    finally:
        os.close(top)


def touched(root: str, ledger: Mapping[str, list[Any]]) -> list[str]:
    """The copies that are gone, or no longer as the ledger has them."""
    return [name for (name, stamp), entry in zip(stamps_of(root, ledger), ledger.values()) if entry[-2:] != stamp]


def entries_in(ledger: str) -> dict[str, list[Any]]:
    """Of a ledger of `local`, where each line amends those before it. A kill may have cut one short."""
    entries: dict[str, list[Any]] = {}
    with suppress(FileNotFoundError), open(ledger, "rb") as file:
        for line in file.read().split(b"\n"):
            with suppress(ValueError, KeyError):
                entries.update(json.loads(line)["files"])
    return entries


if __name__ == "__main__":
    gc.disable()
    print(json.dumps(touched(sys.argv[1], entries_in(sys.argv[2]))))
