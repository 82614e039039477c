"""`trainup promote`."""

import json
import os
import sys

from ..program.state import was_cut_short
from ..project.files import Project
from ..project.wrapper import REPORT_ONLY
from ..spec.problems import refusal
from . import report, stacks
from .exits import Exit


def promote(source: str, destination: str, *, confirmed: bool) -> Exit:
    project, _ = stacks.chosen(destination)
    settings = stacks.promotion_of(project, destination)
    if settings is None or stacks.short(settings.stack) != stacks.short(source):
        now = f"is promoted from {settings.stack}" if settings else "has no trainup:promoteFrom"
        remedy = f"Run `pulumi config set trainup:promoteFrom {source} --stack {destination}`."
        raise refusal("", f"The stack {destination} {now}.", remedy)

    statuses = stacks.observed(source).select([])
    print(f"In {source}:")
    report.show(statuses, as_json=False)
    recorded = stacks.pulumi(project, "stack", "output", "runs", "--json", "--stack", source)
    runs = {} if recorded.returncode else json.loads(recorded.stdout)
    has_changed = any(each and each.open and runs.get(job) != each.summary() for job, each in statuses.items())
    if has_changed or was_cut_short(stacks.resources(project, source) or ()):
        _bring_up_to_date(project, source)

    print(f"\nIn {destination}:", flush=True)
    if stacks.pulumi(project, "preview", "--stack", destination, capture=False).returncode:
        return Exit.REFUSED
    if not confirmed and not report.agrees(f"Run this in {destination}?"):
        print("Nothing was started. --yes goes ahead without asking.", file=sys.stderr)
        return Exit.FAILED
    done = stacks.pulumi(project, "up", "--yes", "--skip-preview", "--stack", destination, capture=False)
    return Exit.FAILED if done.returncode else Exit.OK


def _bring_up_to_date(project: Project, stack: str) -> None:
    """An `up` that may touch only the stack's outputs and its list of releases, and starts nothing."""
    print(f"Recording in {stack} how its runs have ended.", flush=True)
    prefix = f"urn:pulumi:{stacks.short(stack)}::{project.name}::"
    targets = [f"--target={prefix}{kind}::*" for kind in ("pulumi:pulumi:Stack", "trainup:index:Target")]
    environment = {**os.environ, REPORT_ONLY: "true"}
    done = stacks.pulumi(project, "up", "--yes", "--skip-preview", "--stack", stack, *targets, env=environment)
    if done.returncode:
        message = f"The stack {stack} could not be brought up to date:\n{done.stdout}{done.stderr}".rstrip()
        raise refusal("", message, "Mend that, and promote again.")
