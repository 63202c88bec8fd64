"""JSON Schemas of users' annotations."""

from functools import lru_cache
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from inturn.app.codecs import Arguments


class LenientSchema(GenerateJsonSchema):
    """A type that has no schema takes anything."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}

    def emit_warning(self, kind: Any, detail: str) -> None:
        pass


@lru_cache(maxsize=256)
def schema_of(arguments: Arguments) -> dict[str, Any]:
    return arguments.adapter.json_schema(schema_generator=LenientSchema)
