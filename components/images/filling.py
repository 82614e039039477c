"""`trainup:fillMirrors`: which images the mirrors lack."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from ..spec.problems import Problem
from .bundled import BundledImage
from .crane import RegistryError
from .lookups import Answer, Lookups
from .needs import Need
from .references import parse

_LONGEST_TAG = 128


@dataclass(frozen=True)
class Copy:
    need: Need
    digest: str
    replaces: str | None = None
    """What the mirror's tag points to now, if the source's has moved on."""
    bundled: BundledImage | None = None

    @property
    def earlier_tag(self) -> str:
        """Keeps what is replaced from the registry's garbage collection: a run may be pinned to it."""
        suffix = f"-was-{(self.replaces or '').partition(':')[2][:12]}"
        return (parse(self.need.pulled).tag or "")[: _LONGEST_TAG - len(suffix)] + suffix

    def __str__(self) -> str:
        origin = self.need.source + " from the bundle" * bool(self.bundled)
        moved = f" The tag has moved; the earlier image stays as {self.earlier_tag}." * bool(self.replaces)
        return f"{origin} to {self.need.pulled} ({self.digest[:19]}).{moved}"


@dataclass
class Filling:
    copies: list[Copy] = field(default_factory=list)
    obstacles: list[tuple[Need, Problem]] = field(default_factory=list)
    """Images that are not known to be in their mirror, and cannot be put there."""
    not_compared: list[Need] = field(default_factory=list)
    """In the mirror, with a source that could not tell whether its tag has moved."""


def collisions(needs: Sequence[Need]) -> Iterator[Problem]:
    first: dict[str, Need] = {}
    for need in needs:
        if need.source != need.pulled and (other := first.setdefault(need.pulled, need)) is not need:
            message = f"{other.source} and {need.source} would both be copied to {need.pulled}."
            yield Problem("mirrors", message, "Give each registry a path of its own in the mirror.")


def compare(needs: Sequence[Need], starting: Collection[str], lookups: Lookups) -> Filling:
    """A source is asked only for what the mirror lacks, and for the tags of the jobs in `starting`."""
    mirrored = [need for need in needs if need.source != need.pulled]
    held = lookups.ask(need.pulled for need in mirrored)

    def may_have_moved(need: Need) -> bool:
        source = parse(need.source)
        if source.digest or source.registry in lookups.crane.access.unseen:
            return False
        return isinstance(held[need.pulled], str) and any(job in starting for job in need.jobs)

    published = lookups.ask(need.source for need in mirrored if held[need.pulled] is None or may_have_moved(need))
    filling = Filling()
    for need in mirrored:
        here, there = held[need.pulled], published.get(need.source)
        if isinstance(here, RegistryError):
            path, why = ("mirrors", "the bundle has images for it") if lookups.bundled else ("fillMirrors", "true")
            message = f"{why}, but this machine cannot use {parse(need.pulled).registry}: {here.said}"
            filling.obstacles.append((need, Problem(path, message, here.remedy)))
        elif isinstance(there, str):
            filling.copies += [Copy(need, there, here, lookups.bundled.get(need.source))] if there != here else []
        elif here is None:
            filling.obstacles.append((need, _not_to_be_had(need, there)))
        elif isinstance(there, RegistryError):
            filling.not_compared.append(need)
    return filling


def _not_to_be_had(need: Need, answer: Answer) -> Problem:
    lacking = f"{parse(need.pulled).registry} lacks {need.source}"
    if isinstance(answer, RegistryError):
        return Problem(need.path, f"{lacking}, and it cannot be fetched: {answer.said}", answer.remedy)
    return Problem(need.path, f"{lacking}, and its source has no such image.", "Check the image's name and tag.")
