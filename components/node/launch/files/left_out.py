"""Tells when a failure is about a file that the user has, and that was not shipped."""

from __future__ import annotations

import os
import re
from fnmatch import fnmatchcase
from typing import Mapping

_MISSING = re.compile(r"No such file|not found|NotFound|does not exist|can't open|[Cc]an(no|')t find|[Cc]ould not find")
_MODULE = re.compile(r"No module named '([\w.]+)'")
_WORD = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s'":,]+)""")


def explanation(failure: str, left_out: Mapping[str, str], workdir: str) -> str:
    """`left_out` has patterns for paths, each with its reason. A folder's pattern ends with a slash."""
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
