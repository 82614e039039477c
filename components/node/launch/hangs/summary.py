"""Groups the ranks that stand at the same place, and says it in the terms of the user's own code."""

from __future__ import annotations

import os
import re
from typing import Iterable, NamedTuple

from ...protocol import Json
from .stacks import Frames

_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib(64)?/python3|^<|/sitecustomize\.py$")
_PLUMBING = re.compile(r"/torch/|/lib(64)?/python3[\d.]*/(?!(site|dist)-packages/)|^<")
_COLLECTIVES, _WRAPPER = "torch/distributed/distributed_c10d.py", "torch/distributed/c10d_logger.py"
# For one rank and for several.
_STATES = {
    "stopped": ("is stopped by a signal (SIGSTOP)", "are stopped by a signal (SIGSTOP)"),
    "traced": ("is stopped by a debugger", "are stopped by a debugger"),
    "blocked": ("is blocked in the kernel, by a disk or a driver", "are blocked in the kernel, by a disk or a driver"),
    "ended": ("has ended", "have ended"),
    "starting": ("is still starting", "are still starting"),
    "": ("gives no Python stack", "give no Python stack"),
}


class _Place(NamedTuple):
    words: tuple[str, str]
    waits: bool  # for other ranks
    lines: tuple[str, ...] = ()  # of the user's code, from the innermost


def _own(frames: Frames) -> Frames:
    return [frame for frame in frames if not _LIBRARY.search(frame[0])]


def _short(file: str, cwds: list[str]) -> str:
    inside = next((file[len(cwd) + 1 :] for cwd in cwds if file.startswith(f"{cwd}/")), file)
    return os.path.normpath(re.sub(r".*/(site|dist)-packages/", "", inside))


def _place(rank: Json, cwds: list[str]) -> _Place:
    frames = rank["frames"]
    if not frames:
        return _Place(_STATES[rank["state"]], waits=False)

    def at(frame: list[object]) -> str:
        return f"{_short(str(frame[0]), cwds)}:{frame[1]}"

    # A job may be all in a package that is installed.
    own = _own(frames) or [frame for frame in frames if not _PLUMBING.search(frame[0])] or frames
    inner = frames[: frames.index(own[0])]
    called = [name for file, _, name in inner if file.endswith(_COLLECTIVES) and not name.startswith("_")]
    # One that has just noticed its peers' end is on its way out, in torch's wrapper.
    called = called or ["a collective" for file, _, _ in inner if file.endswith(_WRAPPER)]
    called = called or [name for file, _, name in inner if name == "backward" and "/torch/" in file]
    function = called[-1] if called else "the script's top level" if own[0][2] == "<module>" else own[0][2]
    verbs, where = ("waits", "wait") if called else ("is", "are"), f"in {function} ({at(own[0])})"
    if rank["state"]:
        verbs = ("timed out",) * 2 if rank["state"] == "timed out" else ("raised an exception",) * 2
    elif any(file.endswith("utils/data/dataloader.py") for file, _, _ in inner):
        busy = [frames[0] for frames in map(_own, rank["children"]) if frames]
        workers = " and ".join(dict.fromkeys(f"{frame[2]} ({at(frame)})" for frame in busy))
        verbs, where = ("waits", "wait"), f"for data ({at(own[0])}){workers and f', with a worker in {workers}'}"
    words = f"{verbs[0]} {where}", f"{verbs[1]} {where}"
    return _Place(words, bool(called) or rank["state"] == "timed out", tuple(map(at, own)))


def _named(ranks: Iterable[Json]) -> str:
    """Like "ranks 0, 1, 3", or "ranks 0-6, 8"."""
    numbers = sorted({rank["rank"] for rank in ranks if rank["rank"] is not None})
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 3 else ", ".join(map(str, run)) for run in runs)
    return f"rank{'s' * (len(numbers) > 1)} {listed}" if numbers else "a rank"


def _groups(ranks: list[Json]) -> list[tuple[_Place, list[Json]]]:
    """The odd ones come last: those that wait for nobody, and else the fewest."""
    placed = [(_place(rank, rank["cwds"]), rank) for rank in ranks]
    # The ranks in one collective each have their own timer, so some still wait when it has timed out.
    timed_out = {place.lines: place for place, rank in placed if rank["state"] == "timed out"}
    groups: dict[_Place, list[Json]] = {}
    for place, rank in placed:
        groups.setdefault(timed_out.get(place.lines, place) if place.waits else place, []).append(rank)
    return sorted(groups.items(), key=lambda group: (not group[0].waits, -len(group[1])))


def line(ranks: list[Json], silent: list[str]) -> str:
    """`silent` are the nodes that have not answered."""
    groups, parts = _groups(ranks), []
    for place, members in groups[:4] + groups[4:][-4:]:
        twins = [other.lines[1:] for other, _ in groups if other.words == place.words and other != place]
        caller = next((each for each in place.lines[1:] if any(each not in twin for twin in twins)), "")
        words = place.words[len({each["rank"] for each in members}) > 1]
        parts.append(f"{_named(members)} {words}{caller and f', called from {caller}'}")
    parts[4:4] = [f"{len(groups) - 8} more places"] * (len(groups) > 8)
    return "; ".join([*parts, *(f"{name} does not answer" for name in silent[:4])]) or "no rank is running"


def report(ranks: list[Json], silent: list[str]) -> str:
    """The line, the odd one, and each different stack once."""
    groups, parts = _groups(ranks), [line(ranks, silent)]
    sizes = [(not place.waits, -len(members)) for place, members in groups]
    if len(groups) > 1 and not silent and sizes[-1] != sizes[-2] and groups[0][0].waits:
        odd = groups[-1][1]
        parts[0] += f"\nThe odd one out: {_named(odd)}, on {', '.join(dict.fromkeys(each['node'] for each in odd))}."
    for place, members in groups:
        alike: dict[str, list[Json]] = {}
        for rank in members:
            stacks = [_listed(rank["frames"], rank["cwds"]) or f"  It {place.words[0]}."]
            stacks += [
                f"  A child process:\n{_listed(each, rank['cwds'], '    ')}" for each in rank["children"] if each
            ]
            alike.setdefault("\n".join(stacks), []).append(rank)
        parts += [f"{_named(same).capitalize()} (most recent call last):\n{text}" for text, same in alike.items()]
    return "\n\n".join(parts) + "\n"


def _listed(frames: Frames, cwds: list[str], indent: str = "  ") -> str:
    return "\n".join(
        f'{indent}File "{_short(file, cwds)}", line {line}, in {name}' for file, line, name in frames[::-1]
    )
