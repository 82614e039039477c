"""Tells why an attempt failed: the rank that failed first, and not the peers that only noticed."""

from __future__ import annotations

import os
import re
import signal
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Mapping

from ...errors import listing
from ...protocol import Json

# How much a failure says about the cause, most first.
ORIGINAL, SUSPECT, ECHO = 0, 1, 2

TRACEBACK = "Traceback (most recent call last):"
RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?")
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")
_LONGEST = 6000
TIMEOUT = r"Timed out waiting \d+ms for (send|recv)|Watchdog caught collective operation timeout"
_ECHO = re.compile(
    r"Connection (closed|reset) by (remote )?peer|(Read|Write) error \[|writev? \[.*\]:\d+: |connectFullMesh"
    rf"|{TIMEOUT}|Application timeout caused pair closure|Socket (closed|Timeout)|ncclRemoteError|remote process exited"
    r"|NCCL communicator was aborted|DistNetworkError|DistStoreError|[Ff]ailed to recv, got 0 bytes"
    r"|RuntimeError: Broken pipe|failed to pass monitoredBarrier"
)
# The same words come from any socket, such as that of a download.
_PYTHONS_OWN = re.compile(r"\[Errno \d+\] Connection reset by peer|ConnectionResetError\(.*")
_MISSING = re.compile(r"No such file|not found|NotFound|does not exist|can't open|[Cc]an(no|')t find|[Cc]ould not find")
_MODULE = re.compile(r"No module named '([\w.]+)'")
_WORD = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s'":,]+)""")


def _continues_a_chain(before: list[str]) -> bool:
    """Whether a traceback after these lines belongs with the one before it."""
    return any(line.startswith(_CHAINED) for line in before[-2:])


def last_traceback(lines: list[str]) -> list[str]:
    """With the exceptions that led to it. The summary that a command's own torchrun adds is left out."""
    starts = [index for index, line in enumerate(lines) if line.endswith(TRACEBACK)]
    end = len(lines)
    if starts and any("ChildFailedError" in line for line in lines[starts[-1] :]):
        end = starts.pop()
    while len(starts) > 1 and _continues_a_chain(lines[: starts[-1]]):
        starts.pop()
    return lines[starts[-1] : end] if starts else []


def _shorten(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 3]}\n[...]\n{text[-_LONGEST * 2 // 3 :]}"


def ending(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-code).name}"
    return f"was killed by signal {-code}"


def is_echo(words: str) -> bool:
    """Whether the process has only noticed that a peer is gone or late."""
    return bool(_ECHO.search(_PYTHONS_OWN.sub("", words)))


def failure(headline: str, lines: list[str], age: float, code: int | None = None) -> Json:
    """`lines` are a process's last words. It failed `age` seconds ago: machines' clocks need not agree."""
    killed = code in (-signal.SIGKILL, 128 + signal.SIGKILL)
    traceback = [] if code == -signal.SIGKILL else last_traceback(lines)
    words = "\n".join(traceback or lines[-15:]).strip("\n")
    if killed:
        headline += ". Unless somebody killed it, the machine or container ran out of memory"
    lead_in = ":\n" if traceback else ". Its last output:\n"
    text = headline + (lead_in + _shorten(words) if words else ".")
    return {"weight": ECHO if not killed and is_echo(words) else ORIGINAL, "age": age, "text": text}


def first(failures: list[Json]) -> Json:
    return min(failures, key=lambda each: (each["weight"], each["at"]))


def told(failure: Json, succeeded: list[str]) -> str:
    """`succeeded` are those that exited with code 0. They are the cause where the others only missed them."""
    return (f"{left_early(succeeded)}\n" if succeeded and failure["weight"] == ECHO else "") + str(failure["text"])


def left_early(succeeded: list[str]) -> str:
    return f"{listing(succeeded)} exited with code 0 while other ranks were still at work."


def missing_file(failure: str, left_out: Mapping[str, str], workdir: str) -> str:
    """Says so if the failure is about a file that was not shipped. `left_out` has the reason by pattern."""
    names = []
    for line in failure.splitlines()[::-1] if left_out else ():
        for module in _MODULE.findall(line):
            names += [module.replace(".", "/") + ending for ending in ("", ".py")]
        if _MISSING.search(line):
            names += ["".join(groups) for groups in _WORD.findall(line)]
    for name in names:
        path = os.path.relpath(os.path.realpath(os.path.join(workdir, name)), os.path.realpath(workdir))
        if os.path.lexists(os.path.join(workdir, path)):
            continue
        for pattern, reason in left_out.items():
            # A folder that holds nothing but what was left out is missing too.
            is_inside = pattern.endswith("/") and fnmatchcase(path, f"{pattern}*")
            if is_inside or fnmatchcase(path, pattern) or pattern.startswith(f"{path}/"):
                return f"{path} was left out of the job's code, since {reason}.\n"
    return ""
