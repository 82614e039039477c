"""Our lines in a text file of the user's, kept between two comments that name their owner."""

from __future__ import annotations

import re

from . import ledger, system
from .system import HostError

_BEGIN, _END = "# BEGIN trainup ", "# END trainup "


def _span(path: str, text: str, owner: str) -> tuple[int, int] | None:
    begin, end = (
        re.search(f"^{re.escape(mark + owner)}[ \t]*\r?(\n|\\Z)", text, re.MULTILINE) for mark in (_BEGIN, _END)
    )
    if not begin and not end:
        return None
    if not begin or not end or end.start() < begin.start():
        raise HostError(
            f"{path} has lost one of the two comments around trainup's lines for {owner}.",
            "Delete what is left of those lines, and try again.",
        )
    return begin.start(), end.end()


def merged(path: str, owner: str, lines: str) -> str:
    """The file's text as it would be with this block."""
    text = system.read_text(path) or ""
    block = f"{_BEGIN}{owner}\n{lines}\n{_END}{owner}\n"
    span = _span(path, text, owner)
    if span:
        return text[: span[0]] + block + text[span[1] :]
    return text + ("\n" if text and not text.endswith("\n") else "") + block


def without(path: str, owner: str) -> str:
    text = system.read_text(path) or ""
    span = _span(path, text, owner)
    return text[: span[0]] + text[span[1] :] if span else text


def holds(path: str, owner: str, lines: str) -> bool:
    return merged(path, owner, lines) == system.read_text(path)


def put(path: str, owner: str, lines: str) -> bool:
    """Return whether the file changed."""
    if holds(path, owner, lines):
        return False
    ledger.edit(path, merged(path, owner, lines))
    return True


def remove(path: str, owner: str) -> None:
    text = without(path, owner)
    if _BEGIN not in text:
        ledger.hand_back(path, text, lambda now, original: now in (original, original + "\n"))
    elif text != system.read_text(path):
        ledger.edit(path, text)
