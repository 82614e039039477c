"""One `up` or `preview`: look, refuse or go ahead, and register everything."""

from collections.abc import Callable, Iterator
from typing import Any

import pulumi

from .. import supplies
from ..runs import lifecycle, releases
from ..spec.problems import Problem, refuse_any
from ..targets import support
from ..targets.base import Resources, Target
from ..targets.local.deployment import left_behind
from ..targets.preparation import Prepared
from . import engine, promotion
from .job import TrainingJob, TrainingJobArgs
from .state import TARGET_TYPE, histories_in
from .watch import Watch


async def deploy(
    prepared: Prepared,
    previous: Resources,
    *,
    report_only: bool = False,
    opts: pulumi.ResourceOptions | None = None,
    job_for: Callable[[str, TrainingJobArgs], TrainingJob] = TrainingJob,
) -> pulumi.Output[Any]:
    """Returns the output `runs`. Raises Refusal, and only before anything is registered."""
    target, settings = prepared.target, prepared.target.stack.settings
    refuse_any(_change_of_kind(settings.kind, previous))
    for plugin in target.plugins:
        engine.require_plugin(plugin)
    statuses = target.survey(previous)
    plan = lifecycle.plan(settings.jobs, prepared.runs, statuses)
    plan = lifecycle.without_changes(plan, statuses) if report_only else plan
    # First, since a target prepares its runs, images and all, when it checks them.
    plan = await promotion.vouched(plan, target)
    refuse_any([*plan.problems, *target.check(plan, previous)])
    for notice in support.notices(settings, target.limits):
        pulumi.log.info(notice)
    for warning in target.warnings():
        pulumi.log.warn(str(warning))
    if not settings.jobs:
        pulumi.log.info("There are no jobs. They go under trainup:jobs in Pulumi.yaml.")
    if not report_only:
        _provide_images(plan, target, previous)
    if settings.images and "images" not in target.limits:
        from . import built_images  # Slow to import.

        plan = await built_images.supplied(plan, target)

    watch = Watch(target.observer, statuses)
    refuse_any(await watch.stop_all(plan.stopping))

    # Named after the kind, which is how the next `up` knows it.
    platform = pulumi.ComponentResource(TARGET_TYPE, settings.kind, None, opts)
    target.declare(plan, pulumi.ResourceOptions(parent=platform))
    jobs: dict[str, TrainingJob] = {}
    for name, step in plan.steps.items():
        after = [jobs[earlier] for earlier in step.run.job.after]
        jobs[name] = job_for(name, TrainingJobArgs(target, step, watch, after, waits=not report_only))
    histories = {name: history for name, history in histories_in(previous).items() if name in settings.jobs}
    # In an output and not awaited here, so that a resource that fails ends the program at once.
    return pulumi.Output.from_input(_conclude(jobs, plan, watch, platform, histories))


async def _conclude(
    jobs: dict[str, TrainingJob],
    plan: lifecycle.Plan,
    watch: Watch,
    platform: pulumi.ComponentResource,
    histories: dict[str, list[releases.Release]],
) -> dict[str, Any]:
    for job in jobs.values():
        await job.settled
    # A job that was not waited for may have ended while others were.
    await watch.refresh_if_stale()
    for name, step in plan.steps.items():
        for status in (step.latest, watch.statuses.get(name)):
            if status and status.open:
                histories[name] = releases.updated(histories.get(name, ()), step.run, status)
    platform.register_outputs({"releases": {name: releases.pack(history) for name, history in histories.items()}})
    return {name: job.summary() for name, job in jobs.items()}


def _provide_images(plan: lifecycle.Plan, target: Target, previous: Resources) -> None:
    first_up = not any(resource["type"] == TARGET_TYPE for resource in previous)
    stack, starts = target.stack, any(step.starts for step in plan.steps.values())
    bundle = supplies.loaded(stack.folder, stack.name)
    if not (first_up or starts or stack.settings.fill_mirrors or bundle):
        return
    if pulls := target.pulls({name: step.run for name, step in plan.steps.items()}):
        from . import images  # Slow to import.

        images.provide(plan, target, pulls, bundle, first_up=first_up)


def _change_of_kind(kind: str, previous: Resources) -> Iterator[Problem]:
    for resource in previous:
        if resource["type"] == TARGET_TYPE and (earlier := resource["urn"].rpartition("::")[2]) != kind:
            if earlier == "local":
                yield from left_behind(previous, "target.kind")
            else:
                message = f"{kind}, but this stack is still up on {earlier}."
                yield Problem("target.kind", message, f"Run `pulumi destroy` first, or use a new stack for {kind}.")
