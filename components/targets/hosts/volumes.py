"""What an `up` would do to the files on the hosts' volumes."""

from collections.abc import Mapping

from ...machines import parts
from ...machines.setup import Setup
from ...runs.status import RunStatus
from ...spec.job import Job
from ...spec.problems import Problem
from ..infrastructure import Changes


def plan(setup: Setup, jobs: Mapping[str, Job], running: Mapping[str, RunStatus]) -> Changes:
    uploads = ((each.home, part) for each in setup.layouts.values() for part, _ in each.files)
    changes = Changes(warnings=list(setup.moved_volumes()))
    changes.copies_files = not all(parts.verdict(home, part).token for home, part in uploads)
    for name, status in running.items():
        used = jobs[name].named_volumes if name in jobs else ()
        for host, change in setup.replaced_files(setup.fleet.volumes.keys() & used):
            message = f"it is {status.state}, and this `up` would {change} on {host}."
            changes.problems.append(
                Problem(f"jobs.{name}", message, f"Wait for it to end, or run `trainup stop {name}`.")
            )
    return changes
