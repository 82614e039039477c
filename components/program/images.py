"""The images of one `up`: fills the mirrors on request, reports what is missing, and pins the new runs' tags."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pulumi

from .. import supplies
from ..images import crane_program, pinning
from ..images.access import Access
from ..images.crane import Crane, RegistryError
from ..images.delivery import Delivery
from ..images.lookups import Answer, Lookups
from ..images.mirrors import is_in_a_mirror, rewrite
from ..images.needs import Need
from ..images.pinning import Pulls
from ..images.references import parse
from ..runs.lifecycle import Action, Plan, Step
from ..runs.run import Run
from ..spec.problems import Problem, Refusal, refuse_any
from ..targets.base import Target
from . import filling

# Where an answer brings only an early check.
_GLANCE_SECONDS = 8.0
_UNSEEN = "If only the target reaches that registry, give it lookUp: false under trainup:registries."


def provide(plan: Plan, target: Target, pulls: Pulls, *, first_up: bool) -> None:
    """After the target's checks. Raises Refusal before it copies anything, unless a copy fails."""
    settings = target.stack.settings
    access = Access.of(settings, target.stack.folder)
    runs = {name: _as_promoted(step) if settings.promote_from else step.run for name, step in plan.steps.items()}
    starting = [name for name, step in plan.steps.items() if step.starts]

    def is_seen(image: str) -> bool:
        return parse(image).registry not in access.unseen

    def is_built(image: str, run: Run) -> bool:
        return run.build is not None and parse(image).name == parse(rewrite(run.build.reference, settings.mirrors)).name

    wanted = {
        job: [image for image in pulls.of(job) if is_seen(image) and not is_built(image, runs[job])] for job in starting
    }
    bundle = supplies.loaded(target.stack.folder, target.stack.name)
    needs = target.images(runs, surveyed=True) if settings.fill_mirrors or first_up or bundle else []
    delivery = Delivery(bundle, needs, access.unseen) if bundle else None
    is_due = delivery and (first_up or starting or not delivery.is_done)
    filled = needs if settings.fill_mirrors else list(delivery.images) if delivery and is_due else []
    platform = [need for need in needs if first_up and need.is_the_platforms and is_seen(need.pulled)]
    if not (any(wanted.values()) or platform or filled):
        return
    try:
        crane = Crane(access, _crane(required=bool(filled)))
    except Refusal as refused:
        if filled:
            raise
        for job, images in wanted.items():
            _say_unresolved(job, images, refused.problems[0].message, refused.problems[0].remedy, pulls)
        return

    lookups = Lookups(crane, _GLANCE_SECONDS) if pulls.pins_by_itself and not filled else Lookups(crane)
    if delivery:
        delivery.offer(lookups)
    copies = filling.plan(filled, starting, lookups, first_up=first_up)
    answers = lookups.ask([*(image for each in wanted.values() for image in each), *(each.pulled for each in platform)])
    _report_platform(platform, answers)
    refuse_any(each for job in wanted for each in _pin(runs[job], wanted[job], answers, pulls, settings.mirrors))
    filling.fill(copies, lookups)
    if delivery and not pulumi.runtime.is_dry_run():
        delivery.note(lookups)


def _as_promoted(step: Step) -> Run:
    """A promoted run came by its digest, and has no need of what the tag stands for by now."""
    if step.action is Action.KEEP and step.latest:
        return replace(step.run, image_digest=step.latest.image_digest)
    return step.run


def _crane(*, required: bool) -> Path:
    return crane_program.find_or_fetch(lambda text: pulumi.log.info(text, ephemeral=True), insist=required)


def _pin(
    run: Run, images: Sequence[str], answers: Mapping[str, Answer], pulls: Pulls, mirrors: Mapping[str, str]
) -> Iterator[Problem]:
    job, digests = run.name, {}
    # A name that is written as the mirror's own has no source to be copied from.
    has_source = not (run.job.image and is_in_a_mirror(run.job.image, mirrors))
    for image in images:
        if isinstance(answer := answers[image], str):
            digests[image] = answer
        elif isinstance(answer, RegistryError):
            _say_unresolved(
                job, [image], answer.said, _UNSEEN if answer.fault == "unreachable" else answer.remedy, pulls
            )
        elif pulls.has_logins_of_its_own(job):
            why = "its registry shows this machine no such image, and the pods' pull secrets are not read."
            _say_unresolved(job, [image], why, "Check its name, or give a login under trainup:registries.", pulls)
        else:
            held, mirrored = pulls.may_hold(image), has_source and is_in_a_mirror(image, mirrors)
            problem, is_fatal = pinning.missing(job, image, may_be_held=held, is_mirrored=mirrored)
            if is_fatal:
                yield problem
            else:
                pulumi.log.warn(str(problem))
    for warning in pulls.pin(job, digests):
        pulumi.log.warn(str(warning))


def _say_unresolved(job: str, images: Sequence[str], why: str, remedy: str, pulls: Pulls) -> None:
    if not pulls.pins_by_itself:
        for problem in pinning.unresolved(job, images, why, remedy):
            pulumi.log.warn(str(problem))
    elif images and pulumi.runtime.is_dry_run():
        pulumi.log.info(
            f"jobs.{job}.image: only the hosts' pull will show whether {images[0]} exists. {why}\n  {remedy}"
        )


def _report_platform(needs: Sequence[Need], answers: Mapping[str, Answer]) -> None:
    if lacking := [f"{need.pulled} ({need.path})" for need in needs if answers[need.pulled] is None]:
        message = f"These images are missing, and what uses them cannot start: {', '.join(lacking)}."
        pulumi.log.warn(str(Problem("", message, "Set trainup:fillMirrors: true to copy them to the mirror.")))
