"""Has the images of `trainup:images` ready before the runs that use them are registered."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import replace

import pulumi

from ..images.access import Access
from ..images.building import Builder, Supply
from ..runs.lifecycle import Plan
from ..runs.run import Run
from ..targets.base import Target
from . import engine

_SECONDS_BETWEEN_LINES = 2


async def supplied(plan: Plan, target: Target) -> Plan:
    """The plan with those images pinned. A preview only says what would be built. Raises Refusal."""
    users: dict[tuple[str, str | None], list[Run]] = {}
    for step in plan.steps.values():
        if step.starts and step.run.build:
            users.setdefault((step.run.build.name, step.run.image_digest), []).append(step.run)
    # All are looked for first, so that an hour's build does not end in another image's refusal.
    supplies = {key: await asyncio.to_thread(_supply, runs, target) for key, runs in users.items()}
    steps = dict(plan.steps)
    for (name, promoted), supply in supplies.items():
        if supply.work and pulumi.runtime.is_dry_run():
            pulumi.log.info(f"images.{name}: it will be {supply.work}.")
            continue
        began, digest = time.monotonic(), await asyncio.to_thread(supply.carry_out)
        if supply.work:
            pulumi.log.info(f"images.{name}: {supply.work} in {time.monotonic() - began:.0f} s.")
        for run in users[name, promoted]:
            steps[run.name] = replace(steps[run.name], run=replace(run, image_digest=digest))
    return replace(plan, steps=steps)


def _supply(runs: list[Run], target: Target) -> Supply:
    build, promoted, stack = runs[0].build, runs[0].image_digest, target.stack
    assert build
    access = Access.of(stack.settings, stack.folder)
    builder = Builder(build, stack.settings.mirrors, access, engine.require_plugin, _progress(build.name))
    if name := build.in_registry(stack.settings.mirrors):
        return builder.for_registry(name, promoted)
    return builder.for_hosts({content for run in runs for content in target.loaded_images(run)}, promoted)


def _progress(name: str) -> Callable[[str], None]:
    said_at = 0.0

    def say(line: str) -> None:
        nonlocal said_at
        if time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
            said_at = time.monotonic()
            pulumi.log.info(f"images.{name}: {line}", ephemeral=True)

    return say
