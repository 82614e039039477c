"""Whether what a run was made from has changed since."""

import math
from collections.abc import Mapping
from dataclasses import replace

from ..node.protocol import Provenance
from ..spec.job import Job
from .status import RunStatus


def marked(
    statuses: Mapping[str, RunStatus], jobs: Mapping[str, Job], files: Mapping[str, str]
) -> dict[str, RunStatus]:
    """With `stale` filled in. `files` has the present version of what `up` has put on each volume."""
    reasons: dict[str, str] = {}

    def reason(name: str) -> str:
        if name not in reasons:
            reasons[name] = ""  # `after` may have been the other way round in an earlier run.
            made_from = _made_from(statuses[name], statuses, jobs)
            reasons[name] = next(iter([*earlier_jobs(made_from), *changed_files(made_from, files)]), "")
        return reasons[name]

    def earlier_jobs(made_from: Provenance) -> list[str]:
        known = {job: number for job, number in made_from.after.items() if job in statuses and statuses[job].execution}
        again = [job for job, number in known.items() if statuses[job].execution != number]
        return [
            *(f"it came after {job}, which has run again since (#{statuses[job].execution})" for job in again),
            *(f"it came after {job}, whose result is stale" for job in known if reason(job)),
        ]

    return {name: replace(status, stale=reason(name)) for name, status in statuses.items()}


def changed_files(made_from: Provenance, files: Mapping[str, str]) -> list[str]:
    changed = [volume for volume, version in made_from.files.items() if files.get(volume, version) != version]
    return [f"the files that `up` puts on the volume {volume} have changed since it started" for volume in changed]


def _made_from(status: RunStatus, statuses: Mapping[str, RunStatus], jobs: Mapping[str, Job]) -> Provenance:
    """Where the record does not say, as when `after` was added later, what counts is which run started first."""
    if (job := jobs.get(status.job)) is None:
        return status.provenance or Provenance()

    def came_first(other: RunStatus) -> bool:
        if other.provenance and not status.provenance:
            return False
        return other.started_at <= (status.started_at or math.inf) if other.started_at else other.ended

    likely = {name: statuses[name].execution * came_first(statuses[name]) for name in job.after if name in statuses}
    recorded = status.provenance or Provenance(files=dict.fromkeys(job.named_volumes, ""))
    return replace(recorded, after={**likely, **recorded.after})
