"""Which of a job's arguments take a number or a time, for a reader of text that must know."""

from typing import Any, Literal

from inturn.app.codecs import Arguments
from inturn.app.schemas import LenientSchema


class _DecimalAsNumber(LenientSchema):
    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "number"}


def kind_of(arguments: Arguments, name: str) -> Literal["integer", "number", "time", "other"]:
    whole = arguments.adapter.json_schema(schema_generator=_DecimalAsNumber)
    schema = whole.get("properties", {}).get(name, {})
    types = {each.get("format") or each.get("type") for each in schema.get("anyOf", [schema])} - {"null"}
    if types and types <= {"integer", "number"}:
        return "number" if "number" in types else "integer"
    return "time" if types and types <= {"date", "date-time"} else "other"
