"""Naming a value's class, and finding it again among those that are loaded. Nothing is ever imported."""

import dataclasses
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from pydantic import BaseModel, PydanticUserError, TypeAdapter

COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
MAPPINGS: dict[str, Callable[[dict[Any, Any]], Any]] = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
MAPPINGS |= {f"defaultdict-{kind.__name__}": partial(defaultdict, kind) for kind in (list, set, dict, int, float, str)}

_BUILT_IN = (str, int, float, bytes, list, tuple, set, frozenset, dict)
# Finds a class that is defined in a function, which no module holds.
_named: WeakValueDictionary[str, type] = WeakValueDictionary()


class Member(NamedTuple):
    """A field of a model or a dataclass. `key` is what pydantic would read it from."""

    name: str
    key: str
    excluded: bool = False
    default: Any = dataclasses.MISSING


def name_of(cls: type) -> str:
    name = f"{cls.__module__}:{cls.__qualname__}"
    if _named.get(name) is not cls:
        _named[name] = cls
    return name


def find(name: str, expected: Iterable[type]) -> type | None:
    """`expected` are the classes of the annotation, among which one is found even if it has moved."""
    module, _, path = name.partition(":")
    short = path.rpartition(".")[2]
    alike = [cls for cls in expected if cls.__name__ == short]
    if same := [cls for cls in alike if (cls.__module__, cls.__qualname__) == (module, path)]:
        return same[0]
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        # Not getattr, which lets a module import on demand.
        found = object.__getattribute__(found, "__dict__").get(part) if _has_names(found) else None
    if isinstance(found, type):
        return found
    return _named.get(name) or _loaded_record(module, path) or (alike[0] if len(alike) == 1 else None)


def classes_in(schema: Any) -> list[type]:
    """Those that a pydantic core schema names."""
    return list({node["cls"]: None for node in nodes_of(schema) if isinstance(node.get("cls"), type)})


def nodes_of(schema: Any) -> Iterator[dict[str, Any]]:
    if type(schema) is dict:
        yield schema
        for name, child in schema.items():
            if name != "default" or "schema" not in schema:
                yield from nodes_of(child)
    elif type(schema) in (list, tuple):
        for child in schema:
            yield from nodes_of(child)


def _members_of(cls: type) -> tuple[Member, ...] | None:
    """None unless it is a model or a dataclass."""
    if not issubclass(cls, BaseModel) and not dataclasses.is_dataclass(cls):
        return None
    if (fields := getattr(cls, "__pydantic_fields__", None)) is None or (
        dataclasses.is_dataclass(cls) and "__pydantic_fields__" not in vars(cls)
    ):
        return tuple(Member(field.name, field.name) for field in dataclasses.fields(cls))
    aliases = {name: field.validation_alias for name, field in fields.items()}
    keys = {name: alias if isinstance(alias, str) else name for name, alias in aliases.items()}
    distinct = len(set(keys.values())) == len(keys)
    return tuple(
        Member(name, keys[name] if distinct else name, bool(field.exclude), field.default)
        for name, field in fields.items()
        if not field.init_var
    )


def _adapter_of(cls: type) -> TypeAdapter[Any] | None:
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(cls)
    except PydanticUserError:
        return None
    return adapter if adapter.pydantic_complete else None


members_of: Callable[[type], tuple[Member, ...] | None] = lru_cache(maxsize=1024)(_members_of)
adapter_of: Callable[[type], TypeAdapter[Any] | None] = lru_cache(maxsize=1024)(_adapter_of)


def built_in_base(cls: type) -> type | None:
    """The type that it extends, if it is made from a value of that type with no code of its own."""
    for base in _BUILT_IN:
        if issubclass(cls, base) and all(getattr(cls, name) is getattr(base, name) for name in ("__new__", "__init__")):
            return base
    return None


def _has_names(holder: Any) -> bool:
    return issubclass(type(holder), type | type(sys))


def _loaded_record(module: str, path: str) -> type | None:
    """A model that no module holds by its name, such as `Page[User]`."""
    pending: list[type] = [BaseModel]
    while pending:
        cls = pending.pop()
        if (cls.__module__, cls.__qualname__) == (module, path):
            return cls
        pending += type.__subclasses__(cls)
    return None
