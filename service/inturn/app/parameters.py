"""Which of a function's parameters a replay compares."""

import inspect
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, repeat
from types import FrameType
from typing import Annotated, Any, Self, TypeAlias, TypeVar, get_args

from pydantic import BaseModel

from inturn.app.codecs import parameters_of, resolved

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
        is_simple = len(positional) == len(found) and not volatile
        return cls(positional, positional + named(kind.KEYWORD_ONLY), *more, volatile, is_simple)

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
        return list(given.items())


@lru_cache(maxsize=1024)
def volatile_fields(kind: type) -> frozenset[str]:
    """Those of a model or dataclass."""
    fields: Iterable[tuple[str, Any]]
    if issubclass(kind, BaseModel):
        fields = ((name, field.rebuild_annotation()) for name, field in kind.model_fields.items())
    else:
        fields = ((name, field.type) for name, field in getattr(kind, "__dataclass_fields__", {}).items())
    return frozenset(name for name, annotation in fields if _is_volatile(annotation, None))


def _is_volatile(annotation: Any, function: Callable[..., Any] | None) -> bool:
    written = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(written, str):
        # A step's other annotations may name types that exist only for the type checker.
        with suppress(Exception):
            if function:
                return _is_volatile(resolved(function, annotation), None)
        return bool(_WRITTEN.search(written))
    return annotation is _VOLATILE or any(_is_volatile(each, None) for each in get_args(annotation))
