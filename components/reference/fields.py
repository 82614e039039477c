"""A model's fields, each with the docstring that follows it.

pydantic can read those too, but only while it makes the class, which would slow every command.
"""

import ast
import inspect
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic.fields import FieldInfo


@dataclass(frozen=True)
class Field:
    key: str
    annotation: Any
    info: FieldInfo
    owner: type
    """The class that declares it."""
    meaning: str


def fields_of(model: type[BaseModel]) -> list[Field]:
    fields = []
    for name, info in model.model_fields.items():
        owners = [each for each in model.__mro__ if name in inspect.get_annotations(each)]
        meaning = next(filter(None, (_docstrings(owner).get(name) for owner in owners)), "")
        fields.append(Field(info.alias or name, inspect.get_annotations(owners[0])[name], info, owners[0], meaning))
    return fields


@cache
def _docstrings(model: type) -> dict[str, str]:
    (definition,) = (each for each in _source(inspect.getmodule(model)) if each.name == model.__name__)
    return {
        ast.unparse(field.target): " ".join(str(text.value.value).split())
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr) and isinstance(text.value, ast.Constant)
    }


@cache
def _source(module: Any) -> list[ast.ClassDef]:
    return [each for each in ast.parse(inspect.getsource(module)).body if isinstance(each, ast.ClassDef)]
