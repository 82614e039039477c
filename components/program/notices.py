"""What an `up` or a preview tells before it changes anything."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import pulumi

from ..node.errors import listing
from ..runs.lifecycle import Action, Plan, Step
from ..spec.problems import Problem
from ..targets import profile
from ..targets.preparation import Prepared


def tell(plan: Plan, prepared: Prepared, warnings: Iterable[Problem]) -> None:
    unused = profile.notices(prepared.stack.settings, prepared.profile.limits)
    for notice in (*unused, *left_out(plan, of_all=pulumi.runtime.is_dry_run()), *nothing_to_resume(plan)):
        pulumi.log.info(notice)
    for warning in dict.fromkeys([*warnings, *unused_args(plan)]):
        pulumi.log.warn(str(warning))
    if not prepared.stack.settings.jobs:
        pulumi.log.info("There are no jobs. They go under trainup:jobs in Pulumi.yaml.")


def reasons(steps: Sequence[Step], changed: Callable[[Step], Sequence[str]]) -> Iterator[str]:
    """Trials with the same reason share a line."""
    names: dict[str, list[str]] = {}
    for step in steps:
        if reason := _why(step, changed(step) if step.starts and step.edit else ()):
            names.setdefault(reason, []).append(step.run.name)
    for reason, own in names.items():
        yield f"{own[0]} {reason}" if len(own) == 1 else f"Each of {listing(own, 4)} {reason}"


def _why(step: Step, changed: Sequence[str]) -> str:
    """Why a job runs again, or is kept although its code has changed. `changed` is what the state knows of."""
    edit, latest = step.edit, step.latest
    again = "is queued anew" if latest and latest.is_waiting else "runs again"
    if step.action is Action.KEEP and edit and latest:
        used = "did not use" if latest.ended else "has not used so far"
        return f"is kept. What has changed are files that its run {used}: {listing(edit.ignored)}."
    if not (step.starts and latest):
        return ""
    if step.is_asked_for:
        edited = f", and with your edits to {listing(changed)}" if changed else ""
        return f"{again}, as `trainup rerun` has asked{edited}."
    if edit and edit.matters:
        return f"{again}, because of {'' if edit.names else listing(changed) or 'an edit'}{edit.why}."
    if step.outdated:
        return f"{again}, since {step.outdated}."
    if latest.has_lost_a_host:
        return "runs again, since it has resume and one of its hosts is abandoned."
    return f"runs again, since its execution {latest.execution} is closed, as after a `destroy`."


def left_out(plan: Plan, *, of_all: bool) -> Iterator[str]:
    """A script that misses a file may take another way without a word. Jobs with one snapshot share a line."""
    jobs: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for step in plan.steps.values():
        if (step.starts or of_all) and step.run.snapshot and step.run.snapshot.left_out:
            jobs.setdefault(tuple(step.run.snapshot.left_out.items()), []).append(step.run.group)
    for patterns, names in jobs.items():
        lines = [f"Left out of the code of {listing(names)}:"]
        for reason in dict.fromkeys(reason for _, reason in patterns):
            lines.append(f"  {listing((pattern for pattern, why in patterns if why == reason), 20)} ({reason})")
        yield "\n".join([*lines, "  To ship one, put !PATH in .trainupignore. For data, use the job's links."])


def nothing_to_resume(plan: Plan) -> Iterator[str]:
    for name, steps in plan.groups.items():
        if all(step.starts and step.run.job.resume and not step.latest for step in steps):
            yield f"{name} has no earlier run on this target to resume, so it starts from nothing."


def unused_args(plan: Plan) -> Iterator[Problem]:
    """Not refused, since the line may still read them in a way that does not show here."""
    for step in plan.steps.values():
        command = step.run.command
        is_a_line = len(command) == 3 and re.fullmatch(r"(.*/)?(ba|da|z)?sh -\w*c", " ".join(command[:2]))
        if step.starts and step.run.args and is_a_line and not re.search(r"\$\{?[\d@*]", command[2]):
            message = "the shell takes them for its own $0, $1 and so on, and its line uses none of those."
            yield Problem(f"jobs.{step.run.group}.args", message, "Move them into the line.")
