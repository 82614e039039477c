"""What `plan` has worked out for `declare` on a swarm."""

from collections.abc import Mapping
from dataclasses import dataclass

from ...node.protocol import Json
from ..hosts.changes import HostsChanges
from .membership import Membership


@dataclass(kw_only=True)
class SwarmChanges(HostsChanges):
    membership: Membership
    daemon: Mapping[str, Json]
    """By host, what daemon.json needs for the swarm."""
