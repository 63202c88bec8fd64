"""A job's result as JSON. Any language may read it, so it has no types beside it."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from math import isfinite
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_json

from inturn.wire.limits import MAX_DEPTH
from inturn.wire.values.classes import members_of
from inturn.wire.values.describing import SECRETS, Uncarried
from inturn.wire.values.numbers import Number, is_json, write_json
from inturn.wire.values.packing import MASK
from inturn.wire.values.scalars import non_finite_text

_ANY: TypeAdapter[Any] = TypeAdapter(Any)


def result_json(value: Any) -> bytes:
    """Raises Uncarried."""
    try:
        json = to_json(value, inf_nan_mode="strings")
        if is_json(value):
            return json
        data = from_json(json)
    except ValueError as error:
        raise Uncarried(f"cannot be written ({error})", *_culprit(value)) from None
    return write_json(_mended(data, value))


def _mended(data: Any, value: Any) -> Any:
    """Puts back what pydantic has dropped from the value's JSON, or refuses it."""
    if type(value) is Number and isfinite(value):
        return value
    if isinstance(value, float) and not isfinite(value) and (data is None or type(data) is float):
        return non_finite_text(value)
    if isinstance(value, SECRETS) and data == MASK:
        raise Uncarried("holds a secret, which would become asterisks. Leave it out, or use its get_secret_value()")
    if members_of(type(value)) is not None:
        # With the same aliases, exclusions and computed fields as the JSON.
        with suppress(TypeError):
            value = _ANY.dump_python(value, by_alias=True, warnings=False)
        if not isinstance(value, dict | list) and members_of(type(value)) is None:
            return _mended(data, value)
    if type(data) is dict and isinstance(value, dict):
        if len(data) < len(value) and any(type(key) is not str for key in value):
            raise Uncarried("has keys that are the same as text")
        if len(data) == len(value):
            return {key: _at(key, data[key], member) for key, member in zip(data, value.values(), strict=True)}
    if type(data) is list and isinstance(value, list | tuple | set | frozenset | deque) and len(data) == len(value):
        return [_at(place, data[place], member) for place, member in enumerate(value)]
    return data


def _at(place: Any, data: Any, value: Any) -> Any:
    try:
        return _mended(data, value)
    except Uncarried as error:
        error.path.insert(0, place)
        raise


def _culprit(value: Any) -> list[Any]:
    path: list[Any] = []
    while len(path) < MAX_DEPTH and (found := next(_unwritable_members(value), None)):
        path.append(found[0])
        value = found[1]
    return path


def _unwritable_members(value: Any) -> Iterator[tuple[Any, Any]]:
    members: Any = ((each.name, getattr(value, each.name, None)) for each in members_of(type(value)) or ())
    if isinstance(value, dict | list | tuple):
        members = value.items() if isinstance(value, dict) else enumerate(value)
    for place, member in members:
        try:
            to_json(member)
        except ValueError:
            yield place, member
