"""Where `resolve` tells what it finds and does."""

from typing import Protocol


class Log(Protocol):
    def info(self, msg: str, *, ephemeral: bool = False) -> None: ...

    def warn(self, msg: str) -> None: ...
