"""Checks of the limits that an app declares, and of where it uses them."""

import inspect
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_core import PydanticSerializationError, to_jsonable_python

from inturn.wire.errors import InvalidRequest
from inturn.wire.permits import Limit, value_as_text

MAX_LIMITS_AT_ONCE = 32

Held = Limit | tuple[Limit, Any]


def checked_limits(given: Iterable[Limit], declared: Mapping[str, Limit]) -> tuple[Limit, ...]:
    if isinstance(given, Limit | str):
        raise TypeError("limits takes a list, such as limits=[rack].")
    limits = list(given)
    for limit in limits:
        if not isinstance(limit, Limit) or declared.get(limit.name) != limit:
            raise TypeError(f"limits takes what this app's app.limit() returns, not {limit!r}.")
    if len(limits) > MAX_LIMITS_AT_ONCE:
        raise ValueError(f"At most {MAX_LIMITS_AT_ONCE} limits can be taken at once.")
    return tuple(dict.fromkeys(limits))


def check_argument(path: str | None, names: Collection[str], who: str, why: str) -> None:
    if path not in (None, "key") and str(path).partition(".")[0] not in names:
        raise ValueError(f'{who} has no argument "{str(path).partition(".")[0]}", which {why} goes by.')


def defaults_of(parameters: Iterable[inspect.Parameter], paths: Iterable[str | None]) -> dict[str, Any]:
    """As JSON, the defaults of the arguments that these paths begin with."""
    wanted, defaults = {path.partition(".")[0] for path in paths if path}, {}
    for parameter in parameters:
        default = parameter.default
        if isinstance(default, FieldInfo):
            default = (
                inspect.Parameter.empty if default.is_required() else default.get_default(call_default_factory=True)
            )
        if parameter.name in wanted and default is not inspect.Parameter.empty:
            with suppress(PydanticSerializationError):
                defaults[parameter.name] = to_jsonable_python(default)
    return defaults


def checked_holds(given: Iterable[Held], key: str) -> list[tuple[Limit, str]]:
    """Each limit with its value. One whose value is None is left out."""
    held = []
    for each in given:
        limit, *values = each if isinstance(each, tuple) and len(each) == 2 else (each,)
        if not isinstance(limit, Limit):
            raise InvalidRequest(f"ctx.hold takes limits, or pairs of a limit and a value, not {each!r}.")
        if values and limit.by is None:
            raise InvalidRequest(f'The limit "{limit.name}" has no by=, so it takes no value.')
        if not values and limit.by not in (None, "key"):
            raise InvalidRequest(f'The limit "{limit.name}" needs a value: ctx.hold(({limit.name}, value)).')
        value = value_as_text(values[0], f'The value for "{limit.name}"') if values else key if limit.by else ""
        if value is not None:
            held.append((limit, value))
    if len(held) > MAX_LIMITS_AT_ONCE:
        raise InvalidRequest(f"At most {MAX_LIMITS_AT_ONCE} limits can be taken at once.")
    return held
