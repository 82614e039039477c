"""One package for each kind of target, with four modules that are imported only when they are needed.

backend         renders, lists, reads and stops runs; no Pulumi       KindBackend
profile         what the kind supports and needs, from its settings   KindProfile
infrastructure  observes, plans and declares an `up`                  KindInfrastructure
checks          what `trainup doctor` asks of it                      examine()

Whatever they cannot do, they raise as a Refusal.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .backend import Backend, Stack
    from .infrastructure import Infrastructure
    from .profile import Profile


def _class(kind: str, module: str) -> Any:
    return getattr(import_module(f".{kind}.{module}", __name__), kind.title() + module.title())


def backend_of(stack: Stack) -> Backend:
    backend: Backend = _class(stack.settings.kind, "backend")(stack)
    return backend


def profile_of(backend: Backend) -> Profile:
    profile: Profile = _class(backend.stack.settings.kind, "profile")(backend)
    return profile


def infrastructure_for(kind: str) -> type[Infrastructure[Any]]:
    infrastructure: type[Infrastructure[Any]] = _class(kind, "infrastructure")
    return infrastructure
