"""What a store holds, and its small versioned files."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..spec.problems import refusal

FORMAT = 1
STATE = ".pulumi"
STACKS = ".stacks"
ABOUT = ".store.json"


def write(file: Path, content: dict[str, Any]) -> None:
    file.parent.mkdir(exist_ok=True)
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    draft.write_text(json.dumps({**content, "format": FORMAT}))
    draft.replace(file)


def read(file: Path) -> dict[str, Any]:
    """Empty if it is missing or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        content: dict[str, Any] = json.loads(file.read_bytes())
        if content["format"] > FORMAT:
            raise refusal("", f"{file} was written by a newer trainup.", "Upgrade trainup.")
        return content
    return {}
