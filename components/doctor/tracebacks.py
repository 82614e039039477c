"""Tells apart the ranks whose lines are mixed in a log, by what stands before each, and collects their tracebacks."""

import re
from dataclasses import dataclass, field

_TIME = re.compile(r"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?\]? ?")
_RANKS = re.compile(
    r"\[rank(\d+)\]"  # torch
    r"|\[(?:\S{1,80},)?(\d+)\]<std(?:err|out)>"  # Open MPI and Horovod
    r"|\[(?:PG .{0,60}?)?Rank (\d+)\]"  # NCCL's watchdog
    r"|^\s*(\d{1,5}): "  # srun --label
    r"|\b[Rr]ank (\d+) (?:on|\()"  # trainup
)
_HOSTS = re.compile(
    r"^(?:\S+@)?(node \d+|[\w.-]+) +\| "  # trainup, compose and swarm
    r"|^\[pod/([\w.-]+)/"  # kubectl --prefix
    r"|([\w.-]{1,253}):\d+:\d+ \[\d+\] .*?NCCL "  # NCCL
    r"|^(?!\d+:)([\w.-]+): (?=\[rank\d|Traceback)"  # pdsh
)
START = "Traceback (most recent call last):"
MAX_LINES = 60
WIDEST = 400
# How far a traceback's lines may lie apart, with other ranks' in between.
MAX_GAP = 2000
MESSAGE_LINES = 6
_CHAINING = ("During handling of the above exception", "The above exception was the direct cause")
_SURVIVED = ("Exception ignored", "--- Logging error ---")
_LAUNCHERS = re.compile(r"\bRank (\d+) on (node \d+) .*:$")
_OTHERS = re.compile(r"\[(rank|default)\d+\]:")


@dataclass(frozen=True)
class Writer:
    rank: int | None = None
    host: str | None = None

    def __or__(self, other: "Writer") -> "Writer":
        return Writer(other.rank if self.rank is None else self.rank, self.host or other.host)


def _without_time(line: str) -> str:
    return _TIME.sub("", line[:200], count=1) + line[200:]


def writer_of(line: str) -> Writer:
    start = _without_time(line[:300])
    rank, host = _RANKS.search(start), _HOSTS.search(start)
    return Writer(int(rank[rank.lastindex or 0]) if rank else None, host[host.lastindex or 0] if host else None)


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
    last_line: int = 0


class Collector:
    def __init__(self) -> None:
        self.found: list[Traceback] = []
        self.open: dict[str, Traceback] = {}
        self._before = ""

    def feed(self, number: int, written: str) -> Traceback | None:
        """Returns the traceback that the line is part of."""
        before, self._before = self._before, written
        if not self.open and START not in written:
            return None
        line = _without_time(written)
        if START in line:
            return self._start(number, line, before)
        self.open = {prefix: each for prefix, each in self.open.items() if number - each.last_line < MAX_GAP}
        fitting = [prefix for prefix in self.open if line.startswith(prefix) or line.rstrip() == prefix.rstrip()]
        if not fitting or _OTHERS.match(text := line[len(prefix := max(fitting, key=len)) :].rstrip()):
            return None
        return self._continue(self.open[prefix], number, text)

    def _start(self, number: int, line: str, before: str) -> Traceback:
        prefix = line.partition(START)[0]
        is_workers = prefix.endswith("Original ")
        prefix = prefix.removesuffix("Original ")
        current = self.open.get(prefix)
        if current and (current.is_chained or is_workers):
            current.lines += [*current.message, START]
            current.exception, current.message, current.is_chained = "", [], False
        else:
            # The launcher repeats the first failure in every node's log, after a line that says whose it is.
            named = _LAUNCHERS.search(before)
            writer = Writer(int(named[1]), named[2]) if named else writer_of(line)
            current = self.open[prefix] = Traceback(number, prefix, writer)
            if not any(mark in before for mark in _SURVIVED):
                self.found.append(current)
        current.last_line = number
        return current

    def _continue(self, current: Traceback, number: int, text: str) -> Traceback | None:
        current.last_line = number
        if current.exception:
            current.is_chained = current.is_chained or text.startswith(_CHAINING)
            if len(current.message) >= MESSAGE_LINES + 3 * current.is_chained:
                del self.open[current.prefix]
                return None
            current.message.append(text)
        elif text.startswith(" ") or re.match(r"[A-Za-z_][\w.]*(: |:?$)", text):
            current.exception = "" if text.startswith(" ") else text
            current.lines.append(text[:WIDEST])
            del current.lines[1:-MAX_LINES]
        return current
