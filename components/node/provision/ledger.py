"""What trainup has changed on this host, for all stacks together, so that it can be undone.

Only root reads or writes it, and only while holding the host's lock.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable

from . import system
from .system import Json

FILE = Path("/var/lib/trainup/ledger.json")


def get(key: str) -> Any:
    return _entries().get(key)


def put(key: str, value: object) -> None:
    """Store an entry; None removes it, and the last one takes the ledger with it."""
    before = _entries()
    entries = {name: each for name, each in {**before, key: value}.items() if each is not None}
    if entries == before:
        return
    if entries:
        system.make_folders(FILE.parent, 0o700)
        system.store(FILE, {"entries": entries})
    else:
        system.delete(FILE)
        system.remove_empty([FILE.parent])


def _entries() -> Json:
    entries: Json = (system.load(FILE) or {}).get("entries", {})
    return entries


def edit(path: str, text: str) -> None:
    """Write a file of the user's, first noting how it was."""
    if get(f"file {path}") is None:
        folders = system.make_folders(Path(path).parent)
        put(f"file {path}", {"original": system.read_text(path), "folders": folders})
    system.make_folders(Path(path).parent)
    system.write_text(path, text)


def hand_back(path: str, text: str, same: Callable[[str, str], bool]) -> None:
    """End our edits. `text` is the file without them, with whatever the user has changed since.

    If that means the same as the original, the original comes back byte for byte.
    """
    noted = get(f"file {path}")
    if noted and same(text, noted["original"] or ""):
        if noted["original"] is None:
            system.delete(path)
            system.remove_empty(noted["folders"])
        elif Path(path).parent.exists():
            system.write_text(path, noted["original"])
    elif Path(path).exists() and system.read_text(path) != text:
        system.write_text(path, text)
    put(f"file {path}", None)
