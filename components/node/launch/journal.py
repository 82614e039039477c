"""A node's events, with its recordings among them. A launcher that replaces a dead one carries on from them."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import DamagedError
from ..protocol import Event, EventKind, Json
from .context import NodeContext
from .output.writer import Log
from .recording.recorder import Recorder

# Room for the last events, with the largest metrics and cause, and for the log's last lines.
_RESERVE = 192 << 10
_MOST_EVENTS = 100
_LONGEST_REASON = 300


class Journal:
    """Of each kind only the latest event is kept, but for the attempts. So a long run's file stays small."""

    def __init__(self, context: NodeContext, rank: int, log: Log) -> None:
        self._execution, self._rank, self._log = context.execution, rank, log
        self._name = context.name_of(rank)
        self._events: list[Event] = []
        with suppress(DamagedError):
            self._events = self._execution.read_events(rank)
        self._is_saved = False
        with suppress(OSError):
            self._reserve.write_bytes(os.urandom(_RESERVE))  # which no file system can compress
        self.attempt = self._latest("started").attempt
        self.recorder = Recorder(context, rank, log, self._latest)

    @property
    def started_at(self) -> float | None:
        return next((each.at for each in self._events if each.kind == "started"), None)

    @property
    def _reserve(self) -> Path:
        return self._execution.scratch / f"reserve-{self._rank}"

    def _latest(self, kind: EventKind) -> Event:
        return next((each for each in reversed(self._events) if each.kind == kind), Event(kind))

    def _add(self, kind: EventKind, text: str = "", value: Any = None, agreed: bool = False) -> None:
        if kind not in ("started", "restarted"):
            self._events = [each for each in self._events if each.kind != kind]
        elif len(self._events) >= _MOST_EVENTS:
            self._events.remove([each for each in self._events if each.kind == kind][1])
        text = self._log.masker.mask_text(text)
        self._events.append(Event(kind, self._rank, time.time(), self.attempt, text, value, agreed))
        self._is_saved = False

    def _changes(self, kind: EventKind, text: str = "", value: Any = None) -> bool:
        """Add the event if it is news."""
        latest = self._latest(kind)
        if is_news := (latest.text, latest.value) != (self._log.masker.mask_text(text), value):
            self._add(kind, text, value)
        return is_news

    def started(self, attempt: int, world_size: int) -> None:
        self.attempt = attempt
        self._add("started", value=world_size)
        self.recorder.new_attempt()
        self.save()

    def running(self) -> None:
        if not self._latest("running").at:
            self._add("running")

    def restarted(self, attempt: int, cause: str) -> None:
        self._log.say(f"Attempt {attempt} failed. {cause}")
        # The last line is the exception, if there is one.
        lines = self._log.masker.mask_text(cause).strip().split("\n")
        self._add("restarted", " ".join(line[:_LONGEST_REASON] for line in lines[:1] + lines[1:][-1:]))

    @property
    def is_cut_short(self) -> bool:
        """Whether an earlier launcher went in the middle of an attempt."""
        return self.attempt > self._latest("restarted").attempt

    def waiting(self, text: str) -> None:
        if self._changes("waiting", text) and text:
            self._log.say(f"Waiting: {text}")

    def stacks(self, line: str, about: Json) -> None:
        self._log.say(f"Now {line}. The stacks are in {about['file']}.")
        self._add("stacks", line, about)

    def checked(self, warnings: list[str]) -> None:
        masked, known = [self._log.masker.mask_text(each) for each in warnings], self._latest("checked").value or []
        if self._changes("checked", value=masked or None):
            for warning in (each for each in masked if each not in known):
                self._log.say(f"Warning: {warning}")

    def stall(self, quiet_for: float | None, is_running: bool) -> None:
        if quiet_for and not self._latest("stall").value:
            self._add("stall", value=(since := time.time() - quiet_for))
            moment = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(since))
            self._log.say(f"Stalled: no node has printed anything since {moment} UTC.")
        elif not quiet_for and self._changes("stall") and is_running:
            self._log.say("The stall is over.")

    def silence(self, text: str) -> None:
        if self._changes("silence", text):
            self._log.say(f"Silence: {text}" if text else "The silence is over.")

    def awaiting(self, ranks: list[int], advice: str) -> None:
        if self._changes("awaiting", value=ranks or None) and ranks:
            self._log.say(f"These nodes have not reached node 0 yet: {', '.join(map(str, ranks[:32]))}. {advice}")

    def cut_off(self, text: str, tried_at: int) -> None:
        if text and not self._latest("cut-off").text:
            self._log.say(f"Waiting: {text}")  # node 0 may only be late
        self._changes("cut-off", text, tried_at if text else None)

    def save(self) -> None:
        self._update()
        if not self._is_saved:
            with suppress(OSError):  # on a full disk, the next step tries again
                self._execution.write_events(self._rank, self._events)
                self._is_saved = True

    def _update(self) -> None:
        for kind, text, value in self.recorder.events():
            self._changes(kind, text, value)
        if self._log.why_lost:
            self._changes("log-gap", f"Some output of {self._name} is missing from its log: {self._log.why_lost}.")

    def finish(self, outcome: Json | None) -> None:
        """With no `outcome`, the run goes on without this launcher."""
        self.recorder.finish()
        if not outcome:
            self.save()
            return
        self._update()
        self._add(outcome["state"], outcome["cause"], outcome.get("kind"), agreed=outcome.get("isAgreed", False))
        try:
            self._execution.write_events(self._rank, self._events, self._reserve)
        except OSError:
            # Where files are never written in place, only its removal makes room.
            self._reserve.unlink(missing_ok=True)
            self.save()
        self._log.say(f"The run {outcome['state']}. {outcome['cause']}".strip())
