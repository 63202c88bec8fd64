"""A campaign's source, and how its items and cursors travel as JSON."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from types import GenericAlias
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from inturn.app.codecs import _EXACT, _MASKED_SECRET, resolved
from inturn.app.errors import Fail
from inturn.wire.errors import explain

T = TypeVar("T")

_PERCENT = re.compile(r"\s*(\d{1,3}(?:[.,]\d{1,9})?)\s*%\s*")


@dataclass(frozen=True)
class Page(Generic[T]):
    """What a source returns: some items, and the cursor of the next page, or None after the last."""

    items: Iterable[T]
    next: Any = None


@dataclass(frozen=True, slots=True)
class Firing:
    """One run of a campaign. `at` is when it was due, in the campaign's time zone, however late it runs."""

    at: datetime
    args: dict[str, Any] = field(default_factory=dict)


class Amount(NamedTuple):
    """A number of items, or a share of them."""

    value: Fraction
    is_share: bool

    @classmethod
    def read(cls, given: int | str, what: str) -> "Amount":
        if type(given) is int and given >= 0:
            return cls(Fraction(given), False)
        match = _PERCENT.fullmatch(given) if isinstance(given, str) else None
        if not match or (share := Fraction(match[1].replace(",", ".")) / 100) > 1:
            raise ValueError(f'{what} takes a whole number, or a share from "0%" to "100%", not {given!r}.')
        return cls(share, True)

    def of(self, whole: int) -> Fraction:
        return self.value * whole if self.is_share else self.value

    def rounded_up(self, whole: int) -> int:
        return math.ceil(self.of(whole))

    def __str__(self) -> str:
        return f"{float(self.value * 100):g}%" if self.is_share else str(self.value)


class Codec:
    """Carries a value as JSON, and brings it back as the type of the parameter that it is for."""

    def __init__(self, function: Callable[..., Any], parameter: inspect.Parameter, what: str) -> None:
        self._what = what
        # In a tuple, because a config cannot be given for a model itself.
        boxed: Any = GenericAlias(tuple, (resolved(function, parameter.annotation),))
        try:
            adapter: TypeAdapter[tuple[Any]] = TypeAdapter(boxed, config=_EXACT)
        except PydanticUserError as error:
            raise TypeError(f'"{parameter}" has a type that JSON cannot carry: {error}') from error
        self._to_json, self._from_json = adapter.serializer.to_json, adapter.validator.validate_json

    def write(self, value: Any) -> str:
        try:
            json = self._to_json((value,), warnings=False, by_alias=True, round_trip=True, fallback=_row_as_dict)
        except (ValueError, TypeError) as error:
            raise Fail(f"{self._what} cannot be serialised as JSON: {error}") from error
        text = json[1:-1].decode()
        if _MASKED_SECRET in json and not isinstance(value, Mapping) and self.read(text) != value:
            raise Fail(f"{self._what} holds a secret, which would travel as asterisks. Fetch it where it is used.")
        return text

    def read(self, text: str) -> Any:
        try:
            return self._from_json(f"[{text}]")[0]
        except ValidationError as error:
            problem = str(explain(error, "field")).replace('"0.', '"').replace('field "0"', "value")
            raise Fail(f"{self._what} does not fit its annotation. {problem}") from None


def _row_as_dict(value: Any) -> dict[Any, Any]:
    """Database drivers' rows are not dicts, but convert to one."""
    row = getattr(value, "_mapping", value)
    if not hasattr(row, "keys"):
        raise TypeError(f"it holds a {type(value).__name__}. Use a dict, a dataclass or a pydantic model.")
    return dict(row)
