"""What has been gathered for a bundle so far."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..spec.problems import refusal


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


def output_of(argv: Sequence[str | Path], failure: str, remedy: str, **options: Any) -> str:
    """Run a program that fetches something. Logins in the addresses that it prints are masked."""
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", **options)
    if done.returncode:
        lines = [line for line in f"{done.stdout}\n{done.stderr}".splitlines() if line.strip()]
        said = re.sub(r"//[^/\s]*@", "//[secret]@", "\n".join(f"    {line[:400]}" for line in lines[-8:]))
        if "No space left" in said:
            remedy = "The disk is full. Make room, or name a place on another disk."
        raise refusal("", f"{failure}:\n{said}", remedy)
    return str(done.stdout)
