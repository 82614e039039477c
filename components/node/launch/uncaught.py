"""Marks a rank's uncaught exception in its output. This file runs alone, as the rank's sitecustomize.

A rank that raises under MPI never exits: on its way out it waits for its peers, which wait for it.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Any

MARK = "[trainup] An uncaught exception:"


def install() -> None:
    rank, show = os.getpid(), sys.excepthook

    def mark_and_show(*error: Any) -> None:
        if os.getpid() == rank:
            os.write(2, f"{MARK}\n".encode())
        show(*error)

    sys.excepthook = mark_and_show


def step_aside() -> None:
    """Neither the script nor its children see this folder, and Python's own sitecustomize still runs."""
    folder, _, rest = os.environ.pop("PYTHONPATH").partition(os.pathsep)
    if rest:
        os.environ["PYTHONPATH"] = rest
    sys.path.remove(folder)
    ours = sys.modules.pop("sitecustomize")
    with suppress(ImportError):
        __import__("sitecustomize")
    sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    step_aside()
    install()
