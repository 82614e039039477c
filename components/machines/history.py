"""What the stack's state says that earlier `up`s left on hosts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_COMMAND = "command:remote:Command"
AGENT = "agent"


def resource_name(thing: str, host: str) -> str:
    return f"{thing}@{host}"


@dataclass(frozen=True)
class StoredCommand:
    """One of our commands."""

    urn: str
    thing: str
    host: str
    triggers: tuple[str, ...]
    """The host's identity comes first."""
    abandoned: bool


def commands(resources: Iterable[Mapping[str, Any]]) -> list[StoredCommand]:
    found = []
    for resource in resources:
        if resource["type"] == _COMMAND and not resource.get("delete"):
            _, _, types, name = resource["urn"].split("::", 3)
            thing, at, host = name.rpartition("@")
            inputs = resource.get("inputs") or {}
            if at and "trainup:" in types:
                triggers, is_abandoned = tuple(inputs["triggers"]), "create" not in inputs
                found.append(StoredCommand(resource["urn"], thing, host, triggers, is_abandoned))
    return found
