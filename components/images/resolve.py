"""The one step in which an `up` deals with images: it pins tags, and finds what must be copied or built.

`resolve` only asks. What it has found to do is done by `provide`, once nothing else can refuse the `up`.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Generic

from ..offline import LoadedBundle
from ..spec.problems import Problem, Refusal, refuse_any
from ..spec.settings import Settings
from . import filling
from .access import Access
from .building import Builder, Source
from .crane import Crane, RegistryError, find_or_fetch
from .lookups import Answer, Lookups, check
from .needs import Log, Need, NodeImages, R
from .references import parse

# Where an answer brings only an early check.
_GLANCE_SECONDS = 8.0
_SECONDS_BETWEEN_LINES = 2


@dataclass
class Resolver(Generic[R]):
    settings: Settings
    project: Path
    bundle: LoadedBundle | None
    nodes: NodeImages[R]
    log: Log
    require_plugin: Callable[[str], object]
    preview: bool
    first_up: bool
    _copies: list[Callable[[], object]] = field(default_factory=list)
    _builds: list[tuple[Sequence[R], str, Source]] = field(default_factory=list)

    def resolve(self, runs: Mapping[str, R], starting: Sequence[str]) -> dict[str, dict[str, str]]:
        """By starting job, the digest of each of its published images. Raises Refusal."""
        access, starts = Access.of(self.settings, self.project), {name: runs[name] for name in starting}
        whole = bool(self.settings.fill_mirrors or self.first_up or self.bundle)
        needs = self.nodes.needs(runs if whole else starts, with_platform=whole)
        seen = [need for need in needs if parse(need.pulled).registry not in access.unseen]
        own = {
            job: [need.pulled for need in seen if job in need.jobs and not run.bundled] for job, run in starts.items()
        }
        platform = [need for need in seen if need.is_the_platforms and self.first_up]
        answers = self._ask(access, needs, starting, [*chain(*own.values()), *(need.pulled for need in platform)])
        if lacking := [f"{need.pulled} ({need.path})" for need in platform if answers[need.pulled] is None]:
            message = f"These images are missing, and what uses them cannot start: {', '.join(lacking)}."
            self.log.warn(str(Problem("", message, "Set trainup:fillMirrors: true to copy them to the mirror.")))
        pins, problems = {}, list[Problem]()
        for job, images in own.items():
            found, mirrors = {image: answers[image] for image in images}, self.settings.mirrors
            problems += check(runs[job], found, self.nodes, mirrors, self.log, preview=self.preview)
            pins[job] = {image: answer for image, answer in found.items() if isinstance(answer, str)}
        refuse_any(problems)
        self._find_builds(access, list(starts.values()))
        return pins

    def provide(self) -> dict[str, str]:
        """Copy and build; a preview only says so. By job, the digest of its built image. Raises Refusal."""
        for copy in self._copies:
            copy()
        built: dict[str, str] = {}
        for users, name, source in self._builds:
            if source.work and self.preview:
                self.log.info(f"images.{name}: it will be {source.work}.")
                continue
            began, digest = time.monotonic(), source.carry_out()
            if source.work:
                self.log.info(f"images.{name}: {source.work} in {time.monotonic() - began:.0f} s.")
            built |= {run.name: digest for run in users}
        return built

    def _ask(
        self, access: Access, needs: Sequence[Need], starting: Sequence[str], images: Sequence[str]
    ) -> Mapping[str, Answer]:
        """What the registries will say of these images once the mirrors are filled."""
        delivery = filling.Delivery(self.bundle, needs, access.unseen) if self.bundle else None
        mirrored = needs if self.settings.fill_mirrors else []
        if not mirrored and delivery and (self.first_up or starting or not delivery.is_done):
            mirrored = list(delivery.images)
        if not (images or mirrored):
            return {}
        try:
            program = find_or_fetch(partial(self.log.info, ephemeral=True), insist=bool(mirrored))
        except Refusal as refused:
            if mirrored:
                raise
            why = refused.problems[0]
            return dict.fromkeys(images, RegistryError("crane", why.message, why.remedy))
        crane = Crane(access, program)
        lookups = Lookups(crane, _GLANCE_SECONDS) if self.nodes.pins_by_itself and not mirrored else Lookups(crane)
        if delivery:
            delivery.offer(lookups)
        self._find_copies(mirrored, starting, lookups)
        if delivery and not self.preview:
            self._copies.append(partial(delivery.note, lookups))
        return lookups.ask(images)

    def _find_copies(self, needs: Sequence[Need], starting: Sequence[str], lookups: Lookups) -> None:
        def is_in_the_way(need: Need) -> bool:
            """An `up` that starts nothing may be there to stop a run, and goes on."""
            return bool(self.first_up or starting) if need.is_the_platforms else not set(need.jobs).isdisjoint(starting)

        refuse_any(filling.collisions(needs))
        found = filling.compare(needs, starting, lookups)
        refuse_any(problem for need, problem in found.obstacles if is_in_the_way(need))
        for problem in dict.fromkeys(problem for _, problem in found.obstacles):
            self.log.warn(str(problem))
        for need in found.not_compared:
            self.log.info(f"{need.source} cannot be looked up, so the mirror's copy is used as it is.")
        lookups.answers.update({copy.need.pulled: copy.digest for copy in found.copies})
        if self.preview:
            self._copies += [partial(self.log.info, f"Would copy {copy}") for copy in found.copies]
        else:
            self._copies.append(partial(filling.copy_all, found.copies, lookups.crane, self.log))

    def _find_builds(self, access: Access, starting: Sequence[R]) -> None:
        """All are looked for first, so that an hour's build does not end in another image's refusal."""
        builds = {(run.build.name, run.image_digest): run.build for run in starting if run.build}
        for (name, promoted), build in builds.items():
            users = [run for run in starting if run.build and (run.build.name, run.image_digest) == (name, promoted)]
            builder = Builder(build, self.settings.mirrors, access, self.require_plugin, self._progress(name))
            if pushed := build.in_registry(self.settings.mirrors):
                source = builder.for_registry(pushed, promoted)
            else:
                source = builder.for_hosts({content for run in users for content in self.nodes.loaded(run)}, promoted)
            self._builds.append((users, name, source))

    def _progress(self, name: str) -> Callable[[str], None]:
        said_at = 0.0

        def say(line: str) -> None:
            nonlocal said_at
            if time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
                said_at = time.monotonic()
                self.log.info(f"images.{name}: {line}", ephemeral=True)

        return say
