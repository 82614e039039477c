"""The refusals of the code on a node."""

from __future__ import annotations

from collections.abc import Iterable


class LaunchError(Exception):
    """Something that the user can mend. It is shown without a traceback."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}\n  {self.remedy}" if self.remedy else self.message


class DamagedError(LaunchError):
    """A record that cannot be read."""


def listing(names: Iterable[str], most: int = 8) -> str:
    """For a message: each name once, and past `most` only their number."""
    unique = list(dict.fromkeys(names))
    return ", ".join(unique[:most]) + (f" and {len(unique) - most:,} more" if unique[most:] else "")
