"""The known failures, from the files in failures/."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path

import yaml

from ..text import LOADER

FOLDER = Path(__file__).with_name("failures")


class Level(IntEnum):
    """How much a failure says about why a run ended, most first."""

    CAUSE = 0
    SYMPTOM = 1
    """Named only if nothing better is found: another rank's crash gives the same."""
    ECHO = 2


@dataclass(frozen=True)
class Sign:
    text: str
    """Looked for as it is, which is what keeps a large log fast."""
    pattern: re.Pattern[str] | None = None
    """The same line must match this too."""

    def is_in(self, line: str) -> bool:
        return self.text in line and (self.pattern is None or self.pattern.search(line) is not None)


@dataclass(frozen=True)
class Failure:
    id: str
    group: str
    signs: tuple[Sign, ...]
    cause: str
    remedy: str
    source: str
    """Where the text of its signs comes from. A file may say that once for all its failures."""
    level: Level
    needs_failure: bool
    """Healthy runs print its signs too, so it counts only in a log that shows some other failure."""


@cache
def failures() -> tuple[Failure, ...]:
    found = []
    for file in sorted(FOLDER.glob("*.yaml")):
        group = yaml.load(file.read_text(encoding="utf-8"), LOADER)
        for name, entry in group["failures"].items():
            signs = tuple(Sign(text, *map(re.compile, rest)) for text, *rest in entry["signs"])
            level, needs_failure = Level[entry.get("level", "cause").upper()], entry.get("needs_failure", False)
            words = entry["cause"], entry["remedy"], entry.get("source") or group["source"]
            found.append(Failure(name, group["title"], signs, *words, level, needs_failure))
    return tuple(found)


def best_match(line: str, among: Iterable[Failure]) -> Failure | None:
    """Of those that fit, the one that says most, and then the first."""
    fitting = (failure for failure in among if any(sign.is_in(line) for sign in failure.signs))
    return min(fitting, key=lambda failure: failure.level, default=None)
