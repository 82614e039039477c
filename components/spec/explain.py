"""Turns pydantic's errors into problems: a path, the value, and a remedy."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel, SecretStr, ValidationError

from .base import Retyped
from .problems import nearest

Location = tuple[str | int, ...]

_MAP = "must be a map of keys to values. Indent its keys under it."
_WHOLE = "must be a whole number. Use one such as 2."
_NUMBER = "must be a number. Use one such as 2 or 0.5."
_BOOL = "must be true or false. Use one of the two."
_COMPLAINTS = {
    "model_type": _MAP,
    "dict_type": _MAP,
    "tuple_type": "must be a list. Write it like [a, b].",
    "list_type": "must be a list. Write it like [a, b].",
    "string_type": "must be text, and no secret. Put it in quotes.",
    "int_type": _WHOLE,
    "int_parsing": _WHOLE,
    "int_from_float": _WHOLE,
    "float_type": _NUMBER,
    "float_parsing": _NUMBER,
    "bool_type": _BOOL,
    "bool_parsing": _BOOL,
    "greater_than": "is too small. Use more than {gt:g}.",
    "greater_than_equal": "is too small. Use {ge:g} or more.",
    "less_than_equal": "is too large. The limit is {le:g}.",
    "string_pattern_mismatch": "is not allowed here. It must match {pattern}",
    "value_error": "{error}",
}
_PRIVATE = ("password", "passphrase", "token", "secret")


def explain(error: ValidationError, model: type[BaseModel], data: Any, at: Location) -> dict[Location, tuple[str, str]]:
    """A message and a remedy for each faulty place in `data`, which is at `at`. A union's first error counts."""
    found: dict[Location, tuple[str, str]] = {}
    for detail in error.errors():
        location = _written(detail["loc"], data, missing=detail["type"] == "missing")
        found.setdefault(location, _complaint(detail, location, model, at))
    return found


def dotted(*location: str | int) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in location).removeprefix(".")


def how_to_set_secret(*location: str | int) -> str:
    """A remedy. In Pulumi's paths a key with a dot, as a host or a job may have, stands in brackets."""
    if any(":" in str(step) for step in location):
        return (
            "Pulumi's paths take no colon. Run `pulumi config set --secret spare`,"
            " move its value there by hand, and delete that key."
        )
    steps = (f".{step}" if isinstance(step, str) and "." not in step else f"[{json.dumps(step)}]" for step in location)
    return f"Run `pulumi config set --secret --path {shlex.quote('trainup:' + ''.join(steps).removeprefix('.'))}`."


def shown(value: Any) -> str:
    """A map or list is never shown, as there may be a credential in it."""
    if isinstance(value, Retyped):
        return value.written
    if isinstance(value, SecretStr):
        return "[secret]"
    if isinstance(value, Mapping):
        return "this map"
    if isinstance(value, list | tuple):
        return "this list"
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= 80 else f"{text[:76]} ..."


def _complaint(detail: Mapping[str, Any], location: Location, model: type[BaseModel], at: Location) -> tuple[str, str]:
    kind, value = detail["type"], detail["input"]
    key = str(location[-1]) if location else ""
    if kind == "extra_forbidden":
        return "there is no such setting.", nearest(key, _keys_at(model, location[:-1]))
    if kind == "missing":
        return "it is missing.", how_to_set_secret(*at, *location) if key == "password" else "Add it."
    if kind == "literal_error":
        choices = detail["ctx"]["expected"].replace("'", "").replace(" or ", ", ").split(", ")
        hint = nearest(value if isinstance(value, str) else "", choices, "choices")
        return f"{shown(value)} is not one of the choices.", hint
    complaint = _COMPLAINTS.get(kind, "").format(**detail.get("ctx", {})) or f"is wrong. {detail['msg']}."
    message, _, remedy = complaint.partition(". ")
    private = key == "key" or any(word in key.lower() for word in _PRIVATE) or "@" in str(value).partition("://")[2]
    subject = "it" if private or (kind == "value_error" and isinstance(value, Mapping)) else shown(value)
    return f"{subject} {message.removesuffix('.')}.", remedy or "Correct it."


def _written(location: Sequence[str | int], data: Any, *, missing: bool) -> Location:
    """The steps that lead through what the user wrote; pydantic adds names of types and such."""
    steps = []
    for step in location:
        in_list = isinstance(data, list) and isinstance(step, int) and step < len(data)
        if in_list or (isinstance(data, Mapping) and step in data):
            steps.append(step)
            data = data[step]
    return (*steps, location[-1]) if missing else tuple(steps)


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    steps = list(location)
    while steps:
        step = steps.pop(0)
        field = next((field for name, field in model.model_fields.items() if step in (name, field.alias)), None)
        path, model = next(models_in(field.annotation if field else None), ((), model))
        del steps[: len(path)]
    return [field.alias or name for name, field in model.model_fields.items()]


def models_in(annotation: Any, *path: str) -> Iterator[tuple[tuple[str, ...], type[BaseModel]]]:
    """Each model in a type, with the way to it: `.NAME` through a map, and `[]` through a list."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield path, annotation
    origin = get_origin(annotation)
    step = [".NAME"] if origin is dict else ["[]"] if origin is tuple else []
    for argument in get_args(annotation):
        yield from models_in(argument, *path, *step)
