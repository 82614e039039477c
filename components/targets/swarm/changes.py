"""What `plan` has worked out for a swarm."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..hosts.infrastructure import HostsChanges
from .membership import Membership


@dataclass(kw_only=True)
class SwarmChanges(HostsChanges):
    membership: Membership
    daemon: Mapping[str, Mapping[str, object]]
    """By host, what daemon.json needs for the swarm."""
