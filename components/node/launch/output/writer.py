"""From the pipes of a node's processes to its log, with secret values hidden."""

from __future__ import annotations

import json
import os
import re
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Iterable, Iterator
from urllib.parse import quote

from ..group import causes
from ..workers import hooks
from . import logs
from .logs import OURS

_LONGEST_LINE = 1 << 16
_MOST_HEARD = 4 << 20
_UNFINISHED_FOR = 1.0
_EXITS_WITHIN = 1.5
_UNCAUGHT = f"{hooks.UNCAUGHT}\n".encode()
_TIMEOUT = re.compile(causes.TIMEOUT.encode())
MASK = b"[secret]"
# Hiding every "1" or "no" would ruin the log, and the gaps would give the value away.
SHORTEST = 4


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        forms = set()
        for secret in secrets:
            lines = [line.strip() for line in re.split("[\r\n]", secret)]
            forms |= {*lines, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(os.fsencode(secret), safe="")}
        encoded = [os.fsencode(form) for form in forms if len(form) >= SHORTEST]
        self._forms = sorted(encoded, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._forms)) or b"(?!)")

    def mask(self, data: bytes) -> bytes:
        return self._pattern.sub(MASK, data) if self._forms else data

    def mask_text(self, text: str) -> str:
        return self.mask(text.encode(errors="replace")).decode(errors="replace")

    def safe_length(self, data: bytes) -> int:
        """How much of an unfinished line can be masked now, without cutting through a secret."""
        starts = range(max(0, len(data) - len(self._forms[0])), len(data)) if self._forms else range(0)
        cut = next((i for i in starts if any(form.startswith(data[i:]) for form in self._forms)), len(data))
        return next((found.start() for found in self._pattern.finditer(data) if found.start() < cut < found.end()), cut)


def _write(descriptor: int, data: bytes) -> tuple[int, str]:
    """Return how much was not written, and why."""
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    except OSError as error:
        return len(data), error.strerror or "an error"
    return 0, ""


class Log:
    """A full disk or a closed terminal costs lines, never the run. The log says where some are missing."""

    def __init__(self, path: Path, masker: Masker, echo: bool) -> None:
        self.masker = masker
        self.job_spoke_at = 0.0
        self.why_lost = ""
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._path, self._size = path, os.fstat(self._file).st_size
        self._heard: deque[tuple[float, bytes]] = deque()
        self._heard_size = 0
        self._heard_turn = threading.Lock()
        self._echo = echo
        self._lost = 0
        self._is_midline = False

    def write(self, masked: bytes) -> None:
        if self._echo:
            _write(sys.stdout.fileno(), masked)
        if self._lost:
            gap = f"\n{OURS}{self._lost} bytes of output are missing here: {self.why_lost}.\n"
            self._lost *= bool(_write(self._file, gap.encode())[0])
        unwritten, why = (len(masked), self.why_lost) if self._lost else _write(self._file, masked)
        self._lost, self.why_lost = self._lost + unwritten, why or self.why_lost
        self._is_midline = not masked.endswith(b"\n")
        self._size += len(masked)
        if self._size > logs.LARGEST:
            self._size = 2 * logs.KEPT + logs.CUT_LENGTH
            with suppress(OSError):
                logs.cut(self._path)

    def hear(self, masked: bytes) -> None:
        """Write the job's own output, and keep the latest of it for `take_heard`."""
        self.write(masked)
        with self._heard_turn:
            self._heard.append((time.time(), masked))
            self._heard_size += len(masked)
            while self._heard_size > _MOST_HEARD:
                self._heard_size -= len(self._heard.popleft()[1])

    def take_heard(self, most: int | None) -> Iterator[tuple[float, bytes]]:
        """About that many bytes, each piece with its time."""
        taken = 0
        while most is None or taken < most:
            with self._heard_turn:
                if not self._heard:
                    return
                at, piece = self._heard.popleft()
                self._heard_size -= len(piece)
            taken += len(piece)
            yield at, piece

    def say(self, text: str) -> None:
        lines = "".join(f"{OURS}{line}\n" for line in self.masker.mask_text(text).splitlines())
        self.write(b"\n" * self._is_midline + lines.encode())


class Stream:
    """One process's output. It goes to the log in whole lines, so that those of several ranks do not mix."""

    def __init__(self, log: Log) -> None:
        self.reader, self.writer = os.pipe()
        os.set_blocking(self.reader, False)
        self.spoke_at = self.traceback_at = -float("inf")
        self.is_uncaught = self.is_in_own_group = self.has_timed_out = False
        self._log = log
        self._unfinished = b""
        self._unfinished_since = 0.0
        self._lines: deque[str] = deque(maxlen=400)

    def last_words(self) -> list[str]:
        return list(self._lines)

    def has_crashed(self) -> bool:
        """Whether its last words were an uncaught exception. It may then hang in a thread or in a collective."""
        were_last = self.spoke_at - self.traceback_at < _EXITS_WITHIN
        return self.is_uncaught and were_last and time.monotonic() - self.spoke_at > _EXITS_WITHIN

    def pump(self, everything: bool = False) -> None:
        # Bounded, or a process that prints without pause would keep us from our heartbeat.
        for _ in range(16):
            try:
                data = os.read(self.reader, 1 << 16)
            except BlockingIOError:
                break
            self.spoke_at = self._log.job_spoke_at = time.monotonic()
            pending = self._unfinished + data
            whole = max(pending.rfind(b"\n"), pending.rfind(b"\r")) + 1
            if whole or not self._unfinished:
                self._unfinished_since = self.spoke_at
            self._pass_on(pending, whole)
        if self._unfinished and everything:
            self._pass_on(self._unfinished + b"\n", len(self._unfinished) + 1)
        elif len(self._unfinished) > _LONGEST_LINE or time.monotonic() - self._unfinished_since > _UNFINISHED_FOR:
            self._pass_on(self._unfinished, self._log.masker.safe_length(self._unfinished))

    def _pass_on(self, pending: bytes, length: int) -> None:
        self._unfinished = pending[length:]
        if not length:
            return
        masked = self._log.masker.mask(pending[:length])
        if _UNCAUGHT in masked:
            self.is_uncaught, masked = True, masked.replace(_UNCAUGHT, b"")
        self.is_in_own_group |= hooks.OWN_GROUP.encode() in masked
        self.has_timed_out |= bool(_TIMEOUT.search(masked))
        if masked:
            self._log.hear(masked)
        for line in masked.decode(errors="replace").splitlines()[-400:]:
            if line.endswith(causes.TRACEBACK):
                self.traceback_at = time.monotonic()
            self._lines.append(causes.RANK_PREFIX.sub("", line[:2000]))

    def close(self) -> None:
        self.pump(everything=True)
        os.close(self.reader)
        os.close(self.writer)
