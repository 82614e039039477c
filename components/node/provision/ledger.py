"""What trainup has changed on this host, for all stacks together, so that it can be undone.

Only root reads or writes it, and only while holding the host's lock.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Callable

from .. import system
from ..protocol import Json
from ..system import HostError

FILE = Path("/var/lib/trainup/ledger.json")
_BEGIN, _END = "# BEGIN trainup ", "# END trainup "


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


def restore(path: str, text: str, same: Callable[[str, str], bool]) -> None:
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


def _span(path: str, text: str, owner: str) -> tuple[int, int] | None:
    patterns = (f"^{re.escape(mark + owner)}[ \t]*\r?(\n|\\Z)" for mark in (_BEGIN, _END))
    begin, end = (re.search(each, text, re.MULTILINE) for each in patterns)
    if not begin and not end:
        return None
    if not begin or not end or end.start() < begin.start():
        raise HostError(
            f"{path} has lost one of the two comments around trainup's lines for {owner}.",
            "Delete what is left of those lines, and try again.",
        )
    return begin.start(), end.end()


def _with_block(path: str, owner: str, lines: str) -> str:
    """The file's text as it would be with this block."""
    text = system.read_text(path) or ""
    block = f"{_BEGIN}{owner}\n{lines}\n{_END}{owner}\n"
    span = _span(path, text, owner)
    if span:
        return text[: span[0]] + block + text[span[1] :]
    return text + ("\n" if text and not text.endswith("\n") else "") + block


def without_block(path: str, owner: str) -> str:
    text = system.read_text(path) or ""
    span = _span(path, text, owner)
    return text[: span[0]] + text[span[1] :] if span else text


def has_block(path: str, owner: str, lines: str) -> bool:
    return _with_block(path, owner, lines) == system.read_text(path)


def put_block(path: str, owner: str, lines: str) -> bool:
    """Keep our lines in a file of the user's, between two comments that name their owner. Return if it changed."""
    if has_block(path, owner, lines):
        return False
    edit(path, _with_block(path, owner, lines))
    return True


def remove_block(path: str, owner: str) -> None:
    text = without_block(path, owner)
    if _BEGIN not in text:
        restore(path, text, lambda now, original: now in (original, original + "\n"))
    elif text != system.read_text(path):
        edit(path, text)
