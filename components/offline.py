"""What a stack takes from outside, and the bundle that was loaded into its project to stand in for that."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

FOLDER = Path(".trainup", ".bundles")
INDEX = "bundle.json"
LEFT_OUT = "SECRET-LEFT-OUT-OF-THE-BUNDLE"
"""Stands for a secret in the settings that a bundle carries."""


@dataclass(frozen=True)
class Needs:
    """What a target needs besides plugins and images."""

    programs: Sequence[str] = ()
    extras: Sequence[str] = ()
    """Of the package trainup."""
    manifests: Mapping[str, bytes] = field(default_factory=dict)
    packages: Sequence[str] = ()
    """What hosts may have to install with apt."""
    requirements: Mapping[str, str] = field(default_factory=dict)
    """By job, what hosts install with pip."""


def requirements_key(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class LoadedBundle:
    folder: Path
    index: Mapping[str, Any]

    def file(self, path: str) -> Path | None:
        return self.folder / path if path in self.index["files"] else None

    def manifest(self, name: str) -> Path | None:
        return self.file(f"manifests/{name}")

    @property
    def systems(self) -> list[str]:
        """The hosts that it is for, each like debian-12/amd64."""
        return list(self.index["hosts"])

    def packages(self, system: str, names: Sequence[str]) -> list[Path] | None:
        """The files from which apt installs those, with their list. None unless all are here."""
        return self._host_files(system, "packages", names)

    def wheels(self, system: str, requirements: str) -> list[Path] | None:
        return self._host_files(system, "wheels", [requirements_key(requirements)])

    def _host_files(self, system: str, kind: str, keys: Sequence[str]) -> list[Path] | None:
        known = self.index["hosts"].get(system, {}).get(kind, {})
        if not all(key in known for key in keys):
            return None
        return sorted({self.folder / path for key in keys for path in known[key]})

    @property
    def images(self) -> Mapping[str, Mapping[str, Any]]:
        """By full name, before any mirror: the descriptor of its manifest in the OCI layout `images`."""
        found: Mapping[str, Mapping[str, Any]] = self.index["images"]
        return found


@cache
def loaded(project: Path, stack: str) -> LoadedBundle | None:
    """The bundle that was made for that stack; else the latest, since the far side may name its stacks as it likes."""
    own = project / FOLDER / stack.rpartition("/")[2] / INDEX
    with suppress(OSError, ValueError):
        others = (path for path in (project / FOLDER).glob(f"*/{INDEX}") if not path.parent.name.startswith("."))
        path = own if own.exists() else max(others, key=lambda each: each.stat().st_mtime)
        return LoadedBundle(path.parent, json.loads(path.read_bytes()))
    return None
