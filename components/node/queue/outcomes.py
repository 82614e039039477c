"""How earlier runs have ended: from this machine's records, or from the board, where other hosts write theirs."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from .. import store
from ..errors import DamagedError
from ..launch import report
from ..protocol import ENDED, Earlier, Json
from ..store import Execution
from . import needs


def of(execution: Execution) -> Json | None:
    """None while any of its nodes on this machine goes on, or may."""
    if execution.queued.exists() or execution.is_alive():
        return None
    found = report.of(execution)
    ends = [each for each in found.events if each.kind in ENDED]
    if not {each.rank for each in ends}.issuperset(found.record.ranks):
        return None
    end = min(ends, key=lambda each: (not each.agreed, each.kind == "succeeded", each.kind))
    reported = next((each.value for each in found.events if each.kind == "metrics" and each.value), None)
    is_closed = end.kind == "stopped" and not found.open
    return needs.outcome(needs.CLOSED if is_closed else end.kind, needs.metrics_in(reported, found.events))


def tell(board: str, launch_id: str, outcome: Json) -> None:
    os.makedirs(board, exist_ok=True)
    store.write(Path(board, f"{launch_id}.json"), outcome)


class Outcomes:
    def __init__(self, root: str) -> None:
        self._root = root
        self._known: dict[tuple[str, int, str], Json | None] = {}
        self._here: dict[tuple[str, int, str], Execution | None] = {}
        self._told: dict[str, Json] = {}
        self._awaited: set[str] = set()

    def look(self, earlier: Earlier, *, has_board: bool) -> Json | None:
        key = earlier.job, earlier.execution, earlier.launch_id
        if key not in self._here:
            record = store.record_of(self._root, earlier)
            # Only node 0 has the metrics.
            is_here = record and (0 in record.ranks or not has_board)
            self._here[key] = store.execution_in(self._root, *key[:2]) if is_here else None
        if not (execution := self._here[key]):
            self._awaited.add(earlier.launch_id)
            return self._told.get(earlier.launch_id)
        if key not in self._known:
            self._known[key] = of(execution)
        return self._known[key]

    def expire(self) -> None:
        """Until then, many runs that wait for one cost one look."""
        self._known = {key: outcome for key, outcome in self._known.items() if outcome}

    def read(self, board: str) -> None:
        """Call it in a thread of its own, since a share may hang."""
        if awaited := self._awaited - self._told.keys():
            with suppress(OSError, DamagedError):
                for launch_id in awaited.intersection(name[:-5] for name in os.listdir(board)):
                    if found := store.read(Path(board, f"{launch_id}.json"), "state", "metrics"):
                        self._told[launch_id] = found
