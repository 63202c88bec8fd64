"""A campaign's source, and how its items and cursors travel as JSON."""

import inspect
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import PydanticUserError

from inturn.app.codecs import resolved
from inturn.app.errors import Fail
from inturn.app.stored_values import Misfit, StoredValue
from inturn.wire.values.describing import Uncarried

T = TypeVar("T")

_PERCENT = re.compile(r"\s*(\d{1,3}(?:[.,]\d{1,9})?)\s*%\s*")


@dataclass(frozen=True)
class Page(Generic[T]):
    """What a source returns: some items, and the cursor of the next page, or None after the last."""

    items: Iterable[T]
    next: Any = None


@dataclass(frozen=True, slots=True)
class Firing:
    """One run of a campaign. `at` is when it was due, in its schedule's time zone, however late it runs."""

    at: datetime
    args: dict[str, Any] = field(default_factory=dict)
    instance: str | None = None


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

    def __init__(
        self, function: Callable[..., Any], parameter: inspect.Parameter, what: str, *, public: bool = False
    ) -> None:
        self._what = what
        try:
            self._stored = StoredValue(resolved(function, parameter.annotation), public=public)
        except PydanticUserError as error:
            raise TypeError(f'"{parameter}" has a type that JSON cannot carry: {error}') from error

    @property
    def secrets(self) -> tuple[tuple[str, ...], ...]:
        return self._stored.secrets

    def write(self, value: Any) -> str:
        try:
            return self._stored.write(value, or_misfit=True).decode()
        except Uncarried as error:
            raise Fail(f"{self._what} cannot be serialised as JSON: {error}.") from None

    def read(self, text: str) -> Any:
        try:
            return self._stored.read(text)
        except Uncarried as error:
            raise Fail(f"{self._what} cannot be read: {error}.") from None
        except Misfit as error:
            raise Fail(f"{self._what} does not fit its annotation. {error}") from None
