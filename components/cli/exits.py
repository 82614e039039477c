"""The command's exit codes."""

from collections.abc import Iterable
from enum import IntEnum

from ..runs.status import RunStatus


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    REFUSED = 2
    UNKNOWN = 3
    TIMED_OUT = 124

    @classmethod
    def of(cls, statuses: Iterable[RunStatus]) -> "Exit":
        states = {status.state for status in statuses}
        return cls.FAILED if states & {"failed", "stopped"} else cls.UNKNOWN if "unknown" in states else cls.OK
