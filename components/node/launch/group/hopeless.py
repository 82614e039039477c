"""Tells the failures that another attempt would only repeat. In doubt there is hope: a restart costs little."""

from __future__ import annotations

import re
import time
import zlib
from contextlib import suppress
from itertools import islice
from typing import Iterator

from ... import store, system, walking
from ...errors import DamagedError
from ...protocol import Json, LaunchRequest
from ..context import NodeContext
from . import causes

_EXCEPTION = re.compile(r"[\w.]+(Error|Exception|Interrupt|Exit)\b")
_BROKEN_CODE = re.compile(r"(ModuleNotFound|Import|Syntax|Indentation|Tab)Error\b")
# As Python itself, argparse, click, absl, Fire, Hydra and Transformers say it.
_REFUSED = re.compile(
    r"python[\d.]*: (can't open file|No module named)|^(Syntax|Indentation|Tab)Error: "
    r"|: error: (unrecognized arguments|argument |the following arguments|one of the arguments|ambiguous option)"
    r"|^Error: (No such option|Missing (option|argument)|Invalid value for)|^FATAL Flags parsing error"
    r"|^ERROR: Could not consume arg|^Could not override '|^ValueError: Some specified arguments are not used",
    re.MULTILINE,
)
# What differs between two attempts that do the same: clocks, speeds, process ids and addresses.
_INCIDENTAL = re.compile(r"[IWE]\d{4} [\d:.]+ +\d+|\d+([-:.,/T]\d+)*[:.]\d+|0x[0-9a-f]+|(?i:pid|port|process)\W*\d+")
_LOGS = re.compile(r".*(tfevents.*|\.(log|pyc|wandb))|\.trainup-.*")
_LOG_FOLDERS = ("__pycache__", ".hydra", "wandb")
_MOST_FILES = 20000
_LOOKS_FOR = 3
# An attempt that has lasted this long may have saved its work anywhere.
_LONG = 600
_NOTE = ".last-failure.json"


def signs(traceback: list[str], last_words: list[str], code: int | None) -> Json:
    """To be added to a failure. `traceback` is empty unless the process has only just printed it."""
    if code not in (None, 1, 2):
        return {}
    exception = next((line for line in reversed(traceback) if _EXCEPTION.match(line)), "")
    frames = [line for line in traceback if line.startswith("  File ")]
    ending = "\n".join([exception] if exception else last_words[-10:])
    return {
        "cannotHeal": bool(_BROKEN_CODE.match(exception) or _REFUSED.search(ending)),
        "traceback": system.fingerprint([frames, re.sub(r"\d+", "", exception)]) if traceback else None,
    }


def own_output(lines: list[str]) -> list[str]:
    """Without tracebacks. Whether a rank gets to print one before it is killed is chance."""
    kept, is_inside = [], False
    for line in lines:
        if line.endswith(causes.TRACEBACK) or is_inside:
            is_inside = line.endswith(causes.TRACEBACK) or line.startswith(" ")
        elif not causes.is_echo(line):
            kept.append(line)
    return kept


def _files(folder: str) -> Iterator[tuple[str, int, int]]:
    for _, entry in walking.files(folder, enters=lambda name: name not in _LOG_FOLDERS):
        if not _LOGS.fullmatch(entry.name) and (about := entry.stat(follow_symlinks=False)).st_size:
            yield entry.path, about.st_size, about.st_mtime_ns


def _saved(request: LaunchRequest) -> str | None:
    files = [file for folder in (request.output, request.cwd) for file in islice(_files(folder), _MOST_FILES)]
    return system.fingerprint(sorted(files)) if len(files) < _MOST_FILES else None


def why(context: NodeContext, output: list[str], failure: Json, attempt: int, began: float) -> str:
    """On node 0, whose ranks are those that print and save. `output` is what they last printed in that attempt."""
    is_own = failure["weight"] == causes.ORIGINAL
    is_short = time.monotonic() - began < _LONG
    # Later, the same code has already got further, and a share or a disk is the likelier cause.
    if is_own and failure.get("cannotHeal") and attempt == 1 and is_short:
        return "no restart would mend this failure"
    note, before = context.execution.logs / _NOTE, {}  # the logs outlive a pod
    with suppress(DamagedError):
        before = store.read(note)
    traceback = failure.get("traceback") if is_own else None
    files = system.within(_LOOKS_FOR, lambda: _saved(context.request)) if traceback else None
    printed = {zlib.crc32(_INCIDENTAL.sub("", line).encode()) for line in output}
    with suppress(OSError):
        store.write(note, {"signs": [attempt, traceback, files], "printed": sorted(printed)})
    is_same = files and before.get("signs") == [attempt - 1, traceback, files] and printed <= set(before["printed"])
    return "it has failed in the same way twice, with no progress between" if is_same and is_short else ""
