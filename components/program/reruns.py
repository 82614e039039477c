"""Gathers what it takes to tell which jobs run again: what each one's latest execution was given, and has used."""

import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..folders import cache_folder
from ..node.protocol import Origin
from ..project.wrapper import RERUN
from ..runs import edits, git, snapshot
from ..runs.edits import Edit, Listing
from ..runs.lifecycle import Plan
from ..runs.run import Run
from ..runs.status import RunStatus
from ..spec.problems import Refusal, refusal
from ..store.files import read
from ..targets.backend import Backend

MOST_LISTINGS = 100


def asked_for(runs: Mapping[str, Run]) -> tuple[dict[str, Run], set[str]]:
    """The runs, and the jobs that `trainup rerun` has named."""
    if RERUN not in os.environ:
        return dict(runs), set()
    job, _, how = os.environ[RERUN].partition(" ")
    if not (named := {name: run for name, run in runs.items() if job in (name, run.group)}):
        raise refusal(f"jobs.{job}", "it is not among the stack's enabled jobs.", "Enable it, to run it again.")
    return {**runs, **{name: run.resuming() for name, run in named.items() if how == "resume"}}, set(named)


def edits_of(runs: Mapping[str, Run], statuses: Mapping[str, RunStatus], backend: Backend) -> dict[str, Edit]:
    """Of the jobs whose run is not the one that they have on the target."""
    edited = [
        each for name, run in runs.items() if (each := statuses.get(name)) and each.open and each.run_id != run.id
    ]
    with backend, ThreadPoolExecutor(8) as threads:
        found = threads.map(lambda status: _edit(runs[status.job], status, backend), edited)
        return {status.job: edit for status, edit in zip(edited, found, strict=True)}


def _edit(run: Run, latest: RunStatus, backend: Backend) -> Edit:
    digest = latest.origin and latest.origin.code
    before: Listing | None = read(_cached(digest)).get("files") if digest else {}
    # The target is asked only where its answer decides.
    with suppress(Refusal):
        if edits.has_same_settings(run, latest):
            if before is None and (found := snapshot.unpacked(backend.code(latest))) and found.digest == digest:
                before = _remember(found)
            if latest.ended and not latest.knows_all_use:
                latest = backend.completed(latest)
    return edits.between(run, latest, before)


def with_origins(plan: Plan) -> Plan:
    """For the runs that start, whose code it freezes. Raises Refusal."""
    commits: dict[int, tuple[str | None, bool]] = {}

    def marked(run: Run) -> Run:
        if id(code := run.snapshot) not in commits:
            with ThreadPoolExecutor(1) as thread:
                commit = thread.submit(git.commit_of, code.folder if code else Path.cwd(), run.listing)
                if code:
                    code.freeze()
                    _remember(code)
                commits[id(code)] = commit.result()
        return replace(run, origin=Origin(run.settings, run.code_digest, *commits[id(code)]))

    return plan.with_runs(marked(step.run) for step in plan.steps.values() if step.starts)


def _cached(digest: str) -> Path:
    return cache_folder() / "listings" / f"{os.path.basename(digest)}.json"


def _remember(code: snapshot.Snapshot) -> Listing:
    """That spares a later `up` fetching the code again."""
    snapshot.remember(file := _cached(code.digest), {"files": code.listing})
    with suppress(OSError):
        for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[:-MOST_LISTINGS]:
            old.unlink()
    return code.listing
