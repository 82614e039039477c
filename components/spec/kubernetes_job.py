"""A job's `kubernetes:` section, which the target's `jobDefaults` has too."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr

from .base import Count, Model, Size, Text, listed, matching


def millicores(value: Any) -> Any:
    if isinstance(value, str) and (found := re.fullmatch(r"(\d+)m", value.strip())):
        return int(found[1]) / 1000
    return value


def _plain(value: Any) -> Any:
    if isinstance(value, SecretStr):
        raise ValueError("holds a secret, which would be stored in the clear. Use env or envFromSecrets.")
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, str) else value


Patch = Annotated[dict[str, Any], AfterValidator(_plain)]
Cpus = Annotated[float, Field(gt=0), BeforeValidator(millicores, json_schema_input_type=float | str)]
ObjectName = Annotated[
    Text,
    matching(
        r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?",
        "is not a name that Kubernetes accepts. Use lower-case letters, digits, - and dots.",
    ),
]
ObjectNames = Annotated[tuple[ObjectName, ...], BeforeValidator(listed, json_schema_input_type=str | list[str])]


class Requests(Model):
    cpu: Cpus | None = None
    memory: Size | None = None


class Toleration(Model):
    key: Text | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: Text | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    toleration_seconds: Count | None = None


class Initializer(Model):
    storage_uri: Text | None = None
    env: dict[str, Text] = Field(default_factory=dict)
    secret: ObjectName | None = None


class Initializers(Model):
    dataset: Initializer | None = None
    model: Initializer | None = None


class JobSettings(Model):
    controller: Literal["trainer", "operator"] | None = None
    runtime: ObjectName | None = None
    queue: ObjectName | None = None
    requests: Requests = Field(default_factory=Requests)
    gpu_resource: Text = "nvidia.com/gpu"
    node_selector: dict[str, Text] = Field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    service_account: ObjectName | None = None
    env_from_secrets: ObjectNames = ()
    initializer: Initializers = Field(default_factory=Initializers)
    pod_patch: Patch = Field(default_factory=dict)
    patch: Patch = Field(default_factory=dict)


PLACEMENT = {"controller", "queue", "requests", "node_selector", "tolerations", "service_account"}
"""These say where a run happens, and so are no part of its id."""
