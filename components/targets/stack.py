"""A stack, as its target sees it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..spec.settings import Settings

Resources = Sequence[Mapping[str, Any]]
"""The resources that `pulumi stack export` lists, with secrets still encrypted."""


@dataclass(frozen=True)
class Stack:
    project: str
    name: str
    folder: Path
    """Holds Pulumi.yaml. Relative paths in the settings start here."""
    settings: Settings
    former: str | None = None
    """Its `home`, where that may not be its name."""

    @property
    def home(self) -> str:
        """PROJECT/STACK in all that it has on the target. No renaming changes it."""
        return self.former or f"{self.project}/{self.name}"

    def path(self, written: str) -> Path:
        return self.folder / os.path.expanduser(written)
