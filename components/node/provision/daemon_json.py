"""Merges settings into Docker's daemon.json, and takes exactly those out again.

Settings are handled as leaves: [path, value] for a plain value, [path, [item]] for one item of a
list. A leaf that the user already has stays the user's, and none of theirs is ever replaced.
"""

from __future__ import annotations

import copy
import json
from typing import Any, List

from ..protocol import Json
from ..system import HostError

PATH = "/etc/docker/daemon.json"
Leaf = List[Any]


def parse(text: str | None) -> Json:
    try:
        settings = json.loads((text or "").lstrip("\ufeff").strip() or "{}")
    except ValueError as error:
        raise HostError(f"{PATH} is not valid JSON: {error}.", "Mend it by hand.") from None
    if not isinstance(settings, dict):
        raise HostError(f"{PATH} does not hold a JSON object.", "Mend it by hand.")
    return settings


def render(settings: Json) -> str:
    return json.dumps(settings, indent=2) + "\n"


def same(one: str, other: str) -> bool:
    return sorted(map(repr, leaves(parse(one)))) == sorted(map(repr, leaves(parse(other))))


def leaves(settings: Json) -> list[Leaf]:
    found: list[Leaf] = []
    for key, value in settings.items():
        if isinstance(value, dict):
            found += [[[key, *path], leaf] for path, leaf in leaves(value)]
        elif isinstance(value, list):
            found += [[[key], [item]] for item in value]
        else:
            found.append([[key], value])
    return found


def merge(current: Json, added: list[Leaf], wanted: list[Leaf]) -> tuple[Json, list[Leaf]]:
    """Return the settings with all of `wanted`, and which of its leaves are our additions.

    `added` are our earlier additions: they may be repaired, and go if no longer wanted.
    """
    settings = copy.deepcopy(current)
    for leaf in added:
        if leaf not in wanted:
            _take_out(settings, *leaf)
    ours = [leaf for leaf in added if leaf in wanted]
    for leaf in wanted:
        if leaf not in leaves(settings):
            _put_in(settings, leaf[0], leaf[1], overwrite=leaf in added)
            if leaf not in ours:
                ours.append(leaf)
    return settings, ours


def _put_in(settings: Json, path: list[str], value: Any, overwrite: bool) -> None:
    parent: Any = settings
    for key in path[:-1]:
        parent = parent.setdefault(key, {}) if isinstance(parent, dict) else parent
    present = parent.get(path[-1]) if isinstance(parent, dict) else parent
    if isinstance(parent, dict) and isinstance(value, list) and isinstance(present or [], list):
        parent[path[-1]] = (present or []) + value
    elif isinstance(parent, dict) and (present is None or overwrite):
        parent[path[-1]] = value
    else:
        raise HostError(
            f"{PATH} sets {'.'.join(path)} to {json.dumps(present)}, where trainup needs {json.dumps(value)}.",
            "Make the two agree, or remove one of them.",
        )


def _take_out(parent: Any, path: list[str], value: Any) -> None:
    if not isinstance(parent, dict) or path[0] not in parent:
        return
    present = parent[path[0]]
    if len(path) > 1:
        _take_out(present, path[1:], value)
    elif isinstance(value, list) and isinstance(present, list) and value[0] in present:
        present.remove(value[0])
    if present in ({}, []) or (len(path) == 1 and present == value):
        del parent[path[0]]
