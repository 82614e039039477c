"""One `up` or `preview`: look, refuse or go ahead, and register everything."""

import asyncio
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
from ..selection import engine_arguments
from ..spec.problems import Problem, Refusal, refuse_any
from ..targets import infrastructure_for
from ..targets.backend import Resources
from ..targets.infrastructure import Changes, Deployment, Infrastructure, Observation
from ..targets.preparation import Prepared
from . import engine, job_diff, notices, promotion, reruns, selection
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
    stack, settings, is_preview = prepared.stack, prepared.stack.settings, pulumi.runtime.is_dry_run()
    refuse_any(_change_of_kind(settings.kind, previous))
    for plugin in prepared.profile.plugins:
        engine.require_plugin(plugin)
    infrastructure = infrastructure_for(settings.kind)(prepared.backend, previous)
    runs, again = reruns.asked_for(prepared.runs)
    seen = infrastructure.observe(runs)
    statuses = seen.listing.latest
    if takes_over := os.environ.get(lifecycle.TAKE_OVER, "").lower() in ("true", "1"):
        who = replace(who, owner=lifecycle.owner_of(statuses) or who.owner)
    left_out = selection.skipped_jobs(engine_arguments(), previous, {run.group for run in runs.values()})
    skipped = {*settings.jobs, *statuses} if report_only else left_out
    skipped |= {member for name in left_out for member in settings.members(name)}
    runs = job_diff.with_new_secrets(runs, statuses, previous)
    edits = reruns.edits_of(runs, statuses, prepared.backend)
    plan = reruns.with_origins(lifecycle.plan(settings, runs, statuses, skipped, who.owner, edits, again))
    refuse_any(() if takes_over else lifecycle.foreign(plan, statuses, who.owner, is_new=who.is_new))
    plan = await promotion.promoted(plan, prepared.profile)
    plan, changes = await _checked(plan, prepared, infrastructure, replace(seen, images=None) if report_only else seen)
    if not is_preview and (project := Project.around(stack.folder)):
        identity.note(project, stack.name, replace(who, is_new=False, held_back=_waiting_edits(plan)))
    watch = Watch(infrastructure, seen.listing, settings)
    refuse_any(await watch.stop_all(plan.stopping))

    # It is bookkeeping, which would only clutter a preview.
    work = earlier_work(previous) if is_preview else work_of(plan, changes.copies_files and not report_only, previous)
    inputs = {"home": who.home, "owner": who.owner, "work": work}
    # Named after the kind, which is how the next `up` knows it.
    platform = pulumi.ComponentResource(TARGET_TYPE, settings.kind, inputs, opts)
    deployment = infrastructure.declare(changes, pulumi.ResourceOptions(parent=platform))
    jobs: dict[str, TrainingJob] = {}
    stored = job_diff.stored_in(previous)
    for name, steps in plan.groups.items():
        args = TrainingJobArgs(
            deployment,
            steps,
            watch,
            after={earlier: jobs[earlier] for step in steps for earlier in step.run.provenance.after},
            waits=not report_only and (not again or any(step.starts for step in steps)),
            stored=stored.get(name, {}),
            details=next((changes.details[each.run.name] for each in steps if each.run.name in changes.details), {}),
            leaving=[each for each in plan.leaving if each.sweep == name],
            waits_on_target=name not in changes.kept_back,
        )
        jobs |= dict.fromkeys((step.run.name for step in steps), job_for(name, args))
    histories = {name: history for name, history in histories_in(previous).items() if name in settings.jobs}
    filled = deployment if any(volume.files for volume in settings.volumes.values()) and not is_preview else None
    # In an output and not awaited here, so that a resource that fails ends the program at once.
    return pulumi.Output.from_input(_conclude(jobs, plan, filled, watch, platform, histories, work))


async def _checked(
    plan: lifecycle.Plan, prepared: Prepared, infrastructure: Infrastructure[Any], seen: Observation
) -> tuple[lifecycle.Plan, Changes]:
    """Resolve the images and ask the target for its changes. If nothing stands in the way, provide the images."""
    stack, problems, resolver = prepared.stack, list(plan.problems), None
    first_up = not any(resource["type"] == TARGET_TYPE for resource in infrastructure.previous)
    copies_images = stack.settings.fill_mirrors or offline.loaded(stack.folder, stack.name)
    if seen.images and (first_up or copies_images or any(step.starts for step in plan.steps.values())):
        from . import images  # Slow to import.

        try:
            resolver = images.resolver(stack, seen.images, first_up=first_up)
            plan = await asyncio.to_thread(images.pinned, plan, resolver)
        except Refusal as refused:
            problems += refused.problems
    changes = infrastructure.plan(plan)
    problems += _not_queued(plan, changes)
    refuse_any(dict.fromkeys([*changes.problems, *problems]))
    notices.tell(plan, prepared, changes.warnings)
    if resolver:
        plan = await asyncio.to_thread(images.provided, plan, resolver)
    return plan, changes


def _not_queued(plan: lifecycle.Plan, changes: Changes) -> Iterator[Problem]:
    groups = plan.groups
    for name, (why, remedy) in changes.kept_back.items():
        if groups[name][0].run.job.wait == "queued":
            message = f"queued, but it cannot wait for other jobs on the target: {why}."
            yield Problem(f"jobs.{name}.wait", message, f"{remedy} With wait: started, `up` does the waiting.")


async def _conclude(
    jobs: dict[str, TrainingJob],
    plan: lifecycle.Plan,
    filled: Deployment | None,
    watch: Watch,
    platform: pulumi.ComponentResource,
    histories: dict[str, list[releases.Release]],
    work: dict[str, Any],
) -> dict[str, Any]:
    for job in jobs.values():
        await job.settled
    if filled:
        for resource in await pulumi.Output.from_input(filled.volumes).future() or ():
            await resource.urn.future()
        await watch.refresh()
    # A job that was not waited for may have ended while others were.
    await watch.refresh_if_stale()
    for name, step in plan.steps.items():
        for status in (step.latest, watch.statuses.get(name)):
            if status and status.open:
                histories[name] = releases.updated(histories.get(name, ()), step.run, status, step.edit)
        if status and status.stale and status.open and step.action is lifecycle.Action.KEEP:
            pulumi.log.warn(str(lifecycle.stale(status)), jobs[name])
    for name in histories.keys() - plan.steps.keys():
        # The release of a job that is disabled does not pass once its result is stale.
        if (status := watch.statuses.get(name)) and status.stale:
            histories[name] = releases.updated(histories[name], None, status)
    histories = {name: releases.with_changed_files(each, watch.files) for name, each in histories.items()}
    packed = {name: releases.pack(history) for name, history in histories.items()}
    platform.register_outputs({"releases": packed, "work": work})
    return {name: job.summary(name) for name, job in jobs.items()}


def _waiting_edits(plan: lifecycle.Plan) -> dict[str, int]:
    """Each is held back for as long as its job has that execution."""
    edited = (step for step in plan.steps.values() if step.action is not lifecycle.Action.KEEP)
    return {each.run.name: last.execution for each in edited if (last := each.latest) and last.open and last.run_id}


def _change_of_kind(kind: str, previous: Resources) -> Iterator[Problem]:
    for resource in previous:
        if resource["type"] == TARGET_TYPE and (earlier := resource["urn"].rpartition("::")[2]) != kind:
            yield from infrastructure_for(earlier).obstacles_to_leaving(previous, earlier, kind)
