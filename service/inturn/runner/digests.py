"""Short digests of a call's plain arguments, by which a replay tells whether it is the same call.

They are written as "device=1f0c9a,version=77b2e4". A parameter that holds no plain data is left out, and one that was
left at its default is "-". Digests are stored, so they must not depend on the process or the version of Python.
"""

import dataclasses
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from hashlib import blake2b
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from itertools import islice
from pathlib import PurePath
from types import CoroutineType
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel
from pydantic_core import MultiHostUrl, Url

from inturn.app.parameters import Parameters, partly_volatile_fields, volatile_fields, without_volatile_keys
from inturn.wire.callbacks import Ticket

# Starts the digests of inturn's own calls, which a step of the same name must never agree with.
BUILT_IN = "!"

_DEFAULT = "-"
_MAX_DEPTH = 64
# In characters or bits.
_SHORT = 100
_MAX_RESOURCES = 1_000
_AS_TEXT = (Decimal, Fraction, complex, UUID, PurePath, IPv4Address, IPv6Address, IPv4Network, IPv6Network, range)
_SCALARS = frozenset({str, int, bool, float, type(None)})

# By id: the containers met so far, and with None the values that are not to be compared.
Seen = dict[int, tuple[object, str | None]]


def short_hash(data: bytes) -> str:
    return blake2b(data, digest_size=6).hexdigest()


def agree(recorded: str | None, asked: str | None) -> bool:
    return recorded == asked or difference(recorded, asked) is None


def difference(recorded: str | None, asked: str | None) -> str | None:
    """The first parameter that both have and that differs."""
    if recorded is None or asked is None:
        return None
    if recorded.startswith(BUILT_IN) != asked.startswith(BUILT_IN):
        return "kind of call"
    known = dict(_pairs(recorded))
    return next((name for name, digest in _pairs(asked) if known.get(name, digest) != digest), None)


def _pairs(digests: str) -> Iterable[tuple[str, str]]:
    return (part.partition("=")[::2] for part in digests.removeprefix(BUILT_IN).split(",") if part)


class Index:
    """Finds the names whose digests agree with given ones, without comparing each."""

    def __init__(self) -> None:
        self._by_parameters: dict[frozenset[str], dict[str, dict[str, str]]] = {}
        self._tables: dict[tuple[frozenset[str], frozenset[str]], dict[tuple[str, ...], list[str]]] = {}

    def add(self, name: str, digests: str) -> None:
        """All are added before the first search."""
        pairs = dict(_pairs(digests))
        self._by_parameters.setdefault(frozenset(pairs), {})[name] = pairs

    def agreeing(self, digests: str) -> Iterator[str]:
        asked = dict(_pairs(digests))
        for parameters, members in self._by_parameters.items():
            common = parameters.intersection(asked)
            order = sorted(common)
            if (table := self._tables.get((parameters, common))) is None:
                table = self._tables[parameters, common] = {}
                for name, pairs in members.items():
                    table.setdefault(tuple(pairs[each] for each in order), []).append(name)
            yield from table.get(tuple(asked[each] for each in order), ())


