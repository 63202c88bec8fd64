"""From a value to its data and its shape."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, MappingView, Set
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import from_json, to_json, to_jsonable_python

from inturn.wire.limits import MAX_DEPTH
from inturn.wire.values.classes import COLLECTIONS, MAPPINGS, Member, adapter_of, built_in_base, members_of, name_of
from inturn.wire.values.numbers import MOST_PLAIN_BITS, Number
from inturn.wire.values.scalars import READERS, describe_scalar

Described = tuple[Any, Any]
SECRETS = (SecretStr, SecretBytes, Secret)

_AS_THEY_ARE = frozenset((bool, type(None)))
_MISSING = object()


class Uncarried(ValueError):
    """A value that would not arrive as it is. The message names its place, and never shows it."""

    def __init__(self, problem: str, *path: Any) -> None:
        self.problem, self.path = problem, list(path)

    @property
    def field(self) -> str:
        return ".".join(str(part)[:40] for part in self.path)[:100]

    def __str__(self) -> str:
        return f'"{self.field}" {self.problem}' if self.path else f"it {self.problem}"


class Opaque(Uncarried):
    """An object of a class that only a pydantic schema further out may know how to write."""


class Describer:
    """
    Args:
        public: The data will be shown in status, so it may hold no secret.
        reparsed: The data will be parsed and written again, which would round a `Number`.
        comparing: Only for telling whether two values are the same, so any object will do.
        unset: Note which fields of a model were left to their defaults.
    """

    def __init__(
        self, *, public: bool = False, reparsed: bool = False, comparing: bool = False, unset: bool = True
    ) -> None:
        self._public, self._reparsed, self._comparing, self._unset = public, reparsed, comparing, unset
        self.has_secret = False

    def describe(self, value: Any, depth: int = 0) -> Described:
        kind = type(value)
        if kind in _AS_THEY_ARE or (kind is int and value.bit_length() <= MOST_PLAIN_BITS):
            return value, None
        if scalar := describe_scalar(value):
            return scalar
        if depth >= MAX_DEPTH:
            raise Uncarried(f"is nested more than {MAX_DEPTH} levels deep, or holds itself")
        if kind is dict:
            return self._mapping("dict", value, depth)
        if COLLECTIONS.get(kind.__name__) is kind:
            return self._collection(kind.__name__, value, depth)
        if (members := members_of(kind)) is not None:
            try:
                return self._record(value, members, depth)
            except Opaque as error:
                return self._by_its_schema(value, error)
        return self._other(value, depth)

    def _other(self, value: Any, depth: int) -> Described:
        kind = type(value)
        if kind is Number:
            return (value.text, "number") if self._reparsed else (value, None)
        if isinstance(value, Enum):
            return self._around("enum", value, value.value, depth)
        if isinstance(value, SECRETS):
            self._conceal("holds a secret, which would be shown in status. Fetch it where it is used")
            return self._around("secret", value, value.get_secret_value(), depth)
        if isinstance(value, tuple) and hasattr(kind, "_make"):
            return self._around("namedtuple", value, list(value), depth)
        if kind is bytearray:
            data, shape = self.describe(bytes(value))
            return data, ["bytearray", shape]
        if hasattr(kind, "__get_pydantic_core_schema__"):
            return self._by_its_schema(value, _opaque(value))
        if kind.__module__ == "collections" and isinstance(value, dict):
            factory = getattr(value.default_factory, "__name__", "") if isinstance(value, defaultdict) else None
            name = kind.__name__ if factory is None else f"defaultdict-{factory}"
            return self._mapping(name if name in MAPPINGS else "dict", value, depth)
        if (base := built_in_base(kind)) and not getattr(value, "__dict__", None):
            return self._around("subclass", value, _as_standard_type(value) if base is str else base(value), depth)
        if (standard := _as_standard_type(value)) is not _MISSING:
            return self.describe(standard, depth + 1)
        return self._by_its_schema(value, _opaque(value))

    def _around(self, kind: str, value: Any, inner: Any, depth: int) -> Described:
        data, shape = self.describe(inner, depth)
        return data, [kind, name_of(type(value)), shape]

    def _at(self, place: Any, value: Any, depth: int) -> Described:
        try:
            return self.describe(value, depth + 1)
        except Uncarried as error:
            error.path.insert(0, place)
            raise

    def _collection(self, kind: str, value: Collection[Any], depth: int) -> Described:
        members = [self._at(place, member, depth) for place, member in enumerate(value)]
        if kind in ("set", "frozenset"):
            # The order of a set differs between processes.
            members.sort(key=to_json)
        data, shapes = [each[0] for each in members], [each[1] for each in members]
        if kind == "list" and not any(shapes):
            return data, None
        return data, [kind, _table(shapes), *([value.maxlen] if isinstance(value, deque) else [])]

    def _mapping(self, kind: str, value: Mapping[Any, Any], depth: int) -> Described:
        keys = [self._key(key, depth) for key in value]
        members = [self._at(key, member, depth) for (key, _), member in zip(keys, value.values(), strict=True)]
        pairs = [[key, member] for (key, _), (member, _) in zip(keys, members, strict=True)]
        data = dict(pairs)
        if kind == "dict" and not any(shape for _, shape in keys):
            return data, {key: shape for key, (_, shape) in zip(data, members, strict=True) if shape} or None
        shape = [kind, _table(each[1] for each in keys), _table(each[1] for each in members)]
        # 1 and "1" would be one key.
        return data if len(data) == len(pairs) else pairs, shape

    def _key(self, key: Any, depth: int) -> Described:
        if type(key) is str and key.isascii():
            return key, None
        data, shape = Describer(public=True, reparsed=True, comparing=self._comparing).describe(key, depth + 1)
        return (data, shape) if type(data) is str else (to_json(data).decode(), ["json", shape])

    def _record(self, value: Any, members: tuple[Member, ...], depth: int) -> Described:
        data, shapes = {}, {}
        for key, member, hidden in _contents(value, members):
            if hidden:
                data[key], shapes[key] = self._hidden(key, member, depth)
            else:
                data[key], shape = self._at(key, member, depth)
                if shape:
                    shapes[key] = shape
        given = getattr(value, "__pydantic_fields_set__", None) if self._unset else None
        unset = [] if given is None else [member.name for member in members if member.name not in given]
        shape = ["record", name_of(type(value)), shapes, unset]
        if getattr(value, "__pydantic_root_model__", False) and len(data) == 1:
            return data["root"], ["root", *shape[1:]]
        return data, shape

    def _hidden(self, key: str, value: Any, depth: int) -> Described:
        if self._comparing and key.startswith("_"):
            try:
                data, shape = Describer().describe(value, depth + 1)
            except Uncarried:
                # Such as a lock, which the class makes anew.
                return None, name_of(type(value))
        else:
            data, shape = self._at(key, value, depth)
        self._conceal("is private or excluded, and would be shown in status. Make it an ordinary field", key)
        return data, ["hidden", shape]

    def _conceal(self, problem: str, *path: str) -> None:
        if self._public:
            raise Uncarried(problem, *path)
        self.has_secret = True

    def _by_its_schema(self, value: Any, error: Opaque) -> Described:
        name = name_of(type(value))
        if self._comparing:
            return _state_of(value, self), name
        try:
            if adapter := adapter_of(type(value)):
                json = adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)
                if are_same(adapter.validate_json(json), value):
                    return from_json(json), ["pydantic", name]
        except (ValueError, TypeError):
            pass
        raise error


def are_same(one: Any, other: Any) -> bool:
    """In type and content, all the way down. Which fields were set is left aside."""
    describe = Describer(comparing=True, reparsed=True, unset=False).describe
    return to_json(describe(one)) == to_json(describe(other))


def _contents(value: Any, members: tuple[Member, ...]) -> Iterator[tuple[str, Any, bool]]:
    """Each key with its value, and whether that is to be hidden."""
    cls, others = type(value), dict(getattr(value, "__dict__", ()))
    for name, key, excluded, default in members:
        if (member := others.pop(name) if name in others else getattr(value, name, _MISSING)) is not _MISSING:
            yield key, member, excluded and member is not default
    for name, member in others.items():
        if not name.startswith("__") and not isinstance(getattr(cls, name, None), cached_property):
            yield name, member, name.startswith("_")
    if isinstance(value, BaseModel):
        for name, member in (value.__pydantic_extra__ or {}).items():
            yield name, member, False
        for name, member in (value.__pydantic_private__ or {}).items():
            declared = cls.__private_attributes__.get(name)
            if declared is None or type(member) is not type(declared.default) or member != declared.default:
                yield name, member, True


def _table(shapes: Iterable[Any]) -> list[list[Any]]:
    distinct: list[Any] = []
    known: dict[str, int] = {}
    places = []
    for shape in shapes:
        places.append(known.setdefault(repr(shape), len(known)))
        if len(known) > len(distinct):
            distinct.append(shape)
    return [distinct, places if len(distinct) > 1 else []]


def _as_standard_type(value: Any) -> Any:
    """An equal value of the standard type that it extends or stands for."""
    if isinstance(value, str):
        return str.__str__(value)
    kind: Any
    for kind in (int, float, bytes, Decimal, tuple, list, frozenset):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, datetime):
        return datetime.combine(date(value.year, value.month, value.day), datetime.timetz(value))
    for kind in (date, timedelta, UUID):
        if isinstance(value, kind):
            return READERS[kind.__name__.lower()](to_jsonable_python(value))
    if isinstance(value, PurePath):
        return Path(value)
    # Database drivers' rows are not mappings, but convert to one.
    if callable(getattr(row := getattr(value, "_mapping", value), "keys", None)) and not isinstance(value, type):
        return dict(row)
    if isinstance(value, Iterator | MappingView | range) and not hasattr(value, "read"):
        return list(value)  # type: ignore[arg-type]
    return set(value) if isinstance(value, Set) else _MISSING


def _opaque(value: Any) -> Opaque:
    return Opaque(f"is of type {type(value).__name__}. Use a dict, a dataclass or a pydantic model")


def _state_of(value: Any, describer: Describer) -> Any:
    """What tells two objects of an unknown class apart."""
    if any("__repr__" in vars(cls) for cls in type(value).__mro__[:-1]):
        return repr(value)
    state = value.__getstate__()
    return id(value) if state is None else describer.describe(state, MAX_DEPTH // 2)
