"""Jobs that come after other jobs: what a run needs of them, and in which order runs are stopped."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from ..node.protocol import Earlier, Json, Need
from ..node.queue import needs
from ..spec.job import Job
from ..spec.settings import Settings
from .status import RunStatus


def need(name: str, settings: Settings, statuses: Mapping[str, RunStatus]) -> Need:
    """Of a job or a sweep, with those of its executions that are in `statuses`."""
    best = sweep.job.best if (sweep := settings.sweeps.get(name)) else None
    metric = (best.min or best.max or "") if best else ""
    runs = [
        Earlier(job, each.execution, each.notes.launch_id, each.output or "", each.cwd or "", _outcome(each, metric))
        for job in settings.members(name)
        if (each := statuses.get(job))
    ]
    return Need(name, runs, metric, bool(best and best.max))


def _outcome(status: RunStatus, metric: str) -> Json | None:
    if not status.ended:
        return None
    found = needs.outcome(status.state, status.metrics, metric)
    # The others tell a user who has mistyped the metric what there is.
    return found if found["metrics"] or not metric else needs.outcome(status.state, status.metrics)


def needs_of(jobs: Iterable[Job], settings: Settings, statuses: Mapping[str, RunStatus]) -> list[Need]:
    """Those that are met stand for one execution already."""
    found = [need(name, settings, statuses) for name in dict.fromkeys(name for job in jobs for name in job.earlier)]
    return [(verdict([each]).met or [each])[0] for each in found if each.runs]


def verdict(wanted: Sequence[Need]) -> needs.Verdict:
    """By what was known when they were made."""
    return needs.judge(wanted, lambda _: None)


def best_trial(sweep: str, settings: Settings, statuses: Mapping[str, RunStatus]) -> str | None:
    """So far."""
    wanted = need(sweep, settings, statuses)
    found = needs.best(wanted, {run.job: run.outcome for run in wanted.runs}) if wanted.metric else None
    return found.job if found else None


def with_the_best(statuses: Mapping[str, RunStatus], settings: Settings) -> dict[str, RunStatus]:
    winners = filter(None, (best_trial(name, settings, statuses) for name in settings.sweeps))
    return {**statuses, **{name: replace(statuses[name], is_best=True) for name in winners}}


def in_stopping_order(statuses: Collection[RunStatus]) -> list[list[RunStatus]]:
    """One round after the other, so that no queued run among them starts because another has ended."""
    waiting, rounds = {each.job: each for each in statuses if each.is_waiting}, []
    while waiting:
        awaited = {job for each in waiting.values() if each.provenance for job in each.provenance.after}
        rounds.append([waiting.pop(job) for job in [job for job in waiting if job not in awaited] or list(waiting)])
    return [*rounds, [each for each in statuses if not each.is_waiting]]
