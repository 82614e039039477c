"""What a check has found, and how a group's findings are told."""

from __future__ import annotations

from typing import Iterable

from ...errors import listing
from ...protocol import Json

FAILED = "A check before the run failed."
MAKE_ROOM = "Free space there; `df -h` and `df -i` show what is used up."
_AGAIN = "Then `trainup rerun` starts the job again. With `checks: false` it starts unchecked."
_MOST_TOLD = 6


def finding(kind: str, text: str, remedy: str, is_fatal: bool = False) -> Json:
    """A fatal one means that the run cannot work. Whatever is less certain is only a warning."""
    return {"kind": kind, "text": text, "remedy": remedy, "isFatal": is_fatal}


def of_hosts(found: Iterable[tuple[str, Json]]) -> list[Json]:
    """One for each kind, however many hosts have it."""
    groups: dict[tuple[str, bool], list[tuple[str, Json]]] = {}
    for host, each in found:
        groups.setdefault((each["kind"], each["isFatal"]), []).append((host, each))
    merged = []
    for (host, first), *rest in groups.values():
        others = listing(other for other, _ in rest if other != host)
        merged.append({**first, "text": f"On {host}, {first['text']}" + (f" Likewise on {others}." if others else "")})
    return merged


def as_warnings(found: list[Json]) -> list[str]:
    return [f"{each['text']} {each['remedy']}" for each in found[:_MOST_TOLD]]


def as_cause(found: list[Json]) -> str:
    told = "".join(f"{each['text']}\n  {each['remedy']}\n" for each in found[:_MOST_TOLD])
    return f"{FAILED}\n{told}  {_AGAIN}"
