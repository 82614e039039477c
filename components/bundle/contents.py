"""What has been gathered for a bundle so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..project import toolchain
from ..project.plugins import Plugin
from . import progress


@dataclass
class Contents:
    scratch: Path
    files: dict[str, Path] = field(default_factory=dict)
    """By path in the bundle. A file that is on this machine anyway is read from where it lies."""
    folders: list[str] = field(default_factory=list)
    """Those that count even when they are empty, as in a build's context."""
    images: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    hosts: dict[str, dict[str, dict[str, list[str]]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the far side must know or bring."""

    def place(self, name: str) -> Path:
        """Where to write a new file of the bundle."""
        self.files[name] = path = self.scratch / "files" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def add_folder(self, name: str, folder: Path) -> None:
        found = filter(Path.is_file, folder.rglob("*"))
        self.files |= {f"{name}/{path.relative_to(folder).as_posix()}": path for path in found}

    def add_program(self, program: Path) -> None:
        self.files[f"programs/{program.name}"] = real = program.resolve()
        with real.open("rb") as file:
            if file.read(2) == b"#!" or real.name in ("snap", "mise", "aqua-proxy"):
                self.notes.append(f"{program.name} only starts another program, which the far side must have too.")


def require_plugin(name: str) -> Path:
    """Returns its program or its folder."""
    if not (plugin := Plugin.named(name)).find():
        with progress.filling(f"Fetching Pulumi's {name} plugin", plugin.folder.parent):
            plugin.install(toolchain.of_wrapper() or toolchain.find_or_fetch())
    return plugin.find() or plugin.folder
