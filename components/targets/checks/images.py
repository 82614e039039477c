"""Whether the images that a stack needs are in their registries, as this machine sees those."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from ... import offline
from ...images import crane
from ...images.access import Access
from ...images.bundled import BundledImage
from ...images.crane import Crane, RegistryError
from ...images.lookups import Lookups, missing
from ...images.needs import Need
from ...images.references import parse
from ...node.errors import listing
from ...spec.problems import Refusal
from ..profile import Profile
from .findings import STACK, Finding, Place

_PLACE = Place(STACK)
# The Training Operator adds it to MPIJobs, of which trainup makes none.
_FOR_MPI_JOBS = "kubeflow/kubectl-delivery"


def examine(profile: Profile, needs: Sequence[Need], present: Mapping[str, Collection[str]]) -> Iterator[Finding]:
    """`present` has the images that each host or node has already."""
    stack = profile.stack
    access, bundle = Access.of(stack.settings, stack.folder), offline.loaded(stack.folder, stack.name)
    # `up` copies a bundle's image to its mirror or, where there is none, to the hosts.
    reaches = [need for need in needs if need.pulled != need.source or profile.loads_images]
    if bundled := [need for need in reaches if BundledImage.find(bundle, need.source)]:
        yield _PLACE.ok("images", f"{_count(len(bundled))} in the bundle")
    if unseen := [need for need in needs if need not in bundled and parse(need.pulled).registry in access.unseen]:
        yield _PLACE.skipped("images", f"Not looked up, as lookUp is false: {listing(need.pulled for need in unseen)}.")
    if not (needs := [need for need in needs if need not in (*bundled, *unseen)]):
        return
    try:
        lookups = Lookups(Crane(access, crane.find_or_fetch(print, insist=False)))
    except Refusal as refused:
        for each in refused.problems:
            yield _PLACE.warning("images", f"They were not looked up: {each.message}", each.remedy)
        return
    answers = lookups.ask(need.pulled for need in needs)
    missing = [need for need in needs if answers[need.pulled] is None]
    to_copy = [need for need in missing if stack.settings.fill_mirrors and need.pulled != need.source]
    lookups.ask(need.source for need in to_copy)
    for need in needs:
        if isinstance(answer := answers[need.pulled], RegistryError):
            yield _hidden(need, answer)
        elif need in to_copy and not isinstance(source := lookups.answers[need.source], str):
            why = f"cannot be read: {source.said}" if source else "does not exist."
            message = f"{need.path}: {need.pulled} is missing, and its source {need.source} {why}"
            yield _PLACE.problem("images", message, (source and source.remedy) or "Check its name and tag.")
        elif need in missing and need not in to_copy:
            yield _missing(need, [name for name, images in present.items() if need.pulled in images])
    if found := sum(isinstance(answer, str) for answer in answers.values()):
        yield _PLACE.ok("images", f"{_count(found)} found")
    if copies := sum(isinstance(lookups.answers[need.source], str) for need in to_copy):
        yield _PLACE.ok("images", f"{_count(copies)} for `up` to copy to the mirror")


def _count(number: int) -> str:
    return f"{number} image{'s' * (number > 1)}"


def _missing(need: Need, copies_on: Sequence[str]) -> Finding:
    """As grave as `up` finds it."""
    mirrored = need.pulled != need.source
    told, is_fatal = missing("", need.pulled, may_be_cached=False, is_mirrored=mirrored)
    message = f"{need.path}: {told.message}"
    if copies_on:
        return _PLACE.warning("images", f"{message} There is a copy on {listing(copies_on)}.", told.remedy)
    if not need.jobs and (need.path.startswith("target.trainer.runtimes.") or _FOR_MPI_JOBS in need.source):
        return _PLACE.warning("images", f"{message} No job uses it.", told.remedy)
    return (_PLACE.problem if is_fatal else _PLACE.warning)("images", message, told.remedy)


def _hidden(need: Need, error: RegistryError) -> Finding:
    """Only a warning: the machines may have a route, a certificate or a login that this one lacks."""
    if error.fault in ("unreachable", "untrusted"):
        how = "does not answer" if error.fault == "unreachable" else "is not trusted"
        message = f"The registry {parse(need.pulled).registry} {how} here, so its images were not looked up."
        return _PLACE.warning("images", message, error.remedy)
    remedy = error.remedy or "Try `crane digest` on it."
    return _PLACE.warning("images", f"{need.path}: {need.pulled} cannot be looked up: {error.said}", remedy)
