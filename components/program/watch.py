"""Follows the runs of one `up`: one poll of the target for all jobs, and the line that Pulumi shows beside each."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import pulumi

from ..node.protocol import GIVES_WAY
from ..runs import ordering, staleness
from ..runs.status import RunStatus
from ..spec.problems import Problem, Refusal
from ..spec.settings import Settings
from ..targets.backend import Listing
from ..targets.infrastructure import Infrastructure
from . import engine

# Not the event loop's own pool: `--parallel` sizes that one, and stopping a run can take minutes.
_THREADS = ThreadPoolExecutor(64)
WIDTH = 120
SLOWEST_SECONDS = 60


class Watch:
    def __init__(self, target: Infrastructure[Any], listing: Listing, settings: Settings) -> None:
        self.statuses = staleness.marked(listing.latest, settings.jobs, listing.files)
        self.files, self.settings = listing.files, settings
        self.failed = self._fails_at_the_end = False
        self.listeners: list[Callable[[], None]] = []
        """Called after each reading."""
        self._backend, self._poll = target.backend, target.poll
        self._stopped: set[str] = set()
        self._next: asyncio.Future[None] | None = None
        self._one_at_a_time = asyncio.Lock()
        self._read_at: float | None = None
        self._began = time.monotonic()

    def fail(self, why: Problem | Refusal, resource: pulumi.Resource | None = None, *, at_once: bool = True) -> None:
        """`at_once` ends all waiting."""
        pulumi.log.error(str(why), resource)
        if not self._fails_at_the_end:
            engine.fail_at_the_end()
        self.failed, self._fails_at_the_end = self.failed or at_once, True

    async def refresh(self) -> None:
        """Returns after a reading that began after this call."""
        self._next = self._next or asyncio.ensure_future(self._read())
        await self._next

    async def refresh_if_stale(self) -> None:
        now = time.monotonic()
        if self._read_at and now - self._read_at > self._backend.pause(now - self._began):
            await self.refresh()

    async def stop_all(self, statuses: Iterable[RunStatus]) -> list[Problem]:
        """Returns why some could not be stopped."""
        going = [each for each in statuses if (not each.ended or each.has_stragglers) and each.job not in self._stopped]
        self._stopped.update(status.job for status in going)
        for some in ordering.in_stopping_order(going):
            if found := [problem for problems in await asyncio.gather(*map(self._stop, some)) for problem in problems]:
                return found
        return []

    async def _stop(self, status: RunStatus) -> Sequence[Problem]:
        if pulumi.runtime.is_dry_run() and status.is_waiting:
            return ()
        if pulumi.runtime.is_dry_run():
            why = "what is left of its run" if status.ended else "its run"
            pulumi.log.warn(
                f"jobs.{status.job}: {why} will be stopped{'' if status.ended else ', as interrupt is set'}."
            )
            return ()
        pulumi.log.info(f"Stopping the run {status.run_id} of {status.job}", ephemeral=status.is_waiting)
        status = replace(status, cause=GIVES_WAY) if status.is_waiting else status
        try:
            loop = asyncio.get_running_loop()
            self.statuses[status.job] = await loop.run_in_executor(_THREADS, self._backend.stop, status)
        except Refusal as refused:
            return refused.problems
        return ()

    async def _read(self) -> None:
        async with self._one_at_a_time:
            pause = self._backend.pause(time.monotonic() - self._began)
            loop = asyncio.get_running_loop()
            if (left := (self._read_at or 0) + pause - time.monotonic()) > 0:
                await loop.run_in_executor(_THREADS, self._backend.rest, left)
            self._next = None
            try:
                listing = await loop.run_in_executor(_THREADS, self._poll)
                self.statuses, self.files = self.statuses | listing.latest, listing.files
            except Refusal as refused:
                self.statuses = {job: status.out_of_sight(str(refused)) for job, status in self.statuses.items()}
            self.statuses = staleness.marked(self.statuses, self.settings.jobs, self.files)
            self._read_at = time.monotonic()
            for listener in self.listeners:
                listener()


class Progress:
    def __init__(self, resource: pulumi.Resource) -> None:
        self._resource = resource
        self._began = self._said_at = time.monotonic()
        self._text = self._phase = ""
        self._concerns: dict[str, list[str]] = {}

    def say(self, text: str) -> None:
        if text != self._text and not pulumi.runtime.is_dry_run():
            self._text, self._said_at = text, time.monotonic()
            pulumi.log.info(text, self._resource, ephemeral=True)

    def warn(self, status: RunStatus) -> None:
        """Of each concern as it arises. One that a quick run has outlived is still worth knowing."""
        concerns = list(status.concerns or status.warnings)
        if status.state == "unknown" and status.cause:
            concerns.append(f"it is out of sight: {status.cause.splitlines()[0]}")
        for concern in concerns:
            if concern not in self._concerns.get(status.job, ()):
                pulumi.log.warn(f"jobs.{status.job}: {concern}", self._resource)
        self._concerns[status.job] = concerns

    def show(self, statuses: Sequence[RunStatus]) -> None:
        """Ever less often, since without a terminal each line stays, and a run can take days."""
        status, phase, now = statuses[0], _phase(statuses), time.monotonic()
        if phase != self._phase or now - self._said_at > min(SLOWEST_SECONDS, 1 + (now - self._began) / 60):
            self._phase = phase
            line = "".join(filter(str.isprintable, status.progress))[: 0 if statuses[1:] else WIDTH]
            self.say(f"{phase}: {line}" if line else phase)

    def conclude(self, statuses: Sequence[RunStatus]) -> None:
        if self._text:
            self.say(_phase(statuses) if statuses[1:] else statuses[0].state)


def _phase(statuses: Sequence[RunStatus]) -> str:
    if statuses[1:]:
        return ", ".join(f"{count} {state}" for state, count in Counter(each.state for each in statuses).items())
    return statuses[0].state + f", attempt {statuses[0].attempt}" * (statuses[0].attempt > 1)
