"""From data and its shape back to the value."""

import dataclasses
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import repeat
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import PydanticUndefined, from_json, to_json

from inturn.wire.values.classes import COLLECTIONS, MAPPINGS, adapter_of, built_in_base, find, members_of
from inturn.wire.values.describing import SECRETS, Uncarried
from inturn.wire.values.scalars import READERS, restore_clock


class Restorer:
    """Only models, dataclasses, enums and the like are ever made, whatever class a shape names.

    Args:
        expected: The classes of the annotation.
        foreign: Another program sent it. If its class is unknown here, or does not agree with it, the bare
            contents are given, for the annotation to judge.
    """

    def __init__(self, expected: Sequence[type] = (), *, foreign: bool = False) -> None:
        self.expected, self._foreign = expected, foreign

    def restore(self, data: Any, shape: Any) -> Any:
        try:
            return self._value(data, shape)
        except Uncarried:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, OSError) as error:
            # Its message may quote the data.
            raise Uncarried(f"does not fit the types that came with it ({type(error).__name__})") from None

    def _value(self, data: Any, shape: Any) -> Any:
        if shape is None:
            return data
        if type(shape) is str:
            return READERS[shape](data)
        if type(shape) is dict:
            return {key: self._at(key, member, shape.get(key)) for key, member in data.items()}
        kind, *details = shape
        if kind in COLLECTIONS:
            pairs = enumerate(zip(data, shapes_in(details[0], len(data)), strict=True))
            return COLLECTIONS[kind]([self._at(place, *pair) for place, pair in pairs], *details[1:])
        if kind in MAPPINGS:
            keys, members = (shapes_in(table, len(data)) for table in details)
            rows = zip(data.items() if type(data) is dict else data, keys, members, strict=True)
            return MAPPINGS[kind]({self._value(key, of): self._at(key, each, own) for (key, each), of, own in rows})
        match kind:
            case "clock":
                return restore_clock(data, *details)
            case "json":
                return self._value(from_json(data), details[0])
            case "hidden":
                return self._value(data, details[0])
            case "bytearray":
                return bytearray(bytes.__bytes__(self._value(data, details[0])))
        return self._instance(kind, data, *details)

    def _at(self, place: Any, data: Any, shape: Any) -> Any:
        try:
            return self._value(data, shape)
        except Uncarried as error:
            error.path.insert(0, place)
            raise

    def _instance(self, kind: str, data: Any, name: str, shape: Any = None, unset: Sequence[str] = ()) -> Any:
        contents = self._value({"root": data} if kind == "root" else data, shape)
        cls = find(name, self.expected)
        try:
            if cls is None:
                raise Uncarried(f"is a {name[:200]}, which is not loaded here. Import it at the top of the module")
            if kind not in ("record", "root"):
                return _around(kind, cls, contents)
            record = _record(cls, contents, unset)
            if not self._foreign:
                return record
            if name == f"{cls.__module__}:{cls.__qualname__}" and _is_valid(record, contents):
                return record
            # A namesake of the sender's class has not checked these contents yet.
            return _around("pydantic", cls, data)
        except (ValueError, TypeError):
            if not self._foreign:
                raise
        return contents["root"] if kind == "root" else contents


def shapes_in(table: list[list[Any]], count: int) -> Iterator[Any]:
    distinct, places = table
    return (distinct[place] for place in places) if places else repeat(distinct[0] if count else None, count)


def _around(kind: str, cls: Any, contents: Any) -> Any:
    if kind == "pydantic" and (adapter := adapter_of(cls)) and _has_own_schema(cls):
        return adapter.validate_json(to_json(contents))
    if kind == "enum" and issubclass(cls, Enum):
        return cls(contents)
    if (kind == "secret" and issubclass(cls, SECRETS)) or (kind == "subclass" and built_in_base(cls)):
        return cls(contents)
    if kind == "namedtuple" and issubclass(cls, tuple):
        fields, defaults = cls._fields, cls._field_defaults
        return cls._make([*contents, *(defaults[name] for name in fields[len(contents) :])])
    raise Uncarried(f"was a {cls.__name__}, which is now another kind of class")


def _has_own_schema(cls: type) -> bool:
    return (
        hasattr(cls, "__get_pydantic_core_schema__")
        or dataclasses.is_dataclass(cls)
        or cls.__module__.partition(".")[0] in ("re", "pydantic_core")
    )


def _record(cls: Any, contents: dict[str, Any], unset: Sequence[str]) -> Any:
    """No validator and no `__post_init__` runs, since they have had their effect on these contents already."""
    if (members := members_of(cls)) is None:
        raise Uncarried(f"was a {cls.__name__}, which is now neither a model nor a dataclass")
    others = dict(contents)
    fields = {member.name: others.pop(member.key) for member in members if member.key in others}
    added = [member.name for member in members if member.name not in fields]
    record = cls.__new__(cls)
    for name in added:
        fields[name] = _default(cls, name, fields)
    if issubclass(cls, BaseModel):
        declared = cls.__private_attributes__
        private = {name: each.get_default() for name, each in declared.items() if _has_default(each)}
        private |= {name: others.pop(name) for name in declared if name in others}
        extra = None
        if cls.model_config.get("extra") == "allow":
            extra, others = others, {}
        given = (fields.keys() | (extra or {}).keys()) - {*unset, *added}
        object.__setattr__(record, "__dict__", {member.name: fields[member.name] for member in members})
        record.__dict__.update({name: each for name, each in others.items() if name.startswith("_")})
        object.__setattr__(record, "__pydantic_fields_set__", given)
        if not cls.__pydantic_root_model__:
            object.__setattr__(record, "__pydantic_extra__", extra)
        if declared or not cls.__pydantic_root_model__:
            object.__setattr__(record, "__pydantic_private__", private if cls.__pydantic_post_init__ else None)
        return record
    for name, member in fields.items():
        object.__setattr__(record, name, member)
    if others and hasattr(record, "__dict__"):
        record.__dict__.update(others)
    return record


def _has_default(private: Any) -> bool:
    return private.default is not PydanticUndefined


def _default(cls: Any, name: str, fields: dict[str, Any]) -> Any:
    """For a field that a deploy has added."""
    if field := getattr(cls, "__pydantic_fields__", {}).get(name):
        if not field.is_required():
            return field.get_default(call_default_factory=True, validated_data=fields)
    elif (field := cls.__dataclass_fields__[name]).default is not dataclasses.MISSING:
        return field.default
    elif field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    raise Uncarried("is missing, and has no default", name)


def _is_valid(record: Any, contents: dict[str, Any]) -> bool:
    """A validator may expect the field's value or its JSON, so passing as either is enough."""
    if (adapter := adapter_of(type(record))) is None:
        return True
    public = {key: member for key, member in contents.items() if not key.startswith("_")}
    try:
        adapter.validate_python(
            public["root"] if hasattr(record, "root") and len(public) == 1 else public, by_name=True
        )
    except (ValueError, TypeError, AttributeError):
        try:
            adapter.validate_json(adapter.dump_json(record, by_alias=True, round_trip=True, warnings=False))
        except ValidationError:
            return False
    return True
