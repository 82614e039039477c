"""`trainup prune`."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

import typer

from ..node.errors import listing, size
from ..runs import lifecycle
from ..runs.status import RunStatus
from ..spec.problems import Problem, refusal, refuse_any
from ..targets.disks import Disk, Place
from . import report
from .exits import Exit
from .stacks import Observed

_IN_ORDER = ("output", "cwd", "code", "logs", "record")
"""What tells of an execution goes last, so a prune that is cut short can be repeated."""


def prune(observed: Observed, names: Sequence[str], *, confirmed: bool) -> Exit:
    everything = observed.history([name.partition(":")[0] for name in names])
    refuse_any(observed.warnings)
    old = [each for each in everything if not _why_kept(each, everything, observed)]
    chosen = _chosen(names, everything, old, observed)
    if not (shown := chosen if names else old):
        print("There are no old executions. The latest of each job is kept.")
        return Exit.OK
    with observed.backend:
        places = {each.name: observed.backend.places(each) for each in everything}
        _show(shown, places, _sizes([place for each in shown for place in places[each.name]]))
        if not names and sys.stdin.isatty():
            names = typer.prompt("\nDelete which (such as train:1-3)?", default="", show_default=False).split()
            chosen = _chosen(names, everything, old, observed)
        if not chosen:
            print("\nNothing was deleted. To delete some, name them: `trainup prune JOB:N`, JOB:N-M or JOB.")
            return Exit.OK
        needed = {_key(place) for each in everything if each not in chosen for place in places[each.name]}
        doomed = [place for each in chosen for place in places[each.name] if _key(place) not in needed]
        refuse_any(problem for each in chosen for problem in _strange(each, places[each.name]))
        refuse_any(_heirs_unknown(chosen, everything))
        sizes = _sizes(doomed)
        if unseen := [each.path for each in doomed if each.kind == "output" and _key(each) not in sizes]:
            print(f"\nNot found, and so not deleted, as on a volume that is not mounted: {listing(unseen, 3)}.")
        about = f"{listing(each.name for each in chosen)} ({size(sum(sizes.values()))})"
        if not confirmed and not report.agrees(f"\nDelete {about} with all files, for good?"):
            print("Nothing was deleted. --yes goes ahead without asking.", file=sys.stderr)
            return Exit.FAILED
        for kind in _IN_ORDER:
            for disk, paths in _by_disk([each for each in doomed if each.kind == kind]).items():
                disk.remove(paths)
        observed.backend.forget(chosen)
    print(f"Deleted {about}.")
    return Exit.OK


def _why_kept(status: RunStatus, everything: Sequence[RunStatus], observed: Observed) -> Problem | None:
    is_latest = not any(each.job == status.job and each.execution > status.execution for each in everything)
    if status.open or not status.ended or (is_latest and status.job in observed.stack.settings.jobs):
        remedy = "To delete that one too, remove the job from the settings and run `pulumi up` first."
        return Problem("", f"{status.name} is the latest execution of its job, and is kept.", remedy)
    return lifecycle.of_another_copy(status) if status.is_foreign(observed.who.owner, False) else None


def _chosen(
    names: Sequence[str], everything: Sequence[RunStatus], old: Sequence[RunStatus], observed: Observed
) -> list[RunStatus]:
    found: dict[str, RunStatus] = {}
    for name in names:
        job, first, last = parts.groups() if (parts := re.fullmatch(r"([^:]+)(?::(\d+)(?:-(\d+))?)?", name)) else "   "
        own = [each for each in everything if job in (each.job, each.sweep)]
        named = [each for each in own if not first or int(first) <= each.execution <= int(last or first)]
        if not named:
            raise refusal(
                "", f"{name} names no execution.", "Write JOB:N, JOB:N-M or JOB. `trainup history` lists them."
            )
        refuse_any(problem for each in named if first and (problem := _why_kept(each, everything, observed)))
        found |= {each.name: each for each in named if each in old}
    for status in (each for each in everything if each.name not in found):
        later = [each for each in everything if each.job == status.job and each.execution > status.execution]
        if later and later[-1].name in found:
            # The job's executions are numbered on from it.
            raise refusal("", f"{later[-1].name} goes only with all before it.", f"Use `trainup prune {status.job}`.")
    return list(found.values())


def _heirs_unknown(chosen: Sequence[RunStatus], everything: Sequence[RunStatus]) -> Iterator[Problem]:
    for kept in (each for each in everything if each.is_damaged and each not in chosen):
        if earlier := [each.name for each in chosen if each.job == kept.job and each.execution < kept.execution]:
            message = f"the record of {kept.name} is damaged, so it may have gone on in the folders of {earlier[-1]}."
            yield Problem("", message, "Prune it along with them, once the job has a later execution.")


def _strange(status: RunStatus, places: Sequence[Place]) -> list[Problem]:
    """A record that was edited must not lead to any other folder."""
    odd = (each.path for each in places if status.job not in each.path.split("/")[-3:-1] or "/../" in each.path)
    return [
        Problem("", f"{path} is not a folder that trainup made for {status.name}.", "Delete it by hand.")
        for path in odd
    ]


def _key(place: Place) -> tuple[Disk, str]:
    return place.disk, place.path


def _by_disk(places: Sequence[Place]) -> dict[Disk, list[str]]:
    paths: dict[Disk, list[str]] = defaultdict(list)
    for disk, path in dict.fromkeys(map(_key, places)):
        paths[disk].append(path)
    return paths


def _sizes(places: Sequence[Place]) -> dict[tuple[Disk, str], int]:
    by_disk = _by_disk([each for each in places if each.kind != "record"])
    return {(disk, path): size for disk, paths in by_disk.items() for path, size in disk.sizes(paths).items()}


def _show(
    statuses: Sequence[RunStatus], places: Mapping[str, Sequence[Place]], sizes: Mapping[tuple[Disk, str], int]
) -> None:
    last_user = {_key(place): name for name, own in places.items() for place in own}
    rows = [["RUN", "STARTED", "STATE", "SIZE", "METRICS", ""]]
    for status in statuses:
        keys = set(map(_key, places[status.name]))
        others = {last_user[key] for key in keys} - {status.name}
        own = sum(sizes.get(key, 0) for key in keys if last_user[key] == status.name)
        started = f"{datetime.fromtimestamp(status.started_at):%Y-%m-%d %H:%M}" if status.started_at else ""
        note = f"its folders stay while {listing(others)} has them" * bool(others)
        rows.append([status.name, started, status.state, size(own), report.metrics_in_short(status, 2), note])
    report.print_columns(rows)
