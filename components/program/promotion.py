"""Lets only those runs start whose release has passed in the stack that `promoteFrom` names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pulumi

from ..runs import releases
from ..runs.lifecycle import Plan
from ..runs.releases import Release
from ..spec.problems import refusal
from ..spec.promotion import Promotion
from ..targets.profile import Profile
from . import engine
from .state import histories_in, was_cut_short


async def promoted(plan: Plan, profile: Profile) -> Plan:
    """The plan with its images pinned. The earlier stack is not read, and need not exist, unless a run is to start."""
    settings = profile.stack.settings.promote_from
    starting = [name for name, step in plan.steps.items() if step.starts]
    if settings is None or not starting:
        return plan
    steps, has_images = dict(plan.steps), profile.uses_images
    runs, jobs = {name: step.run for name, step in steps.items()}, profile.stack.settings.jobs
    for job, release in releases.passed_releases(starting, runs, jobs, await _histories(settings), settings).items():
        passed = f"{job}: release {release.release} succeeded in {settings.stack}"
        if release.image_digest and has_images:
            steps[job] = replace(steps[job], run=replace(steps[job].run, image_digest=release.image_digest))
            pulumi.log.info(f"{passed}, and runs here in the same image, {release.image_digest}.")
        else:
            where = "here" if release.image_digest else "there"
            pulumi.log.info(f"{passed}. It has no image {where}, so only its code is promoted.")
    return replace(plan, steps=steps)


async def _histories(settings: Promotion) -> dict[str, list[Release]]:
    organization, project = pulumi.get_organization(), pulumi.get_project()
    *owner, stack = settings.stack.split("/")
    name = "/".join([*owner, stack] if len(owner) == 2 else [*(owner or [organization]), project, stack])
    if name == f"{organization}/{project}/{pulumi.get_stack()}":
        raise refusal("promoteFrom", f"{settings.stack} is this very stack.", "Name the one before it.")
    _require_readable(name, settings.stack)
    outputs: Mapping[str, Any] = await pulumi.StackReference(name).outputs.future() or {}
    if was_cut_short(resources := engine.resources_of(name)):
        message = f"the last `up` of {settings.stack} has not finished, so its results may be stale."
        raise refusal("promoteFrom", message, "`trainup promote` takes note of how they stand, and goes on.")
    histories = histories_in(resources)
    for job, history in histories.items():
        summary = outputs.get("runs", {}).get(job, {})
        if history and history[0].run_id == summary.get("id"):
            history[0] = history[0].as_reported(summary)
    return histories


def _require_readable(name: str, written: str) -> None:
    """A StackReference that fails ends the update with no remedy."""
    done = engine.pulumi_command("stack", "output", "--json", "--show-secrets", "--stack", name)
    if done.returncode and "passphrase must be set" in done.stderr:
        message = f"{written} cannot be read with a passphrase that is typed at the prompt."
        raise refusal("promoteFrom", message, "Set PULUMI_CONFIG_PASSPHRASE or PULUMI_CONFIG_PASSPHRASE_FILE.")
    if done.returncode and "passphrase" in done.stderr:
        raise refusal(
            "promoteFrom",
            f"{written} has another passphrase, so Pulumi cannot read it.",
            f"Give both the same one: `pulumi stack change-secrets-provider passphrase --stack {written}`.",
        )
    if done.returncode:
        raise refusal(
            "promoteFrom", f"{written} cannot be read: {done.stderr.strip()}", "`pulumi stack ls` lists them."
        )
