"""All of a stack's `trainup:` settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .images import Image
from .job import Job
from .promotion import Promotion
from .registries import Registry
from .sweeps import Sweep

# Each kind has the module spec/KIND.py, with Target and Volume, and the package targets/KIND.
KINDS = ("local", "hosts", "swarm", "kubernetes")


@dataclass(frozen=True)
class Settings:
    target: Any
    """The kind's own Target model."""
    jobs: Mapping[str, Job] = field(default_factory=dict)
    """With the overrides merged in, and a sweep's trials in its place; disabled jobs too."""
    volumes: Mapping[str, Any] = field(default_factory=dict)
    """The kind's own Volume models."""
    mirrors: Mapping[str, str] = field(default_factory=dict)
    promote_from: Promotion | None = None
    registries: tuple[Registry, ...] = ()
    fill_mirrors: bool = False
    images: Mapping[str, Image] = field(default_factory=dict)
    notify: str = field(default="", repr=False)
    """A webhook's URL."""
    sweeps: Mapping[str, Sweep] = field(default_factory=dict)

    def members(self, name: str) -> list[str]:
        """The jobs that a name stands for."""
        return list(self.sweeps[name].trials) if name in self.sweeps else [name]

    def before(self, job: Job) -> list[str]:
        return [member for name in job.earlier for member in self.members(name)]

    @property
    def kind(self) -> str:
        return str(self.target.kind)
