"""Who wrote a line, from what launchers and log collectors put before it."""

import re
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Writer:
    rank: int | None = None
    host: str | None = None

    def __or__(self, other: "Writer") -> "Writer":
        return Writer(other.rank if self.rank is None else self.rank, self.host or other.host)


def without_time(line: str) -> str:
    return _TIME.sub("", line[:200], count=1) + line[200:]


def writer_of(line: str) -> Writer:
    start = without_time(line[:300])
    rank, host = _RANKS.search(start), _HOSTS.search(start)
    return Writer(int(rank[rank.lastindex or 0]) if rank else None, host[host.lastindex or 0] if host else None)
