"""XML and forms cannot say that one item is a list. The annotation of the job's argument can."""

from typing import Any

Schema = dict[str, Any]


def with_lists(value: Any, schema: Schema, definitions: dict[str, Schema]) -> Any:
    """The value, with a list wherever its JSON schema takes nothing else."""
    schema = _resolved(schema, definitions)
    if schema.get("type") == "array":
        item = _resolved(schema.get("items", {}), definitions)
        return [with_lists(each, item, definitions) for each in _items(value, item)]
    if isinstance(value, dict):
        named, others = schema.get("properties", {}), schema.get("additionalProperties")
        others = others if isinstance(others, dict) else {}
        return {name: with_lists(each, named.get(name, others), definitions) for name, each in value.items()}
    return value


def _items(value: Any, item: Schema) -> list[Any]:
    if isinstance(value, dict) and len(value) == 1:
        # <tags><tag>a</tag></tags> wraps its items, and <line><sku>a</sku></line> is an item itself.
        ((name, inner),) = value.items()
        is_field = name in item["properties"] if "properties" in item else item.get("type") == "object"
        if not is_field or ("properties" not in item and not isinstance(inner, str)):
            value = inner
    if isinstance(value, list):
        return value
    return [] if isinstance(value, str) and not value.strip() else [value]


def _resolved(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    choices = [each for each in schema.get("anyOf", ()) if each.get("type") != "null"]
    if len(choices) == 1:
        schema = choices[0]
    return definitions.get(schema["$ref"].rpartition("/")[2], {}) if "$ref" in schema else schema
