"""How `trainup inspect` asks node 0: it leaves an empty file, in whose place the launcher puts the answer.

On Kubernetes, scripts/inspect.sh does the asking.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from ... import system
from ...store import Execution

_ANSWERED_WITHIN = 15


def ask(execution: Execution) -> str:
    """Empty if no launcher answers."""
    file = execution.stacks / f"question-{os.urandom(4).hex()}"
    try:
        file.touch()
        system.wait_until(lambda: file.stat().st_size or not execution.is_alive(), _ANSWERED_WITHIN, 0.05)
        return file.read_text(encoding="utf-8")
    except FileNotFoundError:
        return ""
    finally:
        system.delete(file)


def unanswered(execution: Execution) -> list[Path]:
    with suppress(OSError):
        return [file for file in execution.stacks.glob("question-*") if not file.stat().st_size]
    return []


def answer(execution: Execution, text: str) -> None:
    for file in unanswered(execution):
        try:
            system.write_text(file, text)
        except OSError:
            system.delete(file)
