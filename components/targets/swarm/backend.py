"""A swarm's runs are read and stopped on its hosts. Only their way of starting differs."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ..hosts.backend import HostsBackend

if TYPE_CHECKING:
    from ...runs.run import Run


class SwarmBackend(HostsBackend):
    def render(self, runs: Mapping[str, "Run"]) -> str:
        from . import stack_file  # Slow to import.

        return "---\n".join(stack_file.as_text(self.stack, self.fleet, run) for run in runs.values())
