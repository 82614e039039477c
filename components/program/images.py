"""Gives the runs of a plan what `images.resolve` has found for them."""

from dataclasses import replace

import pulumi

from .. import offline
from ..images.needs import NodeImages
from ..images.resolve import Resolver
from ..runs.lifecycle import Action, Plan
from ..runs.run import Run
from ..targets.backend import Stack
from . import engine


def resolver(stack: Stack, nodes: NodeImages[Run], *, first_up: bool) -> Resolver[Run]:
    bundle, preview = offline.loaded(stack.folder, stack.name), pulumi.runtime.is_dry_run()
    return Resolver(stack.settings, stack.folder, bundle, nodes, pulumi.log, engine.require_plugin, preview, first_up)


def pinned(plan: Plan, images: Resolver[Run]) -> Plan:
    runs = {name: step.run for name, step in plan.steps.items()}
    for name, step in plan.steps.items():
        # A promoted run came by its digest, and has no need of what the tag stands for by now.
        if images.settings.promote_from and step.action is Action.KEEP and step.latest:
            runs[name] = replace(step.run, image_digest=step.latest.image_digest)
    pins = images.resolve(runs, [name for name, step in plan.steps.items() if step.starts])
    return plan.with_runs(replace(runs[job], pins=each) for job, each in pins.items())


def provided(plan: Plan, images: Resolver[Run]) -> Plan:
    return plan.with_runs(replace(plan.steps[job].run, image_digest=each) for job, each in images.provide().items())
