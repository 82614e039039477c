"""A swarm's runs are read and stopped on its hosts. Only their way of starting differs."""

from collections.abc import Mapping

from ...runs.run import Run
from ..hosts.backend import HostsBackend
from . import stack_file


class SwarmBackend(HostsBackend):
    def render(self, runs: Mapping[str, Run]) -> str:
        return "---\n".join(stack_file.as_text(self.stack, self.fleet, run) for run in runs.values())
