"""The line that Pulumi shows beside a job while the program waits for it."""

import time

import pulumi

from ..runs.status import RunStatus

WIDTH = 120
SLOWEST_SECONDS = 60


class Progress:
    def __init__(self, resource: pulumi.Resource) -> None:
        self._resource = resource
        self._began = self._said_at = time.monotonic()
        self._text = self._phase = ""
        self._concerns: list[str] = []

    def say(self, text: str) -> None:
        if text != self._text and not pulumi.runtime.is_dry_run():
            self._text, self._said_at = text, time.monotonic()
            pulumi.log.info(text, self._resource, ephemeral=True)

    def warn(self, status: RunStatus) -> None:
        """Of each concern as it arises. One that a quick run has outlived is still worth knowing."""
        silent = (
            [f"it is out of sight: {status.cause.splitlines()[0]}"]
            if status.state == "unknown" and status.cause
            else []
        )
        concerns = [*(status.concerns or status.warnings), *silent]
        for concern in concerns:
            if concern not in self._concerns:
                pulumi.log.warn(f"jobs.{status.job}: {concern}", self._resource)
        self._concerns = concerns

    def show(self, status: RunStatus) -> None:
        """Ever less often, since without a terminal each line stays, and a run can take days."""
        phase = status.state if status.attempt <= 1 else f"{status.state}, attempt {status.attempt}"
        now = time.monotonic()
        if phase != self._phase or now - self._said_at > min(SLOWEST_SECONDS, 1 + (now - self._began) / 60):
            self._phase = phase
            line = "".join(filter(str.isprintable, status.progress))[:WIDTH]
            self.say(f"{phase}: {line}" if line else phase)

    def conclude(self, status: RunStatus) -> None:
        if self._text:
            self.say(status.state)
