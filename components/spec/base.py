"""The kinds of value that settings are made of.

A validator raises ValueError("must be ... . Use ..."). The user sees the path, the value, the first
sentence, and the rest as the remedy.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal, overload

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    SecretStr,
    model_validator,
)
from pydantic.alias_generators import to_camel

_REWRITTEN_DATE = re.compile(r"\d{4}-\d\d-\d\d(T00:00:00Z| [\d:.]+ [+-]\d{4} \S+)")
_NUMBER = r"\d+(?:\.\d+)?"
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}
MAX_SECONDS = 3650 * 86400


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        validate_by_name=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_keys_are_unset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {field.alias for field in cls.model_fields.values()}
        return {key: value for key, value in data.items() if value is not None or key not in known}


@dataclass(frozen=True)
class Retyped:
    """An unquoted scalar that YAML changed on its way here, as 0755 becomes 493."""

    written: str


class Quoted(str):
    """Text that is known to be as the user wrote it."""


class LongNumber(Quoted):
    """An unquoted whole number with more digits than Pulumi keeps, as the user wrote it."""


def _text(value: Any) -> str:
    if isinstance(value, SecretStr):
        raise ValueError("cannot be a secret. Only credentials and env values can; set it without --secret.")
    if isinstance(value, Retyped):
        raise ValueError(f'is unquoted, so YAML changes it before it arrives. Write it in quotes: "{value.written}"')
    if isinstance(value, float):
        raise ValueError("is a number where text is expected, and YAML rewrites those (1.10 as 1.1). Put it in quotes.")
    if isinstance(value, int):
        return str(value).lower()
    if value is None:
        raise ValueError('is not text. Write "" for an empty value.')
    if not isinstance(value, str):
        raise ValueError("must be text. Put it in quotes.")
    if _REWRITTEN_DATE.fullmatch(value) and not isinstance(value, Quoted):
        raise ValueError("is a date that YAML has rewritten. Put it in quotes.")
    if "\0" in value:
        raise ValueError("holds a NUL character, which no program can be given. Remove it.")
    return str(value)


def _credential(value: Any) -> str | SecretStr:
    return SecretStr(_text(Quoted(value.get_secret_value()))) if isinstance(value, SecretStr) else _text(value)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number. Use one such as 2.")
    return value


def _size(value: Any) -> int:
    found = re.fullmatch(rf"({_NUMBER}) *(?:([kmgtp])(i?)(b?))?", str(value).strip(), re.IGNORECASE)
    if not found:
        raise ValueError("is not a size. Use one such as 512Mi, 2Gi or 1T.")
    amount, prefix, binary, byte = found.groups("")
    # Docker's 2g is binary, and Kubernetes' 2G is decimal.
    base = 1024 if binary or (prefix.islower() and not byte) else 1000
    size = int(Decimal(amount) * base ** " kmgtp".index(prefix.lower() or " "))
    if size < 1 << 16:
        raise ValueError(f"is only {size} bytes. Add a unit, as in 512Mi or 2Gi.")
    return size


def _duration(value: Any) -> float:
    text = str(value).lower().replace(" ", "")
    parts = re.findall(rf"({_NUMBER})([a-z]*)", text)
    units = [unit for _, unit in parts]
    if not parts or "".join(map("".join, parts)) != text or not (units == [""] or set(units) <= set(_SECONDS)):
        raise ValueError("is not a duration. Use one such as 90s, 15m, 1h30m or 3d.")
    seconds = sum(float(amount) * _SECONDS.get(unit, 1) for amount, unit in parts)
    if seconds > MAX_SECONDS:
        raise ValueError("is more than ten years. Use a shorter time.")
    return seconds


def requiring(test: Callable[[Any], object], complaint: str) -> AfterValidator:
    def check(value: Any) -> Any:
        if not test(value):
            raise ValueError(complaint)
        return value

    return AfterValidator(check)


def matching(pattern: str, complaint: str) -> AfterValidator:
    return requiring(lambda value: re.fullmatch(pattern, reveal(value)), complaint)


def inside(place: str) -> AfterValidator:
    def check(value: str) -> str:
        steps = [step for step in value.split("/") if step not in ("", ".")]
        if value.startswith("/") or ".." in steps or "\0" in value:
            raise ValueError(f"must be a path inside {place}. Use one such as data/mnist.")
        return "/".join(steps) or "."

    return AfterValidator(check)


def listed(value: Any) -> Any:
    """Lets one item stand for a list of one."""
    return value if isinstance(value, list | tuple | dict) else [value]


Text = Annotated[str, BeforeValidator(_text)]
Credential = Annotated[
    str | SecretStr, PlainValidator(_credential, json_schema_input_type=str | dict[Literal["secure"], str])
]
Count = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Size = Annotated[int, BeforeValidator(_size, json_schema_input_type=str | int)]
"""Bytes."""
Duration = Annotated[float, BeforeValidator(_duration, json_schema_input_type=str | float)]
"""Seconds."""
Name = Annotated[
    Text,
    matching(
        r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}",
        "is not a valid name. Use up to 63 letters, digits, dots, - and _, starting with a letter or digit.",
    ),
]


@overload
def reveal(credential: str | SecretStr) -> str: ...
@overload
def reveal(credential: str | SecretStr | None) -> str | None: ...
def reveal(credential: str | SecretStr | None) -> str | None:
    return credential.get_secret_value() if isinstance(credential, SecretStr) else credential
