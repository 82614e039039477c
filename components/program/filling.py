"""Fills the mirrors before anything is registered. No resource stands for a copy, so `destroy` deletes none."""

import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

import pulumi

from ..images import filling
from ..images.crane import Crane
from ..images.delivery import Delivery
from ..images.filling import Copy
from ..images.lookups import Lookups
from ..images.needs import Need
from ..spec.problems import Problem, Refusal, refuse_any

_AT_ONCE = 3
_SLOWEST_SECONDS = 60


class Filler:
    def __init__(
        self, asked_for: Sequence[Need] | None, delivery: Delivery | None, starting: Collection[str], *, first_up: bool
    ) -> None:
        """`asked_for` is None without `fillMirrors`. Then only a loaded bundle fills the mirrors."""
        self._delivery, self._starting, self._first_up = delivery, starting, first_up
        self.needs = asked_for or ()
        if asked_for is None and delivery and (first_up or starting or not delivery.is_done):
            self.needs = list(delivery.images)

    def plan(self, lookups: Lookups) -> list[Copy]:
        """From here on, `lookups` answers as the mirrors will once they are filled."""
        if self._delivery:
            self._delivery.offer(lookups)
        refuse_any(filling.collisions(self.needs))
        found = filling.plan(self.needs, self._starting, lookups)
        refuse_any(problem for need, problem in found.obstacles if self._is_in_the_way(need))
        for problem in dict.fromkeys(problem for _, problem in found.obstacles):
            pulumi.log.warn(str(problem))
        for need in found.not_compared:
            pulumi.log.info(f"{need.source} cannot be looked up, so the mirror's copy is used as it is.")
        lookups.answers.update({copy.need.pulled: copy.digest for copy in found.copies})
        return found.copies

    def fill(self, copies: Sequence[Copy], lookups: Lookups) -> None:
        if pulumi.runtime.is_dry_run():
            for copy in copies:
                pulumi.log.info(f"Would copy {_described(copy)}")
            return
        _copy_all(copies, lookups.crane)
        if self._delivery:
            self._delivery.note(lookups)

    def _is_in_the_way(self, need: Need) -> bool:
        """An `up` that starts nothing may be there to stop a run, and goes on."""
        if need.is_the_platforms:
            return self._first_up or bool(self._starting)
        return any(job in self._starting for job in need.jobs)


def _copy_all(copies: Sequence[Copy], crane: Crane) -> None:
    layers: dict[Copy, int] = {}

    def carry_out(copy: Copy) -> None:
        def count(line: str) -> None:
            layers[copy] += line.startswith(("pushed blob", "existing blob", "mounted blob"))

        layers[copy] = 0
        filling.carry_out(copy, crane, count)

    began, problems = time.monotonic(), list[Problem]()
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        going = {pool.submit(carry_out, copy): copy for copy in copies}
        while going:
            now = [f"{copy.need.source} ({layers[copy]} parts sent)" for copy in going.values() if copy in layers]
            done = f"{len(copies) - len(going)} of {len(copies)} images done after {time.monotonic() - began:.0f} s"
            pulumi.log.info(f"Filling the mirror, {done}: {', '.join(now)}".removesuffix(": "), ephemeral=True)
            # Ever less often, since without a terminal each line stays.
            pause = min(_SLOWEST_SECONDS, 5 + (time.monotonic() - began) / 4)
            for ended in wait(going, pause, "FIRST_COMPLETED").done:
                copy = going.pop(ended)
                try:
                    ended.result()
                    pulumi.log.info(f"Copied {_described(copy)}")
                except Refusal as refused:
                    problems += refused.problems
    refuse_any(problems)


def _described(copy: Copy) -> str:
    text = f"{copy.need.source}{' from the bundle' * bool(copy.bundled)} to {copy.need.pulled} ({copy.digest[:19]})."
    return f"{text} The tag has moved; the earlier image stays as {copy.earlier_tag}." if copy.replaces else text
