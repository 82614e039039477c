"""What a run has done with the files in its working folder. Names start there, and the folder itself is ""."""

from __future__ import annotations

import base64
import json
import posixpath
import zlib
from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Iterable

# It travels with the run's events, and on Kubernetes in an annotation.
_LARGEST = 24 << 10


@dataclass
class Usage:
    opened: set[str] = field(default_factory=set)  # shipped files
    opened_outside: set[str] = field(default_factory=set)  # those of them that no Python has said it opened
    looked_up: set[str] = field(default_factory=set)  # whether they were there or not
    imported: set[str] = field(default_factory=set)  # each module in each folder where Python would have taken it from
    listed: set[str] = field(default_factory=set)  # folders
    maybe_listed: set[str] = field(default_factory=set)  # perhaps only for an import
    trees: set[str] = field(default_factory=set)  # folders of which nothing is known, with all that is below them

    def add(self, other: Usage) -> None:
        for name, names in vars(other).items():
            getattr(self, name).update(names)

    def is_in_tree(self, name: str) -> bool:
        return bool(self.trees) and not self.trees.isdisjoint(folders_of(name))

    def packed(self) -> str:
        """While it is too large, the folder with the most names becomes a tree."""
        while True:
            for names in vars(self).values():
                names -= {name for name in names if name and self.is_in_tree(name)}
            text = json.dumps({key: sorted(names) for key, names in vars(self).items()})
            if len(packed := base64.b64encode(zlib.compress(text.encode())).decode()) <= _LARGEST:
                return packed
            self.trees.update(_fullest([name for names in vars(self).values() for name in names]))

    @classmethod
    def unpacked(cls, texts: Iterable[str]) -> Usage:
        usage = cls()
        for text in texts:
            try:
                stored = json.loads(zlib.decompress(base64.b64decode(text)))
                usage.add(cls(**{each.name: set(stored[each.name]) for each in fields(cls)}))
            except (ValueError, TypeError, KeyError, zlib.error):
                usage.trees.add("")
        return usage


def folders_of(name: str) -> list[str]:
    """Outermost first."""
    steps = name.split("/")
    return ["/".join(steps[:count]) for count in range(len(steps))]


def all_folders_of(names: Iterable[str]) -> set[str]:
    return {folder for parent in {name[: name.rfind("/") + 1] for name in names} for folder in folders_of(parent)}


def _fullest(names: list[str]) -> list[str]:
    """Folders that together hold a quarter of the names. The top one comes last, since it stands for all."""
    chosen, covered = [], 0
    for folder, count in Counter(filter(None, map(posixpath.dirname, names))).most_common():
        chosen.append(folder)
        if (covered := covered + count) * 4 >= len(names):
            break
    return chosen or [""]
