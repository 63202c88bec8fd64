"""Where a job's annotations say that its arguments hold secrets."""

from collections.abc import Iterator, Mapping
from typing import Any

from inturn.wire.masking import ANY
from inturn.wire.values.classes import nodes_of

Path = tuple[str, ...]

_MEMBERS = ("items_schema", "values_schema", "extras_schema", "arguments_schema")
_NOT_SCHEMAS = ("metadata", "serialization", "default", "definitions", "config", "computed_fields")


def secret_paths(core_schema: Mapping[str, Any]) -> tuple[Path, ...]:
    nodes = list(nodes_of(core_schema))
    if not any(map(_is_secret, nodes)):
        return ()
    definitions = {node["ref"]: node for node in nodes if isinstance(node.get("ref"), str)}
    return tuple(dict.fromkeys(_paths(core_schema, definitions, ())))


def _is_secret(node: Mapping[str, Any]) -> bool:
    """`SecretStr`, `SecretBytes` and `Secret[...]` have only their serializer in common."""
    serializer = node.get("serialization")
    function = serializer.get("function") if isinstance(serializer, dict) else None
    return getattr(function, "__name__", "").startswith("_serialize_secret")


def _paths(node: Any, definitions: Mapping[str, Any], outer: tuple[str, ...], *, cut: bool = True) -> Iterator[Path]:
    def below(inner: Any) -> list[Path]:
        return list(_paths(inner, definitions, outer, cut=cut))

    if isinstance(node, list | tuple):
        yield from (path for each in node for path in below(each))
    elif not isinstance(node, dict):
        return
    elif _is_secret(node):
        yield ()
    elif node.get("type") == "definition-ref":
        ref = node["schema_ref"]
        if ref not in outer:
            yield from _paths(definitions[ref], definitions, (*outer, ref), cut=cut)
        elif cut and list(_paths(node, definitions, (), cut=False)):
            # A model that holds itself is masked whole from there on, if it has a secret anywhere.
            yield ()
    else:
        for part, inner in node.items():
            if part == "fields" and node["type"] != "dataclass":
                fields = inner.items() if isinstance(inner, dict) else ((each.get("name"), each) for each in inner)
                for name, field in fields:
                    yield from ((*way, *path) for path in below(field) for way in _ways_to(name, field))
            elif part in _MEMBERS:
                yield from ((ANY, *path) for path in below(inner))
            elif part == "choices" and isinstance(inner, dict):
                yield from below(list(inner.values()))
            elif part not in _NOT_SCHEMAS:
                yield from below(inner)


def _ways_to(name: str, field: Mapping[str, Any]) -> list[Path]:
    alias = field.get("validation_alias") or []
    ways = [[alias]] if isinstance(alias, str) else alias if all(isinstance(each, list) for each in alias) else [alias]
    return [(name,), *(tuple(part if isinstance(part, str) else ANY for part in way) for way in ways)]
