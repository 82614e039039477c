"""`trainup diff`."""

import difflib
from collections.abc import Iterator

from ..node.launch.recording.results import numbers
from ..runs import snapshot
from ..runs.snapshot import Snapshot
from ..runs.status import RunStatus
from ..text import SECRET_FILE
from . import history, report
from .stacks import Observed

_LARGEST_TEXT = 1 << 20


def show(observed: Observed, first: str, second: str) -> None:
    first, second = observed.one(first), observed.one(second)
    old, new = map(observed.executions([first, second]).__getitem__, (first, second))
    sections = [
        ("RUN", _about(old), _about(new), ("state", "time", "commit")),
        ("SETTINGS", history.flat_settings(old), history.flat_settings(new), ()),
        ("METRICS", metrics := _metrics(old), others := _metrics(new), (*metrics, *others)),
    ]
    rows: list[list[str]] = []
    for title, left, right, always in sections:
        keys = [key for key in {**left, **right} if key in always or left.get(key) != right.get(key)]
        rows += [[title, old.name, new.name], *([key, left.get(key) or "-", right.get(key) or "-"] for key in keys)]
        rows += [["(none)" if title == "METRICS" else "(no difference)"]] * (not keys) + [[]]
    report.print_columns(rows)
    print("CODE")
    with observed.backend:
        for line in _code(observed, old, new):
            print(report.printable(line))


def _about(status: RunStatus) -> dict[str, str]:
    entry = history.entry(status)
    return {
        "state": status.state,
        "time": report.elapsed(status),
        "commit": history.commit_of(status),
        "attempts": str(status.attempt),
        "image": status.image_digest or "",
        **{key: entry[key] or "" for key in ("python", "torch")},
        "hosts": ", ".join(entry["hosts"]),
        "GPUs": ", ".join(f"{count} x {name}" for name, count in entry["gpuModels"].items()),
    }


def _metrics(status: RunStatus) -> dict[str, str]:
    return {name: report.number(value, 6) for name, value in numbers(status.metrics)}


def _code(observed: Observed, old: RunStatus, new: RunStatus) -> Iterator[str]:
    if old.origin and new.origin and old.origin.code == new.origin.code:
        yield "(no difference)"
        return
    sides: list[Snapshot] = []
    for status in (old, new):
        found = snapshot.unpacked(observed.backend.code(status))
        if found is None and (status.origin is None or status.origin.code):
            yield f"The code of {status.name} has not been kept."
            return
        sides.append(found or Snapshot())
    before, after = sides
    for name in sorted({*before.listing, *after.listing}):
        if before.listing.get(name) != after.listing.get(name):
            yield from _file(name, sides, old.name, new.name)


def _file(name: str, sides: list[Snapshot], old: str, new: str) -> Iterator[str]:
    before, after = (each.listing.get(name) for each in sides)
    contents = [each.read(name) if name in each.listing else b"" for each in sides]
    how = "is new" if before is None else "was removed" if after is None else "has changed"
    if before and after and before[0] != after[0]:
        yield f"{name} {'has become' if sides[1].is_executable(name) else 'is no longer'} executable."
    if before and after and before[1:] == after[1:]:
        return
    is_text = not any(b"\0" in each or len(each) > _LARGEST_TEXT for each in contents)
    left, right = (each.decode(errors="replace").splitlines() for each in contents)
    lines = difflib.unified_diff(left, right, f"{old}/{name}", f"{new}/{name}", lineterm="")
    yield from (is_text and not SECRET_FILE.fullmatch(name) and list(lines)) or [f"{name} {how}."]
