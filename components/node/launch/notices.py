"""What a node records and logs about a run that has not failed, but may be in trouble."""

from __future__ import annotations

import calendar
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ..store import Json
from .output.logs import OURS

if TYPE_CHECKING:
    from .output.writer import Log

_WARNING = "Warning: "
_SILENCE = "Silence: "
_SILENCE_IS_OVER = "The silence is over."
_AWAITED = "These nodes have not reached node 0 yet: "
_STALLED = "Stalled: no node has printed anything since "
_MOMENT = "%Y-%m-%d %H:%M:%S UTC."


class Notices:
    """Each change is also one line of the log, for where the records are out of reach."""

    def __init__(self, log: Log, state: Json) -> None:
        self._log, self._state = log, state

    def warn(self, warnings: list[str]) -> None:
        masked = [self._log.masker.mask_text(each) for each in warnings]
        for warning in masked:
            if warning not in self._state.get("warnings", []):
                self._log.say(_WARNING + warning)
        self._state["warnings"] = masked

    def stall(self, quiet_for: float | None, is_running: bool) -> None:
        if quiet_for and not self._state.get("stalledSince"):
            self._state["stalledSince"] = since = time.time() - quiet_for
            self._log.say(_STALLED + time.strftime(_MOMENT, time.gmtime(since)))
        elif not quiet_for and self._state.pop("stalledSince", None) and is_running:
            self._log.say("The stall is over.")

    def silence(self, text: str) -> None:
        if text != self._state.get("silence", ""):
            self._state["silence"] = text
            self._log.say(_SILENCE + text if text else _SILENCE_IS_OVER)

    def awaited(self, ranks: list[int], advice: str) -> None:
        if ranks != self._state.get("awaited", []):
            self._state["awaited"] = ranks
            if ranks:
                self._log.say(f"{_AWAITED}{', '.join(map(str, ranks[:32]))}. {advice}")

    def unreached(self, text: str, tried_at: int) -> None:
        if text and not self._state.get("unreached"):
            self._log.say(f"Waiting: {text}")  # node 0 may only be late
        self._state.update(unreached=text, triedAt=tried_at if text else 0)


@dataclass
class Logged:
    """How things stand according to the end of node 0's log."""

    warnings: list[str] = field(default_factory=list)
    stalled_since: float | None = None
    awaited: str = ""


def read(lines: list[str]) -> Logged:
    found, silence = Logged(), ""
    for line in lines:
        text = line[len(OURS) :] if line.startswith(OURS) else ""
        found.awaited = text.partition(". ")[0] if text.startswith(_AWAITED) else ""
        if text.startswith(_SILENCE) or text == _SILENCE_IS_OVER:
            silence = text.partition(_SILENCE)[2]
        elif text.startswith(_WARNING):
            found.warnings.append(text[len(_WARNING) :])
        else:
            found.stalled_since = None
            with suppress(ValueError):
                found.stalled_since = calendar.timegm(time.strptime(text, _STALLED + _MOMENT))
    found.warnings = list(dict.fromkeys(filter(None, [*found.warnings, silence])))
    return found
