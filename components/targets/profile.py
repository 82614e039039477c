"""What a kind of target supports and needs, as far as the settings tell. Nothing here reaches the target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..offline import Needs
from ..spec.problems import Problem
from .backend import Backend
from .support import Limit

if TYPE_CHECKING:
    from ..images.needs import Need
    from ..runs.run import Run


class Profile(ABC):
    limits: Mapping[str, Limit]
    """The settings that it cannot honour."""
    volume_paths: Mapping[str, str]
    """What each `${volumes.NAME}` stands for."""
    not_code: Sequence[Path] = ()
    """Folders on this machine that no snapshot may include."""
    plugins: Sequence[str] = ()
    """The Pulumi providers that it needs."""
    loads_images = False
    """Whether it can take an image with no registry."""

    def __init__(self, backend: Backend) -> None:
        self.stack = backend.stack

    @property
    def uses_images(self) -> bool:
        return "images" not in self.limits

    @abstractmethod
    def validate(self, runs: Mapping[str, Run]) -> Iterable[Problem]: ...

    def images(self, runs: Mapping[str, Run]) -> Sequence[Need]:
        """Every image that the stack needs on an empty target, hidden ones included."""
        return ()

    @abstractmethod
    def downloads(self, runs: Mapping[str, Run]) -> Needs:
        """What else a bundle must hold for an empty target, besides plugins and images."""
