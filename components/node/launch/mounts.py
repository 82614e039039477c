"""Whether a run's folders are mounted as they were at its start. Where a mount has failed, an empty folder is left."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from functools import partial
from typing import Iterable, Mapping

from .. import system

# systemd gives an automount up for good when it has failed five times in ten seconds.
PAUSE = 3
_ANSWERS_WITHIN = 10


def _holder(path: str) -> str:
    """The mount that has it: its place, its kind and, as a container's mount is a bind, the folder that it shows."""
    with suppress(PermissionError, NotADirectoryError), os.scandir(path) as entries:
        next(entries, None)
    real, found = os.path.join(os.path.realpath(path), ""), {}
    for row in (system.read_text("/proc/self/mountinfo") or "").splitlines():
        fields = [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field) for field in row.split(" ")]
        shown, place, kind = *fields[3:5], fields[fields.index("-") + 1]
        if place != "/" and real.startswith(f"{place}/"):
            found[place] = f"{kind} {shown} {place}"
    return found[max(found, key=len)] if found else "/"


def survey(paths: Iterable[str]) -> dict[str, str]:
    """One that is not there now is nothing to wait for later."""
    found = {path: system.within(_ANSWERS_WITHIN, partial(_holder, path)) for path in paths}
    return {path: holder for path, holder in found.items() if holder}


def missing(surveyed: Mapping[str, str]) -> str:
    """What to wait for, if anything."""
    lost = (path for path, holder in surveyed.items() if survey([path]) != {path: holder})
    return next((f"{path} to be mounted and to answer" for path in lost), "")
