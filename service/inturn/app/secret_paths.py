"""Where a job's annotations say that its arguments hold secrets."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from inturn.wire.masking import ANY, other_than
from inturn.wire.values.classes import nodes_of

Path = tuple[str, ...]

_MEMBERS = ("items_schema", "values_schema", "extras_schema", "arguments_schema")
_NOT_SCHEMAS = ("metadata", "serialization", "default", "definitions", "config", "computed_fields")


class _Leaf(NamedTuple):
    path: Path
    is_secret: bool


def secret_paths(core_schema: Mapping[str, Any]) -> tuple[Path, ...]:
    return tuple(leaf.path for leaf in _leaves_of(core_schema) if leaf.is_secret)


def misspelt_paths(core_schema: Mapping[str, Any], *, open_ended: bool) -> tuple[Path, ...]:
    """In each object on the way to a secret, the members that its annotation does not name.

    Args:
        open_ended: The outermost object takes any name.
    """
    leaves, known = _leaves_of(core_schema), defaultdict[Path, set[str]](set)
    for path, _ in leaves:
        for depth, name in enumerate(path):
            known[path[:depth]].add(name)
    objects = {path[:depth] for path, is_secret in leaves if is_secret for depth in range(open_ended, len(path))}
    return tuple((*path, other_than(sorted(known[path]))) for path in sorted(objects) if ANY not in known[path])


def _leaves_of(core_schema: Mapping[str, Any]) -> list[_Leaf]:
    """Its secrets and its fields, or nothing if it has no secret."""
    nodes = list(nodes_of(core_schema))
    if not any(map(_is_secret, nodes)):
        return []
    definitions = {node["ref"]: node for node in nodes if isinstance(node.get("ref"), str)}
    return list(dict.fromkeys(_leaves(core_schema, definitions, ())))


def _is_secret(node: Mapping[str, Any]) -> bool:
    """`SecretStr`, `SecretBytes` and `Secret[...]` have only their serializer in common."""
    serializer = node.get("serialization")
    function = serializer.get("function") if isinstance(serializer, dict) else None
    return getattr(function, "__name__", "").startswith("_serialize_secret")


def _leaves(node: Any, definitions: Mapping[str, Any], outer: tuple[str, ...], *, cut: bool = True) -> Iterator[_Leaf]:
    def below(inner: Any) -> list[_Leaf]:
        return list(_leaves(inner, definitions, outer, cut=cut))

    if isinstance(node, list | tuple):
        yield from (leaf for each in node for leaf in below(each))
    elif not isinstance(node, dict):
        return
    elif _is_secret(node):
        yield _Leaf((), is_secret=True)
    elif node.get("type") == "definition-ref":
        ref = node["schema_ref"]
        if ref not in outer:
            yield from _leaves(definitions[ref], definitions, (*outer, ref), cut=cut)
        elif cut and any(leaf.is_secret for leaf in _leaves(node, definitions, (), cut=False)):
            # A model that holds itself is masked whole from there on, if it has a secret anywhere.
            yield _Leaf((), is_secret=True)
    else:
        for part, inner in node.items():
            if part == "fields" and node["type"] != "dataclass":
                fields = inner.items() if isinstance(inner, dict) else ((each.get("name"), each) for each in inner)
                for name, field in fields:
                    for path, is_secret in (_Leaf((), is_secret=False), *below(field)):
                        yield from (_Leaf((*way, *path), is_secret) for way in _ways_to(name, field))
            elif part in _MEMBERS:
                yield from (_Leaf((ANY, *path), is_secret) for path, is_secret in below(inner))
            elif part == "choices" and isinstance(inner, dict):
                yield from below(list(inner.values()))
            elif part not in _NOT_SCHEMAS:
                yield from below(inner)


def _ways_to(name: str, field: Mapping[str, Any]) -> list[Path]:
    alias = field.get("validation_alias") or []
    ways = [[alias]] if isinstance(alias, str) else alias if all(isinstance(each, list) for each in alias) else [alias]
    return [(name,), *(tuple(part if isinstance(part, str) else ANY for part in way) for way in ways)]
