"""Hiding secret values in what a job prints."""

from __future__ import annotations

import json
import os
import re
from typing import Iterable
from urllib.parse import quote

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
