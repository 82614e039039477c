"""The JSON Schema of a stack file, for editors."""

import json
import re
from importlib import import_module
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import CoreSchema

from ..spec.images import Image
from ..spec.job import Job
from ..spec.promotion import Promotion
from ..spec.registries import Registry
from ..spec.settings import KINDS
from .fields import fields_of

_LINK = re.compile(r"\[([^]]+)\]\([^)]+\)")


class _Schema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        # Whole numbers and booleans are taken for text.
        return {**super().str_schema(schema), "type": ["string", "integer", "boolean"]}

    def model_schema(self, schema: Any) -> JsonSchemaValue:
        described = super().model_schema(schema)
        for field in fields_of(schema["cls"]):
            if field.meaning:
                described["properties"][field.key]["description"] = _LINK.sub(r"\1", field.meaning)
        return described

    def handle_invalid_for_json_schema(self, schema: CoreSchema | Any, error_info: str) -> JsonSchemaValue:
        return {}


def text() -> str:
    kinds = [import_module(f"..spec.{kind}", __package__) for kind in KINDS]
    targets, volumes = [kind.Target for kind in kinds], list(dict.fromkeys(kind.Volume for kind in kinds))
    models = [(model, "validation") for model in (Image, Job, Promotion, Registry, *targets, *volumes)]
    references, definitions = models_json_schema(models, schema_generator=_Schema)  # type: ignore[arg-type]

    def one_of(*models: Any) -> list[JsonSchemaValue]:
        return [references[model, "validation"] for model in models]

    def map_of(*choices: JsonSchemaValue) -> JsonSchemaValue:
        return {"type": ["object", "null"], "additionalProperties": {"anyOf": [*choices, {"type": "null"}]}}

    keys = {
        "jobs": map_of(*one_of(Job)),
        "overrides": map_of(*one_of(Job)),
        "target": {"anyOf": one_of(*targets)},
        "volumes": map_of(*one_of(*volumes)),
        "images": map_of(*one_of(Image)),
        "mirrors": map_of({"type": "string"}),
        "fillMirrors": {"enum": [True, False, "true", "false"]},
        "registries": {"type": ["array", "null"], "items": one_of(Registry)[0]},
        "promoteFrom": {"anyOf": [{"type": "string"}, *one_of(Promotion)]},
    }
    config = {
        "properties": {f"trainup:{key}": schema for key, schema in keys.items()},
        "propertyNames": {"anyOf": [{"not": {"pattern": "^trainup:"}}, {"enum": [f"trainup:{key}" for key in keys]}]},
    }
    schema = {"$schema": _Schema.schema_dialect, "title": "A trainup stack file", "properties": {"config": config}}
    parts = ",\n".join(f"{json.dumps(name)}: {json.dumps(part)}" for name, part in definitions["$defs"].items())
    return f'{json.dumps(schema)[:-1]},\n"$defs": {{\n{parts}\n}}}}\n'
