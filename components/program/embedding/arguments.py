"""From a component's arguments to the keys of a stack file."""

import os
from collections.abc import Mapping
from typing import Any

import pulumi
from pydantic import BaseModel

from ...spec.problems import refusal


def as_written(value: Any, path: str) -> Any:
    """A model becomes a map too, so that `trainup:overrides` can be merged over it."""
    if isinstance(value, pulumi.Output):
        raise refusal(
            path,
            "it is an Output, but a run's id and the checks before it need the value at once.",
            "Give a plain value, or a SecretStr for a secret, and order resources with depends_on.",
        )
    if isinstance(value, BaseModel):
        fields, given = type(value).model_fields, value.model_fields_set
        # The kind of a target is its model's default.
        value = {field.alias or name: getattr(value, name) for name, field in fields.items() if name in given} | (
            {"kind": getattr(value, "kind", None)} if path == "target" else {}
        )
    if isinstance(value, Mapping):
        return {key: as_written(item, f"{path}.{key}") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_written(item, path) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
