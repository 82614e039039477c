"""Fills the mirrors, from the images' sources or from a bundle. No resource stands for a copy, so none is deleted."""

import json
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field

from ..node import system
from ..offline import LoadedBundle
from ..spec.problems import Problem, Refusal, refusal, refuse_any
from .bundled import BundledImage
from .crane import Crane, RegistryError
from .lookups import Lookups
from .needs import Log, Need
from .references import parse, pinned

_LONGEST_TAG = 128
_AT_ONCE = 3
_SLOWEST_SECONDS = 60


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
            why = f"it cannot be fetched: {there.said}" if there else "its source has no such image."
            message = f"{parse(need.pulled).registry} lacks {need.source}, and {why}"
            remedy = there.remedy if there else "Check the image's name and tag."
            filling.obstacles.append((need, Problem(need.path, message, remedy)))
        elif isinstance(there, RegistryError):
            filling.not_compared.append(need)
    return filling


def copy_all(copies: Sequence[Copy], crane: Crane, log: Log) -> None:
    layers: dict[Copy, int] = {}
    began, problems = time.monotonic(), list[Problem]()
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        going = {pool.submit(_copy, copy, crane, layers): copy for copy in copies}
        while going:
            now = [f"{copy.need.source} ({layers[copy]} parts sent)" for copy in going.values() if copy in layers]
            done = f"{len(copies) - len(going)} of {len(copies)} images done after {time.monotonic() - began:.0f} s"
            log.info(f"Filling the mirror, {done}: {', '.join(now)}".removesuffix(": "), ephemeral=True)
            # Ever less often, since without a terminal each line stays.
            pause = min(_SLOWEST_SECONDS, 5 + (time.monotonic() - began) / 4)
            for ended in wait(going, pause, "FIRST_COMPLETED").done:
                copy = going.pop(ended)
                try:
                    ended.result()
                    log.info(f"Copied {copy}")
                except Refusal as refused:
                    problems += refused.problems
    refuse_any(problems)


def _copy(copy: Copy, crane: Crane, layers: dict[Copy, int]) -> None:
    """By digest, so that a tag which moves meanwhile changes nothing. Raises Refusal."""

    def progress(line: str) -> None:
        layers[copy] += line.startswith(("pushed blob", "existing blob", "mounted blob"))

    need, layers[copy] = copy.need, 0
    try:
        if copy.replaces:
            crane.run(["tag", pinned(need.pulled, copy.replaces), copy.earlier_tag], [need.pulled])
        if copy.bundled:
            copy.bundled.push(crane, need.pulled, progress)
        else:
            crane.copy(pinned(need.source, copy.digest), need.pulled, progress)
        arrived = crane.digest(need.pulled)
    except RegistryError as error:
        remedy = "The mirror's login must be allowed to push, and some registries need the project to exist."
        message = f"{need.source} could not be copied to {need.pulled}: {error.said}"
        again = "Run `pulumi up` again: layers that have arrived are not sent twice."
        raise refusal(need.path, message, remedy if error.fault == "denied" else again) from None
    if arrived != copy.digest:
        message = f"{need.source} is {copy.digest}, but after the copy {need.pulled} is {arrived or 'missing'}."
        raise refusal(need.path, message, "Check that the registry stores manifests as they are.")


class Delivery:
    """It notes what has arrived: an idle `up` asks no registry, and a tag that the site moves stays moved."""

    def __init__(self, bundle: LoadedBundle, needs: Iterable[Need], unseen: Collection[str]) -> None:
        mirrored = (need for need in needs if need.source != need.pulled and parse(need.pulled).registry not in unseen)
        self.images = {need: image for need in mirrored if (image := BundledImage.find(bundle, need.source))}
        self._record, self._arrived = bundle.folder / "delivered.json", set[str]()
        with suppress(OSError, ValueError, KeyError):
            self._arrived = set(json.loads(self._record.read_bytes())["format-1"])

    @property
    def is_done(self) -> bool:
        return all(need.pulled in self._arrived for need in self.images)

    def offer(self, lookups: Lookups) -> None:
        """From here on, `lookups` asks the bundle and not the images' own registries."""
        held = lookups.ask(need.pulled for need in self.images)
        for need, image in self.images.items():
            is_settled = need.pulled in self._arrived and isinstance(held[need.pulled], str)
            lookups.answers[need.source] = held[need.pulled] if is_settled else image.digest
            lookups.bundled[need.source] = image

    def note(self, lookups: Lookups) -> None:
        """Once the copies are made."""
        now = {need.pulled for need, image in self.images.items() if lookups.answers[need.pulled] == image.digest}
        if now - self._arrived:
            with suppress(OSError):
                system.write_text(self._record, json.dumps({"format-1": sorted(self._arrived | now)}))
