"""Runs that the state has on hosts which can no longer be asked."""

import secrets
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from ...machines.fleet import stored_commands
from ...node.protocol import ENDED
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem
from ..backend import Resources

RUN = "run."
_STEM = 6


def new_launch_id(run: Run) -> str:
    """It begins like the run's id, because `runs` stays old after an interrupted `up` and may be about another run."""
    return run.id[:_STEM] + secrets.token_hex(3)


def _reported(previous: Resources) -> Mapping[str, Any]:
    stack = next((each for each in previous if each["type"] == "pulumi:pulumi:Stack"), {})
    return (stack.get("outputs") or {}).get("runs") or {}


def out_of_reach(previous: Resources, abandoned: Collection[str]) -> dict[str, RunStatus]:
    """For jobs whose every record has left with its host: what the output `runs` says. They do not run again."""
    lost = {left.thing for left in stored_commands(previous) if left.host in abandoned}
    return {
        job: RunStatus(
            job=job,
            run_id=run["id"],
            execution=1,
            state=run["state"] if run["state"] in ENDED else "failed",
            release=run.get("release"),
            world_size=run.get("worldSize"),
            output=run.get("output"),
            cwd=run.get("cwd"),
            logs=run.get("logs"),
            metrics=run.get("metrics") or {},
            cause="Its records are on a host that has left the stack.",
        )
        for job, run in _reported(previous).items()
        if run["state"] in ENDED or (run["state"] != "queued" and RUN + job in lost)
    }


def stranded(previous: Resources, hosts: Collection[str], statuses: Mapping[str, RunStatus]) -> Iterator[Problem]:
    """Such a host cannot be asked, so its run must be known to have ended: from its other hosts, or from `runs`."""
    reported = _reported(previous)
    for left in stored_commands(previous):
        if left.host in hosts or left.abandoned or not left.thing.startswith(RUN):
            continue
        job, launch_id = left.thing.removeprefix(RUN), left.triggers[1]
        status = statuses.get(job)
        if status and status.notes.launch_id == launch_id:
            state = status.state
        elif job in reported and reported[job]["id"][:_STEM] == launch_id[:_STEM]:
            state = reported[job]["state"]
        else:
            state = "queued"
        if state not in ENDED:
            yield Problem(
                f"target.hosts.{left.host}",
                f"it was removed, but the job {job} was last seen {state} there.",
                f"Put it back, and run `pulumi up` once the job has ended or after `trainup stop {job}`. "
                "For a lost host, put it back with abandon: true.",
            )
