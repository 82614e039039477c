"""The environment of the programs that trainup starts."""

from __future__ import annotations

import os


def without_pulumi() -> dict[str, str]:
    """Pulumi's variables hold the stack's passphrase and its secrets, which are no other program's business."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PULUMI_")}
