"""Tells what was changed by hand. The provider looks at a cluster only during a refresh."""

import secrets
from dataclasses import dataclass
from typing import Any

from . import quantities
from .objects import Object, annotation, digest

REVISION = "trainup/revision"


@dataclass(frozen=True)
class Revision:
    """A value to declare on the object. It differs from the stored one when repair is due."""

    value: str
    due: bool = True
    missing: bool = False
    changed_field: str | None = None


def revision(wanted: Object, live: Object | None) -> Revision:
    # A secret's digest would let anyone who can read its annotations test guesses at it.
    content = digest({**wanted, "data": None} if wanted["kind"] == "Secret" else wanted, 8)
    fresh = f"{content}.{secrets.token_hex(3)}"
    if live is None:
        return Revision(fresh, missing=True)
    stored = annotation(live, REVISION) or ""
    if not stored.startswith(f"{content}."):
        return Revision(fresh)
    if field := difference(wanted, live):
        return Revision(fresh, changed_field=None if wanted["kind"] == "Secret" else field)
    return Revision(stored, due=False)


def difference(wanted: Any, live: Any, path: str = "") -> str | None:
    """The first declared field that has another value. What others added does not count."""
    if wanted is None or wanted == live:
        return None
    if isinstance(wanted, dict):
        found = live if isinstance(live, dict) else {}
        differences = (difference(wanted[name], found.get(name), f"{path}.{name}") for name in wanted)
        return next(filter(None, differences), None)
    if isinstance(wanted, list) and any(isinstance(each, dict) for each in wanted):
        for index, each in enumerate(wanted):
            if all(difference(each, candidate, path) for candidate in live or []):
                counterpart = live[index] if index < len(live or []) else None
                return difference(each, counterpart, f"{path}[{index}]") or path.lstrip(".")
        return None
    if not wanted and not live:
        return None
    if (amount := quantities.parse(wanted)) is not None and amount == quantities.parse(live):
        return None
    return path.lstrip(".")
