"""`trainup rerun`."""

import os
import sys
from collections.abc import Mapping

from ..project.wrapper import RERUN
from ..runs.status import RunStatus
from ..spec.problems import refusal
from . import stacks
from .exits import Exit


def rerun(stack: str | None, job: str, *, resume: bool) -> Exit:
    project, stack = stacks.chosen(stack)
    observed = stacks.observed(stack)
    if ":" in job:
        remedy = f"Name the job alone. To get the code of {job} back, use `trainup pull {job} DIR`."
        raise refusal("", "A job runs again with the settings and the code that it has now.", remedy)
    before = observed.started([job])
    for name, status in before.items():
        settings = observed.stack.settings.jobs.get(name)
        if not status.ended and not (settings and settings.interrupt):
            raise refusal("", f"{name} is still {status.state}.", f"Wait for it, or end it with `trainup stop {job}`.")
    environment = {**os.environ, RERUN: job + " resume" * resume}
    done = stacks.pulumi(project, "up", "--yes", "--skip-preview", "--stack", stack, capture=False, env=environment)
    if not done.returncode and _names(observed.started([job])) == _names(before):
        print(f"{job} has not started again. The warnings above say why.", file=sys.stderr)
        return Exit.FAILED
    return Exit.FAILED if done.returncode else Exit.OK


def _names(statuses: Mapping[str, RunStatus]) -> set[str]:
    return {each.name for each in statuses.values()}
