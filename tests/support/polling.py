"""Waiting for something to come true."""

import time


class TimedOut(AssertionError):
    """The condition did not hold in time."""


def until(condition, seconds=120, *, what="a condition", interval=0.05):
    """Return the first true value of `condition()`, which is tried at least once."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() >= deadline:
            raise TimedOut(f"waited {seconds:g} s for {what}")
        time.sleep(interval)
    return value
