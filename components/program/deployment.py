"""One `up` or `preview`: look, refuse or go ahead, and register everything."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pulumi

from .. import offline
from ..project import identity
from ..project.files import Project
from ..project.identity import TARGET_TYPE, Identity
from ..runs import lifecycle, releases
from ..spec.problems import Problem, refuse_any
from ..targets import support
from ..targets.base import Resources, Target
from ..targets.local.deployment import left_behind
from ..targets.preparation import Prepared
from . import engine, notices, promotion, selection
from .job import TrainingJob, TrainingJobArgs
from .state import earlier_work, histories_in, work_of
from .watch import Watch


async def deploy(
    prepared: Prepared,
    who: Identity,
    previous: Resources,
    *,
    report_only: bool = False,
    opts: pulumi.ResourceOptions | None = None,
    job_for: Callable[[str, TrainingJobArgs], TrainingJob] = TrainingJob,
) -> pulumi.Output[Any]:
    """Returns the output `runs`. Raises Refusal, and only before anything is registered."""
    target, settings, is_preview = prepared.target, prepared.target.stack.settings, pulumi.runtime.is_dry_run()
    refuse_any(_change_of_kind(settings.kind, previous))
    for plugin in target.plugins:
        engine.require_plugin(plugin)
    statuses = target.survey(previous)
    if takes_over := os.environ.get(lifecycle.TAKE_OVER, "").lower() in ("true", "1"):
        who = replace(who, owner=lifecycle.owner_of(statuses) or who.owner)
    left_out = selection.skipped_jobs(selection.engine_arguments(), previous, settings.jobs)
    skipped = {*settings.jobs, *statuses} if report_only else left_out
    plan = lifecycle.plan(settings.jobs, prepared.runs, statuses, skipped, who.owner)
    refuse_any(() if takes_over else lifecycle.foreign(plan, statuses, who.owner, is_new=who.is_new))
    # First, since a target prepares its runs, images and all, when it checks them.
    plan = await promotion.promoted(plan, target)
    refuse_any([*plan.problems, *target.check(plan, previous)])
    about_runs = (*notices.left_out(plan, of_all=is_preview), *notices.nothing_to_resume(plan))
    for notice in (*support.notices(settings, target.limits), *about_runs):
        pulumi.log.info(notice)
    for warning in (*target.warnings(), *notices.unused_args(plan)):
        pulumi.log.warn(str(warning))
    if not settings.jobs:
        pulumi.log.info("There are no jobs. They go under trainup:jobs in Pulumi.yaml.")
    if not report_only:
        _provide_images(plan, target, previous)
    if settings.images and "images" not in target.limits:
        from . import built_images  # Slow to import.

        plan = await built_images.supplied(plan, target)

    if not is_preview and (project := Project.around(target.stack.folder)):
        identity.note(project, target.stack.name, replace(who, is_new=False, held_back=_waiting_edits(plan)))
    watch = Watch(target.observer, statuses, settings.jobs)
    refuse_any(await watch.stop_all(plan.stopping))

    # It is bookkeeping, which would only clutter a preview.
    work = earlier_work(previous) if is_preview else work_of(plan, target.copies_files and not report_only, previous)
    inputs = {"home": who.home, "owner": who.owner, "work": work}
    # Named after the kind, which is how the next `up` knows it.
    platform = pulumi.ComponentResource(TARGET_TYPE, settings.kind, inputs, opts)
    target.declare(plan, pulumi.ResourceOptions(parent=platform))
    jobs: dict[str, TrainingJob] = {}
    for name, step in plan.steps.items():
        after = [jobs[earlier] for earlier in step.run.job.after]
        jobs[name] = job_for(name, TrainingJobArgs(target, step, watch, after, waits=not report_only))
    histories = {name: history for name, history in histories_in(previous).items() if name in settings.jobs}
    # In an output and not awaited here, so that a resource that fails ends the program at once.
    return pulumi.Output.from_input(_conclude(jobs, plan, target, watch, platform, histories, work))


async def _conclude(
    jobs: dict[str, TrainingJob],
    plan: lifecycle.Plan,
    target: Target,
    watch: Watch,
    platform: pulumi.ComponentResource,
    histories: dict[str, list[releases.Release]],
    work: dict[str, Any],
) -> dict[str, Any]:
    for job in jobs.values():
        await job.settled
    if any(volume.files for volume in target.stack.settings.volumes.values()) and not pulumi.runtime.is_dry_run():
        for resource in await pulumi.Output.from_input(target.volumes()).future() or ():
            await resource.urn.future()
        await watch.refresh()
    # A job that was not waited for may have ended while others were.
    await watch.refresh_if_stale()
    for name, step in plan.steps.items():
        for status in (step.latest, watch.statuses.get(name)):
            if status and status.open:
                histories[name] = releases.updated(histories.get(name, ()), step.run, status)
        if status and status.stale and status.open and step.action is lifecycle.Action.KEEP:
            pulumi.log.warn(str(lifecycle.stale(status)), jobs[name])
    for name in histories.keys() - plan.steps.keys():
        # A job that is disabled vouches for nothing that has changed since.
        if (status := watch.statuses.get(name)) and status.stale:
            histories[name] = releases.updated(histories[name], None, status)
    histories = {name: releases.with_changed_files(each, target.observer.files()) for name, each in histories.items()}
    packed = {name: releases.pack(history) for name, history in histories.items()}
    platform.register_outputs({"releases": packed, "work": work})
    return {name: job.summary() for name, job in jobs.items()}


def _waiting_edits(plan: lifecycle.Plan) -> dict[str, int]:
    """Each is held back for as long as its job has that execution."""
    edited = (step for step in plan.steps.values() if step.action is not lifecycle.Action.KEEP)
    return {each.run.name: last.execution for each in edited if (last := each.latest) and last.open and last.run_id}


def _provide_images(plan: lifecycle.Plan, target: Target, previous: Resources) -> None:
    first_up = not any(resource["type"] == TARGET_TYPE for resource in previous)
    stack, starts = target.stack, any(step.starts for step in plan.steps.values())
    bundle = offline.loaded(stack.folder, stack.name)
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
