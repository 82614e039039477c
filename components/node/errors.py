"""The refusals of the code on a node, and how messages show lists and sizes."""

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


def size(count: float) -> str:
    power = min(4, max(0, int(count).bit_length() - 1) // 10)
    amount = count / 1024**power
    return f"{round(amount, int(amount < 10)):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
