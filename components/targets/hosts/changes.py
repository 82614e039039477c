"""What `plan` has worked out for `declare` on hosts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...machines.setup import Setup
from ..infrastructure import Changes
from .assignment import Assignment


@dataclass(kw_only=True)
class HostsChanges(Changes):
    setup: Setup
    assigned: Mapping[str, Assignment] = field(default_factory=dict)
    hosts_of: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Of every job, after this `up`."""
