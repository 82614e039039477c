"""Asks the Python processes of one node for their stacks. `offer_stack` in workers/hooks.py is the other end.

A frame is [file, line, function], and a stack begins with the innermost.
"""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterator, List

from ...protocol import Json
from ...system import wait_until
from ..group import causes
from ..workers import hooks, processes
from ..workers.base import Worker

Frames = List[List[Any]]

# A process that takes longer to answer by itself sits in C code.
_IS_FORCED_AFTER = 1
_ANSWERS_WITHIN = 2.5
_DEEPEST = 60
_FRAME = re.compile(r'  File "(.*)", line (\d+),? in (.*)')
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")
# Programs that a command runs beside its ranks.
_HELPERS = re.compile(
    r"torch/distributed/(run|launch)\.py|deepspeed/launcher/|accelerate/commands/|multiprocessing/resource_tracker"
)
_OURS = re.compile(r"/scratch/site/sitecustomize\.py$")
_STATES = {"T": "stopped", "t": "traced", "D": "blocked"}


def _frames(lines: list[str]) -> Frames:
    """faulthandler writes only ASCII."""
    found = (_FRAME.match(_ESCAPE.sub(lambda code: chr(int(code[1][1:], 16)), line)) for line in lines)
    return [[frame[1], int(frame[2]), frame[3]] for frame in found if frame]


def _own_part(frames: Frames) -> Frames:
    """Below its own frames, a forked process has those that its parent had then."""
    starts = (i for i, (file, _, name) in enumerate(frames) if name == "_bootstrap" and "multiprocessing" in file)
    return frames[: next(starts, None)]


class _Python:
    def __init__(self, file: Path) -> None:
        self.pid, self._file = int(file.name), file
        self._earlier = file.read_text()
        notes = dict(re.findall(r"^(rank|joined) (\d+)$", self._earlier, re.MULTILINE))
        self.has_joined = "joined" in notes
        self.rank = int(notes.get("joined") or notes["rank"]) if notes else None
        self.state = _STATES.get(processes.state(self.pid), "")
        self.frames: Frames = []
        self.is_done = self.state in ("stopped", "traced") or not self._still_has(file)
        if not self.is_done:
            processes.send(self.pid, hooks.ASK_FOR_STACK)

    def force(self) -> None:
        """Not in the kernel, where another thread would get the signal."""
        if not (self.is_done or self.frames) and processes.state(self.pid) != "D":
            processes.send(self.pid, hooks.FORCE_STACK)

    def _still_has(self, file: Path) -> bool:
        """If it has closed the file, the stack would go to whichever has that descriptor now."""
        if not processes.HAS_PROC:
            return True
        for descriptor in Path(f"/proc/{self.pid}/fd").iterdir():
            with suppress(OSError):
                if os.path.basename(os.readlink(descriptor)) == file.name and descriptor.samefile(file):
                    return True
        return False

    def read(self) -> None:
        """It is done once two readings agree."""
        if self.is_done:
            return
        with suppress(OSError):
            latest = self._file.read_text()[len(self._earlier) :].rpartition("(most recent call first):")[2]
            before, self.frames = (
                self.frames,
                [each for each in _frames(latest.splitlines()) if not _OURS.search(each[0])],
            )
            self.is_done = self.frames == before != [] or not processes.exists(self.pid)


def _ask(folder: Path, pids: list[int]) -> dict[int, _Python]:
    pythons = {}
    for pid in pids:
        with suppress(OSError):
            pythons[pid] = _Python(folder / str(pid))

    def all_have_answered() -> bool:
        for each in pythons.values():
            each.read()
        return all(each.is_done for each in pythons.values())

    if not wait_until(all_have_answered, _IS_FORCED_AFTER, 0.05):
        for each in pythons.values():
            each.force()
        wait_until(all_have_answered, _ANSWERS_WITHIN - _IS_FORCED_AFTER, 0.05)
    return {pid: each for pid, each in pythons.items() if not any(_HELPERS.search(file) for file, _, _ in each.frames)}


def collect(folder: Path, tag: str, node: int, workers: list[Worker]) -> list[Json]:
    """For each rank its `frames`, its `state` if that is unusual, and the stacks of its `children`."""
    parents = processes.parents(tag, [each.pid for each in workers if each.pid and each.code is None])
    pythons = _ask(folder, list(parents))

    def line_of(pid: int) -> Iterator[int]:
        while pid in parents:
            yield pid
            pid = parents[pid]

    # A rank has joined the group. Before any has, it is the topmost Python.
    spawners = {pid for each in pythons.values() if each.has_joined for pid in line_of(parents[each.pid])}
    families: dict[int, list[_Python]] = {}
    for python in pythons.values():
        above = [
            pid for pid in line_of(python.pid) if pid in pythons and (pythons[pid].has_joined or pid not in spawners)
        ]
        if above:
            families.setdefault(next((pid for pid in above if pythons[pid].has_joined), above[-1]), []).append(python)
    ranks = {}
    for pid, family in families.items():
        own, children = pythons[pid], [each for each in family if each.pid != pid]
        ranks[pid] = {
            "rank": node if own.rank is None else own.rank,
            "state": own.state if not own.frames else "",
            "frames": _own_part(own.frames)[:_DEEPEST],
            "children": [*{repr(frames): frames for frames in (_own_part(each.frames) for each in children)}.values()][
                :4
            ],
        }
    others = []
    for worker in workers:
        own_ranks = [each for pid, each in ranks.items() if worker.pid in line_of(pid)]
        if not own_ranks:
            state = _STATES.get(processes.state(worker.pid), "") if worker.pid else "starting"
            rank = node if worker.rank is None and len(workers) == 1 else worker.rank
            own_ranks = [
                {"rank": rank, "state": state if worker.code is None else "ended", "frames": [], "children": []}
            ]
            others += own_ranks
        has_raised = worker.code or worker.stream.is_uncaught or worker.stream.has_timed_out
        if has_raised and len(own_ranks) == 1:
            _add_traceback(own_ranks[0], worker)
    return [*ranks.values(), *others]


def _add_traceback(rank: Json, worker: Worker) -> None:
    """Where it stood before it raised. One that has only noticed its peers' end was waiting there."""
    lines = causes.last_traceback(worker.stream.last_words())
    if frames := _frames(lines)[::-1][:_DEEPEST]:
        state = "timed out" if worker.stream.has_timed_out else "" if causes.is_echo("\n".join(lines)) else "raised"
        rank.update(frames=frames, state=state)


def sweep(folder: Path) -> None:
    """A data loader has new processes in each epoch."""
    for file in folder.glob("[0-9]*"):
        if not processes.exists(int(file.name)):
            with suppress(OSError):
                file.unlink()
