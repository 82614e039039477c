"""Progress on standard error: one line that is rewritten on a terminal, and a line now and then in a log."""

import shutil
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..node.errors import size


@contextmanager
def shown(label: str, done: Callable[[], int], total: int | None = None) -> Iterator[None]:
    """`done` gives the number of bytes so far."""
    terminal, ended = sys.stderr.isatty(), threading.Event()

    def show(last: bool = False) -> None:
        count = done()
        line = f"{label}: {size(count)}" + (f" of {size(total)} ({min(100, count * 100 // total)}%)" if total else "")
        if terminal:
            line = f"\r\x1b[K{line[1 - shutil.get_terminal_size().columns :]}"
        print(line, end="" if terminal and not last else "\n", file=sys.stderr, flush=True)

    def repeat() -> None:
        while not ended.wait(0.25 if terminal else 10):
            show()

    ticker = threading.Thread(target=repeat, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        ended.set()
        ticker.join()
        show(last=True)


@contextmanager
def counted(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives the function that counts further bytes."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count

    with shown(label, lambda: done, total):
        yield advance


@contextmanager
def filling(label: str, folder: Path, total: int | None = None) -> Iterator[None]:
    """For the work of another program, which shows only in how its folder grows."""

    def now() -> int:
        count = 0
        with suppress(OSError):
            for path in filter(Path.is_file, folder.rglob("*")):
                count += path.stat().st_size
        return count

    folder.mkdir(parents=True, exist_ok=True)
    before = now()
    with shown(label, lambda: max(0, now() - before), total):
        yield
