"""Lets only a few of our logins be under way at each bastion: sshd drops some when there are more than ten."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ..errors import UnreachableError
from .route import Hop

_AT_ONCE = 8


@dataclass
class _Queue:
    places: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(_AT_ONCE))
    last_silence: UnreachableError | None = None


_QUEUES: dict[tuple[str, int], _Queue] = {}


def was_dropped(error: UnreachableError) -> bool:
    return "Connection closed" in error.message or "Connection reset" in error.message


@contextmanager
def turn_at(bastion: Hop) -> Iterator[None]:
    """If the bastion does not answer, those who were waiting fail too, so that all of them cost one timeout."""
    queue = _QUEUES.setdefault((bastion.address, bastion.port), _Queue())
    before = queue.last_silence
    with queue.places:
        if queue.last_silence and queue.last_silence is not before:
            raise UnreachableError(queue.last_silence.message)
        try:
            yield
        except UnreachableError as error:
            if not was_dropped(error):
                queue.last_silence = error
            raise
