"""Runs that the state has on hosts which can no longer be asked."""

import secrets
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...machines.fleet import Fleet, stored_commands
from ...machines.setup import Setup
from ...node.protocol import ENDED, Notes
from ...runs.run import Run
from ...runs.status import RunStatus
from ...spec.problems import Problem
from ..backend import Resources
from .placement import on_volume

RUN, SWEEP = "run.", "sweep."
_STEM = 6
_JOB = "trainup:index:TrainingJob"


def new_launch_id(run: Run) -> str:
    """It begins like the run's id, because `runs` stays old after an interrupted `up` and may be about another run."""
    return run.id[:_STEM] + secrets.token_hex(3)


def _reported(previous: Resources) -> Mapping[str, Any]:
    stack = next((each for each in previous if each["type"] == "pulumi:pulumi:Stack"), {})
    return (stack.get("outputs") or {}).get("runs") or {}


def _inputs(previous: Resources) -> dict[str, Mapping[str, Any]]:
    """By job. A sweep's have the execution of each trial."""
    found: dict[str, Mapping[str, Any]] = {}
    for each in (each for each in previous if each["type"] == _JOB):
        name, own = each["urn"].rpartition("::")[2], each.get("inputs") or {}
        if isinstance(trials := own.get("execution"), Mapping):
            found |= {trial: {"execution": number, "sweep": name} for trial, number in trials.items()}
        else:
            found[name] = own
    return found


def with_the_lost(previous: Resources, fleet: Fleet, found: Mapping[str, RunStatus]) -> dict[str, RunStatus]:
    """`found` on the hosts that answer, and what the state says of runs whose every record has left with its host."""
    lost = {
        left.thing.removeprefix(RUN): left.triggers[1]
        for left in stored_commands(previous)
        if left.host in fleet.abandoned and left.thing.startswith(RUN)
    }
    inputs, reported, statuses = _inputs(previous), _reported(previous), dict(found)
    for job in {*lost, *(job for job, run in reported.items() if run["state"] in ENDED)}:
        stored, run, other = inputs.get(job, {}), reported.get(job, {}), found.get(job)
        number = int(stored.get("execution") or 1)
        # A host that answers may have only an earlier execution.
        if other and (job not in lost or other.open or other.execution >= number):
            continue
        if job in lost and (run.get("id", "")[:_STEM] != lost[job][:_STEM] or run["state"] == "queued"):
            # The `up` that started it was interrupted.
            own = fleet.output_volume and on_volume(fleet.output_volume.mount, f"{fleet.stack}/{job}/{number}")
            folders = run if stored.get("resume") and run.get("output") else own or {}
            run = {"id": lost[job], "state": "failed", "output": folders.get("output"), "cwd": folders.get("cwd")}
        statuses[job] = RunStatus(
            job=job,
            run_id=run["id"],
            execution=number,
            state=run["state"] if run["state"] in ENDED else "failed",
            release=run.get("release"),
            world_size=run.get("worldSize"),
            output=run.get("output"),
            cwd=run.get("cwd"),
            logs=run.get("logs"),
            metrics=run.get("metrics") or {},
            cause="Its records are on a host that has left the stack.",
            notes=Notes(lost.get(job, "")),
        )

    def has_lost_a_host(status: RunStatus) -> bool:
        hosts = status.notes.hosts
        return status.state == "failed" and (bool({*hosts} & {*fleet.abandoned}) if hosts else status.job in lost)

    return {job: replace(status, has_lost_a_host=has_lost_a_host(status)) for job, status in statuses.items()}


def lost_volumes(previous: Resources, wanted: Setup) -> Iterator[Problem]:
    """Those that another host would serve from an empty folder, though nobody has named that host."""
    for left in stored_commands(previous):
        name = left.thing.removeprefix("volume.")
        if left.host in wanted.fleet.abandoned and left.triggers[1:] == ("share",) and name in wanted.layouts:
            volume, heir = wanted.layouts[name].volume, wanted.layouts[name].home
            if (
                volume.kind == "samba"
                and not volume.server
                and heir.facts.parts.get(left.thing, {}).get("kind") != "share"
            ):
                yield Problem(
                    f"volumes.{name}",
                    f"its files are on {left.host}, which is abandoned.",
                    f"Name another host as its server, such as `server: {heir.name}`. "
                    f"The volume then has only what you have copied to {volume.path or volume.mount} on that host.",
                )


def _last_seen_on(host: str, status: RunStatus | None, reported: Mapping[str, Any]) -> str:
    """A trial that no other host has may be on that one."""
    if status and status.open:
        return status.state if host in status.notes.hosts else "stopped"
    return str(reported.get("state", "queued"))


def stranded(previous: Resources, hosts: Collection[str], statuses: Mapping[str, RunStatus]) -> Iterator[Problem]:
    """Such a host cannot be asked, so its run must be known to have ended: from its other hosts, or from `runs`."""
    reported = _reported(previous)
    for left in stored_commands(previous):
        if left.host in hosts or left.abandoned or not left.thing.startswith((RUN, SWEEP)):
            continue
        job = left.thing.partition(".")[2]
        if left.thing.startswith(SWEEP):
            trials = (name for name, each in _inputs(previous).items() if each.get("sweep") == job)
            states = (_last_seen_on(left.host, statuses.get(name), reported.get(name, {})) for name in trials)
            state = next((each for each in states if each not in ENDED), "stopped")
        elif (status := statuses.get(job)) and status.notes.launch_id == left.triggers[1]:
            state = status.state
        elif job in reported and reported[job]["id"][:_STEM] == left.triggers[1][:_STEM]:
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
