"""Settings of the `hosts` target."""

from typing import Literal

from .machines import Cluster, Volume

__all__ = ["Target", "Volume"]


class Target(Cluster):
    kind: Literal["hosts"] = "hosts"
    runtime: Literal["process", "docker"] = "process"
