"""Which of a function's parameters a replay compares."""

import inspect
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, repeat
from types import FrameType, GenericAlias, UnionType
from typing import Annotated, Any, Self, TypeAlias, TypeVar, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from typing_extensions import is_typeddict

from inturn.app.codecs import parameters_of, resolved
from inturn.wire.limits import MAX_DEPTH

T = TypeVar("T")


class _Volatile:
    def __repr__(self) -> str:
        return "Volatile"


_VOLATILE = _Volatile()
_WRITTEN = re.compile(r"\bVolatile\[")

Volatile: TypeAlias = Annotated[T, _VOLATILE]
"""`token: Volatile[str]` says that the value may differ on a replay, so it is not compared."""


@dataclass(frozen=True, slots=True)
class Parameters:
    positional: tuple[str, ...] = ()
    by_name: tuple[str, ...] = ()
    """All but those with a star."""
    more_positional: str | None = None
    more_by_name: str | None = None
    volatile: frozenset[str] = frozenset()
    are_all_positional: bool = False
    """And all compared."""
    partly_volatile: Mapping[str, Any] = field(default_factory=dict)
    """The annotations in which a TypedDict has a volatile key. A dict does not know its type, so only they can tell."""

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        try:
            found = parameters_of(function)
        except ValueError:
            # A function written in C may have no signature.
            return cls(more_positional="args", more_by_name="kwargs")

        def named(*kinds: object) -> tuple[str, ...]:
            return tuple(each.name for each in found if each.kind in kinds)

        kind = inspect.Parameter
        positional = named(kind.POSITIONAL_ONLY, kind.POSITIONAL_OR_KEYWORD)
        volatile = frozenset(each.name for each in found if _is_volatile(each.annotation, function))
        more = next(iter(named(kind.VAR_POSITIONAL)), None), next(iter(named(kind.VAR_KEYWORD)), None)
        partly = _partly_volatile((each.name, _resolved_if_possible(each.annotation, function)) for each in found)
        is_simple = len(positional) == len(found) and not (volatile or partly)
        return cls(positional, positional + named(kind.KEYWORD_ONLY), *more, volatile, is_simple, partly)

    def compared(self, given: dict[str, Any]) -> list[tuple[str, Any]]:
        for name in self.partly_volatile.keys() & given.keys():
            annotation = self.partly_volatile[name]
            if name in (self.more_positional, self.more_by_name):
                annotation = GenericAlias(list if name == self.more_positional else dict, (annotation,))
            given[name] = without_volatile_keys(given[name], annotation)
        return [item for item in given.items() if item[0] not in self.volatile]

    def compared_in(self, frame: FrameType) -> list[tuple[str, Any]]:
        """The arguments of a coroutine, by the names that its frame has. A decorator's wrapper has its own."""
        code, values = frame.f_code, frame.f_locals
        more_positional = bool(code.co_flags & inspect.CO_VARARGS)
        named = code.co_argcount + code.co_kwonlyargcount
        names = code.co_varnames[: named + more_positional + bool(code.co_flags & inspect.CO_VARKEYWORDS)]
        given = {name: values[name] for name in names if name in values and name not in self.volatile}
        for star in names[named:] if self.volatile else ():
            if isinstance(more := given.get(star), dict):
                given[star] = {name: value for name, value in more.items() if name not in self.volatile}
            elif isinstance(more, tuple):
                places = chain(self.positional[code.co_argcount :], repeat(self.more_positional))
                given[star] = [value for value, name in zip(more, places, strict=False) if name not in self.volatile]
        return self.compared(given)


@lru_cache(maxsize=1024)
def volatile_fields(kind: type) -> frozenset[str]:
    """Those of a model, a dataclass, an attrs class or a TypedDict."""
    return frozenset(name for name, annotation in _annotations(kind).items() if _is_volatile(annotation, None))


@lru_cache(maxsize=1024)
def partly_volatile_fields(kind: type) -> dict[str, Any]:
    return _partly_volatile(_annotations(kind).items())


def without_volatile_keys(value: Any, annotation: Any, depth: int = 0) -> Any:
    kind, members = get_origin(annotation) or annotation, get_args(annotation)
    if depth > MAX_DEPTH or not isinstance(value, dict | list | tuple | deque):
        return value
    if is_typeddict(kind) and isinstance(value, dict):
        volatile, partly = volatile_fields(kind), partly_volatile_fields(kind)
        kept = (item for item in value.items() if item[0] not in volatile)
        return {
            key: without_volatile_keys(each, partly[key], depth + 1) if key in partly else each for key, each in kept
        }
    is_container = isinstance(kind, type) and kind not in (Annotated, UnionType)
    for member in filter(_has_volatile_keys, members):
        if not is_container:
            value = without_volatile_keys(value, member, depth + 1)
        elif not isinstance(value, dict):
            value = [without_volatile_keys(each, member, depth + 1) for each in value]
        elif issubclass(kind, Mapping):
            value = {key: without_volatile_keys(each, member, depth + 1) for key, each in value.items()}
    return value


def _annotations(kind: type) -> dict[str, Any]:
    if not is_typeddict(kind) and issubclass(kind, BaseModel):
        return {name: each.rebuild_annotation() for name, each in kind.model_fields.items()}
    try:
        return get_type_hints(kind, include_extras=True)
    except Exception:
        # One may name a type that exists only for the type checker.
        return {name: each for base in kind.__mro__[::-1] for name, each in _as_written(base).items()}


def _as_written(kind: type) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(kind, format=Format.FORWARDREF)
    return inspect.get_annotations(kind)


def _partly_volatile(annotations: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    return {name: annotation for name, annotation in annotations if _has_volatile_keys(annotation)}


def _has_volatile_keys(annotation: Any, outer: tuple[type, ...] = ()) -> bool:
    kind = get_origin(annotation) or annotation
    if is_typeddict(kind) and kind not in outer:
        members = _annotations(kind).values()
        return bool(volatile_fields(kind)) or any(_has_volatile_keys(each, (*outer, kind)) for each in members)
    return any(_has_volatile_keys(each, outer) for each in get_args(annotation))


def _resolved_if_possible(annotation: Any, function: Callable[..., Any]) -> Any:
    with suppress(Exception):
        return resolved(function, annotation)


def _is_volatile(annotation: Any, function: Callable[..., Any] | None) -> bool:
    written = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(written, str):
        # A step's other annotations may name types that exist only for the type checker.
        with suppress(Exception):
            if function:
                return _is_volatile(resolved(function, annotation), None)
        return bool(_WRITTEN.search(written))
    return annotation is _VOLATILE or any(_is_volatile(each, None) for each in get_args(annotation))
