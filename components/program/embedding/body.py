"""Tells when the body of the user's program has run, and how that went. Pulumi's SDK has no hook for it to spare.

This is the only module that relies on the SDK's internals: the frames of `run_pulumi_func` and `_sync_await`.
"""

import asyncio
import sys
import traceback
from typing import Any


class ProgramBody:
    """Make it from within the body."""

    def __init__(self) -> None:
        self._task = asyncio.current_task()

    async def finished(self) -> None:
        """Raises what the body raised: the SDK would let half of a program's jobs start before it reports that."""
        while _is_paused():
            await asyncio.sleep(0.01)
        step: Any = self._task and self._task.get_coro()
        while frame := getattr(step, "cr_frame", None):
            if frame.f_code.co_name == "run_pulumi_func":
                for error in (value for value in frame.f_locals.values() if isinstance(value, BaseException)):
                    raise error
            step = step.cr_await


def _is_paused() -> bool:
    """A function such as `get_ami` runs the event loop in the middle of the body, and more jobs may follow it."""
    return any(frame.f_code.co_name == "_sync_await" for frame, _ in traceback.walk_stack(sys._getframe()))