class Digester:
    """Digests one job's values.

    Args:
        resources: What the lifespan yielded. It and its members are alive, whatever their type.
        varying: Values that the job was given and that a replay is not: fences, ticket URLs, its idempotency key.
        of_coroutine: The digest of a coroutine that is passed to another, as to `wait_for`.
        shared: Remembers the digests of containers from one use to the next, for values that cannot have changed.
    """

    __slots__ = ("_of_coroutine", "_resources", "_seen", "_shared", "_varying")

    def __init__(
        self, resources: Any, varying: Collection[str], of_coroutine: Callable[[Any], str], shared: Seen | None = None
    ) -> None:
        self._resources = resources
        self._varying = varying
        self._of_coroutine = of_coroutine
        self._shared = shared
        self._seen: Seen | None = None

    def of_call(self, parameters: Parameters, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        names = parameters.positional
        if not kwargs and len(args) == len(names) and parameters.are_all_positional:
            return self.of_values(zip(names, args, strict=True))
        given = dict(zip(names, args, strict=False))
        for name in parameters.by_name:
            if name in kwargs:
                given[name] = kwargs[name]
        omitted = [f"{name}={_DEFAULT}" for name in parameters.by_name if name not in given]
        if parameters.more_positional:
            given[parameters.more_positional] = args[len(names) :]
        if parameters.more_by_name:
            given[parameters.more_by_name] = {n: value for n, value in kwargs.items() if n not in parameters.by_name}
        passed = self.of_values(parameters.compared(given))
        return ",".join([passed, *(each for each in omitted if each[:-2] not in parameters.volatile)])

    def of_values(self, values: Iterable[tuple[str, Any]]) -> str:
        parts = []
        for name, value in values:
            is_short = (
                len(value) <= _SHORT if type(value) is str else type(value) is int and value.bit_length() <= _SHORT
            )
            if is_short and not self._varying:
                parts.append(_of_short(name, value))
            elif (digest := self._digest(value, 0)) is not None:
                parts.append(f"{name}={digest}")
        self._seen = None
        return ",".join(parts)

    def _digest(self, value: Any, depth: int) -> str | None:
        """None for a value that is not plain data."""
        if type(value) in _SCALARS:
            return self._of_scalar(value)
        if self._seen is None:
            self._seen = {} if self._shared is None else self._shared
            if not self._seen:
                self._seen.update((id(each), (each, None)) for each in _with_members(self._resources))
        if id(value) not in self._seen:
            # Marked first, since it may contain itself.
            self._seen[id(value)] = value, None
            text = self._describe(value, depth + 1) if depth < _MAX_DEPTH else None
            self._seen[id(value)] = value, text and short_hash(text.encode("utf-8", "surrogatepass"))
        return self._seen[id(value)][1]

    def _of_scalar(self, value: object) -> str | None:
        if isinstance(value, str):
            for varying in self._varying:
                value = value.replace(varying, "\0")
            return None if value == "\0" and self._varying else _hash_of_scalar(value)
        if type(value) is int and value.bit_length() <= 64 and self._varying and str(value) in self._varying:
            return None
        return _hash_of_scalar(value)

    def _describe(self, value: Any, depth: int) -> str | None:
        def each(items: Iterable[Any]) -> list[str]:
            return [self._digest(item, depth) or "?" for item in items]

        def pairs(items: Iterable[Iterable[Any]]) -> str:
            return ",".join(sorted(":".join(each(pair)) for pair in items))

        if isinstance(value, Enum):
            return f"{type(value).__name__}.{value.name or value.value}"
        if isinstance(value, list | tuple | deque):
            return f"[{','.join(each(value))}]"
        if isinstance(value, dict):
            return f"{{{pairs(value.items())}}}"
        if isinstance(value, set | frozenset):
            return f"<{','.join(sorted(each(value)))}>"
        if (fields := _fields(value)) is not None:
            return f"{type(value).__name__}({pairs(fields)})"
        if isinstance(value, CoroutineType):
            return self._of_coroutine(value)
        return _as_text(value)


def _hash_of_scalar(value: object) -> str:
    if isinstance(value, str):
        return short_hash(value.encode("utf-8", "surrogatepass"))
    # No text can be written like this, so 1 and "1" differ.
    return short_hash(b"\xff" + (hex(value) if type(value) is int else repr(value)).encode())


# A job passes the same few values to step after step. Remembering them saves a tenth of a runner's time.
@lru_cache(maxsize=8_192)
def _of_short(name: str, value: int | str) -> str:
    return f"{name}={_hash_of_scalar(value)}"


def _as_text(value: Any) -> str | None:
    if isinstance(value, bytes | bytearray):
        return f"bytes {short_hash(bytes(value))}"
    if isinstance(value, datetime | date | time):
        return f"time {value.isoformat()}"
    if isinstance(value, timedelta):
        return f"duration {value // timedelta(microseconds=1)}"
    if isinstance(value, str):
        return f"text {str.__str__(value)}"
    if isinstance(value, int | float):
        return f"number {float(value)!r}"
    if isinstance(value, Ticket):
        return f"ticket {value.source}/{value.serial}"
    # Pydantic's DSNs of several hosts have no public base class.
    if isinstance(value, AnyUrl | Url | MultiHostUrl) or type(value).__module__ == AnyUrl.__module__:
        return f"url {value}"
    return f"text {value}" if isinstance(value, _AS_TEXT) else None


def _fields(value: Any) -> list[tuple[str, Any]] | None:
    """Those of a model, dataclass or attrs class. One at its default is left out, so that a deploy can add it."""
    if isinstance(value, BaseModel):
        defaults = {name: field.default for name, field in type(value).model_fields.items()}
        fields = list(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        defaults = {field.name: field.default for field in dataclasses.fields(value) if field.compare}
        fields = [(name, getattr(value, name, None)) for name in defaults]
    elif attributes := getattr(type(value), "__attrs_attrs__", None):
        defaults = {each.name: each.default for each in attributes if each.eq}
        fields = [(name, getattr(value, name, None)) for name in defaults]
    else:
        return None
    kind: type = type(value)
    volatile = volatile_fields(kind)
    if partly := partly_volatile_fields(kind):
        fields = [
            (name, without_volatile_keys(each, partly[name]) if name in partly else each) for name, each in fields
        ]
    return [(name, each) for name, each in fields if name not in volatile and not _is_default(each, defaults, name)]


def _is_default(value: Any, defaults: dict[str, Any], name: str) -> bool:
    default = defaults.get(name, dataclasses.MISSING)
    return value is default or (type(value) is type(default) and type(value) in _SCALARS and value == default)


def _with_members(resources: Any) -> list[object]:
    members: Iterable[object]
    if isinstance(resources, Mapping):
        members = resources.values()
    elif isinstance(resources, list | tuple):
        members = resources
    else:
        names = [*getattr(resources, "__dict__", ()), *getattr(type(resources), "__slots__", ())]
        members = (getattr(resources, name, None) for name in names)
    return [resources, *islice(members, _MAX_RESOURCES)]
