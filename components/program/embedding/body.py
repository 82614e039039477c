"""Tells when the body of the user's program has run, and how that went. Pulumi's SDK has no hook for it to spare.

This is the only module that relies on the SDK's internals: the frames of `run_pulumi_func` and `_sync_await`.
"""

import asyncio
import sys
import traceback
from typing import Any


async def finished(task: asyncio.Task[Any] | None) -> None:
    """`task` runs the body. Raises what that raised: the SDK would let half of the jobs start before it reports it."""
    # A function such as `get_ami` runs the event loop in the middle of the body, and more jobs may follow it.
    while any(frame.f_code.co_name == "_sync_await" for frame, _ in traceback.walk_stack(sys._getframe())):
        await asyncio.sleep(0.01)
    step: Any = task and task.get_coro()
    while frame := getattr(step, "cr_frame", None):
        if frame.f_code.co_name == "run_pulumi_func":
            for error in (value for value in frame.f_locals.values() if isinstance(value, BaseException)):
                raise error
        step = step.cr_await
