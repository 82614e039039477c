"""The published images of one `up`: asks the registries, then pins the new runs' tags, and only then copies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import pulumi

from ..images import crane_program
from ..images.access import Access
from ..images.crane import Crane
from ..images.delivery import Delivery
from ..images.lookups import Answer, Lookups
from ..images.needs import Need
from ..images.pinning import Pulls
from ..images.references import parse
from ..offline import LoadedBundle
from ..runs.lifecycle import Action, Plan, Step
from ..runs.run import Run
from ..spec.problems import Problem, Refusal
from ..targets.base import Target
from .filling import Filler
from .pinning import Pins

# Where an answer brings only an early check.
_GLANCE_SECONDS = 8.0


def provide(plan: Plan, target: Target, pulls: Pulls, bundle: LoadedBundle | None, *, first_up: bool) -> None:
    """After the target's checks. Raises Refusal before it copies anything, unless a copy fails."""
    settings = target.stack.settings
    access = Access.of(settings, target.stack.folder)
    runs = {name: _as_promoted(step) if settings.promote_from else step.run for name, step in plan.steps.items()}
    starting = {name: runs[name] for name, step in plan.steps.items() if step.starts}
    pins = Pins(starting, pulls, settings.mirrors, access.unseen)
    needs = target.images(runs, surveyed=True) if settings.fill_mirrors or first_up or bundle else []
    delivery = Delivery(bundle, needs, access.unseen) if bundle else None
    filler = Filler(needs if settings.fill_mirrors else None, delivery, starting.keys(), first_up=first_up)
    seen = (need for need in needs if parse(need.pulled).registry not in access.unseen)
    platform = [need for need in seen if need.is_the_platforms] if first_up else []
    if not (pins.images or platform or filler.needs):
        return
    try:
        program = crane_program.find_or_fetch(partial(pulumi.log.info, ephemeral=True), insist=bool(filler.needs))
    except Refusal as refused:
        if filler.needs:
            raise
        pins.give_up(refused.problems[0])
        return

    crane = Crane(access, program)
    lookups = Lookups(crane, _GLANCE_SECONDS) if pulls.pins_by_itself and not filler.needs else Lookups(crane)
    copies = filler.plan(lookups)
    answers = lookups.ask([*pins.images, *(need.pulled for need in platform)])
    _report_platform(platform, answers)
    pins.settle(answers)
    filler.fill(copies, lookups)


def _as_promoted(step: Step) -> Run:
    """A promoted run came by its digest, and has no need of what the tag stands for by now."""
    if step.action is Action.KEEP and step.latest:
        return replace(step.run, image_digest=step.latest.image_digest)
    return step.run


def _report_platform(needs: Sequence[Need], answers: Mapping[str, Answer]) -> None:
    if lacking := [f"{need.pulled} ({need.path})" for need in needs if answers[need.pulled] is None]:
        message = f"These images are missing, and what uses them cannot start: {', '.join(lacking)}."
        pulumi.log.warn(str(Problem("", message, "Set trainup:fillMirrors: true to copy them to the mirror.")))
