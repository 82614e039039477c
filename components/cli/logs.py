"""`trainup logs`."""

import sys
import time

from ..runs.status import RunStatus
from ..spec.problems import refusal
from .exits import Exit
from .stacks import Observed

LONGEST_HELD = 1 << 16


def show(observed: Observed, job: str | None, *, follow: bool, node: int | None, tail: int | None) -> Exit:
    status = _chosen(observed, job)
    if node is not None and node >= status.nodes:
        raise refusal("--node", f"{node}, but {status.job} has {status.nodes} nodes.", "They count from 0.")
    printer, cursor = _Printer(prefixed=node is None and status.nodes > 1), None
    began = time.monotonic()
    while True:
        batch = observed.backend.logs(status, cursor, tail)
        cursor = batch.cursor
        for rank, text in sorted(batch.texts.items()):
            if node in (None, rank):
                printer.write(rank, text)
        if batch.more:
            continue
        if not follow or status.ended:
            break
        time.sleep(observed.backend.pause(time.monotonic() - began))
        # Read before the next batch, so that the last lines of a run that has just ended are not missed.
        latest = observed.backend.list().latest.get(status.job)
        if latest and latest.execution == status.execution:
            status = latest
        else:
            follow = False
            print(f"A new run of {status.job} has taken this one's place.", file=sys.stderr)
    printer.finish()
    return Exit.of([status]) if follow else Exit.OK


def _chosen(observed: Observed, job: str | None) -> RunStatus:
    started = list(observed.started([observed.one(job)] if job else []).values())
    going = [status for status in started if not status.ended]
    candidates = [status for status in going if not status.is_waiting] or going or started
    if not candidates:
        raise refusal("", f"No job has run in the stack {observed.stack.name}.", "`pulumi up` starts them.")
    if len(candidates) > 1:
        names = ", ".join(sorted(each.job for each in candidates))
        raise refusal("", "There are several jobs.", f"Name one of: {names}.")
    return candidates[0]


class _Printer:
    """Holds back each node's unfinished line, so that the lines of two nodes never mix."""

    def __init__(self, *, prefixed: bool) -> None:
        self._prefixed = prefixed
        self._unfinished: dict[int, str] = {}

    def write(self, node: int, text: str) -> None:
        if not self._prefixed:
            print(text, end="", flush=True)
            return
        *lines, rest = (self._unfinished.pop(node, "") + text).split("\n")
        if len(rest) > LONGEST_HELD:
            lines.append(rest)
        elif rest:
            self._unfinished[node] = rest
        print("".join(f"node {node} | {line}\n" for line in lines), end="", flush=True)

    def finish(self) -> None:
        for node in sorted(self._unfinished):
            self.write(node, "\n")
