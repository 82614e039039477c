"""Runs that the state has on hosts which the settings no longer name."""

from collections.abc import Collection, Iterator, Mapping

from ...machines import history
from ...runs.status import RunStatus
from ...spec.problems import Problem
from ..base import Resources
from . import records

RUN = "run."


def stranded(previous: Resources, hosts: Collection[str], statuses: Mapping[str, RunStatus]) -> Iterator[Problem]:
    """Such a host cannot be asked, so its run must be known to have ended: from its other hosts, or from `runs`."""
    stack = next((each for each in previous if each["type"] == "pulumi:pulumi:Stack"), {})
    reported = (stack.get("outputs") or {}).get("runs") or {}
    for left in history.commands(previous):
        if left.host in hosts or left.abandoned or not left.thing.startswith(RUN):
            continue
        job, ticket = left.thing.removeprefix(RUN), left.triggers[1]
        status = statuses.get(job)
        if status and records.ticket_of(status) == ticket:
            state = status.state
        else:
            state = reported.get(job, {}).get("state", "queued")
        if state not in ("succeeded", "failed", "stopped"):
            yield Problem(
                f"target.hosts.{left.host}",
                f"it was removed, but the job {job} was last seen {state} there.",
                f"Put it back, and run `pulumi up` once the job has ended or after `trainup stop {job}`. "
                "For a lost host, put it back with abandon: true.",
            )
