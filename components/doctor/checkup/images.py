"""Whether the images that a stack needs are in their registries, as this machine sees those."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from ...images.access import Access
from ...images.crane import Crane, RegistryError
from ...images.needs import Need
from ...images.references import parse
from ...spec.problems import Refusal
from ...targets.base import Stack
from .findings import STACK, Finding, Place, some

_PATIENCE = 8
_PLACE = Place(STACK)


def examine(stack: Stack, needs: Sequence[Need], held: Mapping[str, Collection[str]]) -> Iterator[Finding]:
    """`held` has the images that each host or node has already."""
    access = Access.of(stack.settings, stack.folder)
    if unseen := [need for need in needs if parse(need.pulled).registry in access.unseen]:
        yield _PLACE.skipped("images", f"Not looked up, as lookUp is false: {some(need.pulled for need in unseen)}.")
    if not (needs := [need for need in needs if need not in unseen]):
        return
    try:
        crane = Crane(access)
    except Refusal as refused:
        yield from (
            _PLACE.warning("images", f"Not looked up: {each.message}", each.remedy) for each in refused.problems
        )
        return

    def judge(need: Need) -> Finding | None:
        try:
            return None if crane.exists(need.pulled, _PATIENCE) else _missing(stack, crane, need, held)
        except RegistryError as error:
            return _hidden(need, error)

    with ThreadPoolExecutor(16) as pool:
        faults = list(pool.map(judge, needs))
    yield from filter(None, faults)
    if found := faults.count(None):
        yield _PLACE.ok("images", f"{found} image{'s' * (found > 1)} found")


def _missing(stack: Stack, crane: Crane, need: Need, held: Mapping[str, Collection[str]]) -> Finding:
    message, mirrored = f"{need.path}: {need.pulled} is not in its registry.", need.pulled != need.source
    if mirrored and stack.settings.fill_mirrors:
        if crane.exists(need.source, _PATIENCE):
            return _PLACE.ok("images", f"{need.source} is for `up` to copy to its mirror")
        message, mirrored = f"{need.path}: {need.source} is neither in its registry nor in the mirror.", False
    remedy = "Check its name and tag."
    if mirrored:
        remedy += f" Copy it with `crane copy {need.source} {need.pulled}`, or set trainup:fillMirrors."
    if held and all(need.pulled in images for images in held.values()):
        return _PLACE.warning("images", f"{message} Every machine has a copy.", remedy)
    if not need.jobs and need.path.startswith("target.trainer.runtimes."):
        return _PLACE.warning("images", f"{message} No job uses it.", remedy)
    return _PLACE.problem("images", message, remedy)


def _hidden(need: Need, error: RegistryError) -> Finding:
    """Only a warning: the machines may have a route, a certificate or a login that this one lacks."""
    if error.fault in ("unreachable", "untrusted"):
        how = "does not answer" if error.fault == "unreachable" else "is not trusted"
        message = f"The registry {parse(need.pulled).registry} {how} here, so its images were not looked up."
        return _PLACE.warning("images", message, error.remedy)
    return _PLACE.warning("images", f"{need.path}: {need.pulled} cannot be looked up: {error.said}", error.remedy)
