"""Settings of the `hosts` target."""

from typing import Literal

from .machines import Cluster, Volume

__all__ = ["Target", "Volume"]


class Target(Cluster):
    kind: Literal["hosts"] = "hosts"
    """Machines that are reached over SSH."""
    runtime: Literal["process", "docker"] = "process"
    """A node runs as [processes](../targets/cpu-hosts.md) or in a [container](../targets/containers.md)."""
