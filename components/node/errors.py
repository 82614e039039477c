"""The launcher's refusals."""

from __future__ import annotations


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
