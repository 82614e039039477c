"""`trainup:promoteFrom`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from .base import Model, Name, Text, matching


class Gate(Model):
    min: float | None = None
    """The least that passes."""
    max: float | None = None
    """The most that passes."""

    @model_validator(mode="after")
    def _can_be_missed_and_met(self) -> "Gate":
        if self.min is None and self.max is None:
            raise ValueError("sets no bound. Add min or max.")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("has min above max. Swap them.")
        return self


def _at_least(value: Any) -> Any:
    """`pulumi config set` stores 0.9 as text."""
    return {"min": value} if isinstance(value, int | float | str) and not isinstance(value, bool) else value


StackName = Annotated[
    Text, matching(r"\w[\w.-]*(/[\w.-]+){0,2}", "is not a stack's name. Write it like staging or org/project/staging.")
]


class Promotion(Model):
    stack: StackName
    """Where a job must have succeeded first. With no gates, its name may stand for the whole key."""
    gates: dict[Name, dict[str, Annotated[Gate, BeforeValidator(_at_least, json_schema_input_type=Gate | float)]]] = (
        Field(default_factory=dict)
    )
    """By job, then by a metric's name, with dots for nested ones. A bare number is a `min`."""
