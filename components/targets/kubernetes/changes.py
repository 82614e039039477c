"""What `plan` has worked out for a cluster."""

from dataclasses import dataclass, field

from ..infrastructure import Changes
from .plan import jobs


@dataclass(kw_only=True)
class ClusterChanges(Changes):
    submissions: dict[str, jobs.Submission] = field(default_factory=dict)
    hosts: tuple[str, ...] = ()
    """Those that jobs name."""
    has_jobs: bool = False
