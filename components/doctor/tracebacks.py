"""Collects Python tracebacks from a log in which the lines of several ranks are mixed."""

import re
from dataclasses import dataclass, field

from .prefixes import Writer, without_time, writer_of

START = "Traceback (most recent call last):"
MAX_LINES = 60
WIDEST = 400
# How far a traceback's lines may lie apart, with other ranks' in between.
PATIENCE_LINES = 2000
MESSAGE_LINES = 6
_CHAINING = ("During handling of the above exception", "The above exception was the direct cause")
_SURVIVED = ("Exception ignored", "--- Logging error ---")
_LAUNCHERS = re.compile(r"\bRank (\d+) on (node \d+) .*:$")
_OTHERS = re.compile(r"\[(rank|default)\d+\]:")


@dataclass
class Traceback:
    number: int
    """Of the line at which it starts."""
    prefix: str
    writer: Writer
    lines: list[str] = field(default_factory=lambda: [START])
    exception: str = ""
    """The last of its chain."""
    message: list[str] = field(default_factory=list)
    """The lines after the exception, which may be the rest of its message or anything else."""
    is_chained: bool = False
    heard_at: int = 0


class Collector:
    def __init__(self) -> None:
        self.found: list[Traceback] = []
        self._open: dict[str, Traceback] = {}
        self._before = ""

    @property
    def is_busy(self) -> bool:
        return bool(self._open)

    def feed(self, number: int, written: str) -> Traceback | None:
        """Returns the traceback that the line is part of."""
        before, self._before = self._before, written
        if not self._open and START not in written:
            return None
        line = without_time(written)
        if START in line:
            return self._start(number, line, before)
        self._open = {prefix: each for prefix, each in self._open.items() if number - each.heard_at < PATIENCE_LINES}
        fitting = [prefix for prefix in self._open if line.startswith(prefix) or line.rstrip() == prefix.rstrip()]
        if not fitting or _OTHERS.match(text := line[len(prefix := max(fitting, key=len)) :].rstrip()):
            return None
        return self._continue(self._open[prefix], number, text)

    def _start(self, number: int, line: str, before: str) -> Traceback:
        prefix = line.partition(START)[0]
        is_workers = prefix.endswith("Original ")
        prefix = prefix.removesuffix("Original ")
        current = self._open.get(prefix)
        if current and (current.is_chained or is_workers):
            current.lines += [*current.message, START]
            current.exception, current.message, current.is_chained = "", [], False
        else:
            # The launcher repeats the first failure in every node's log, after a line that says whose it is.
            named = _LAUNCHERS.search(before)
            writer = Writer(int(named[1]), named[2]) if named else writer_of(line)
            current = self._open[prefix] = Traceback(number, prefix, writer)
            if not any(mark in before for mark in _SURVIVED):
                self.found.append(current)
        current.heard_at = number
        return current

    def _continue(self, current: Traceback, number: int, text: str) -> Traceback | None:
        current.heard_at = number
        if current.exception:
            current.is_chained = current.is_chained or text.startswith(_CHAINING)
            if len(current.message) >= MESSAGE_LINES + 3 * current.is_chained:
                del self._open[current.prefix]
                return None
            current.message.append(text)
        elif text.startswith(" ") or re.match(r"[A-Za-z_][\w.]*(: |:?$)", text):
            current.exception = "" if text.startswith(" ") else text
            current.lines.append(text[:WIDEST])
            del current.lines[1:-MAX_LINES]
        return current
