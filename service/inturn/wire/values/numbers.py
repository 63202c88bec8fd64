"""JSON whose numbers keep every digit that they were written with."""

import json
import re
from codecs import BOM_UTF8
from math import isfinite
from typing import Any, Self

from pydantic_core import to_json

# Parsers refuse an integer of more than 4,300 digits. One of this many bits has at most 4,215.
MOST_PLAIN_BITS = 14_000

_FRACTION = re.compile(rb"(?:^|[:,\[])\s*+-?\d++[.eE]")
_SCALARS = frozenset((str, bool, type(None)))


class Number(float):
    """A JSON number that a float would write differently. Pydantic makes a Decimal from its `str`."""

    __slots__ = ("text",)
    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


def read_number(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else Number(text)


def with_exact_numbers(body: bytes, parsed: Any) -> Any:
    """`parsed` is what a quicker parser has made of the body, which is therefore valid and not too deep."""
    if not _FRACTION.search(body):
        return parsed
    return json.loads(body.removeprefix(BOM_UTF8).decode(), parse_float=read_number)


def with_floats(value: Any, depth: int = 100) -> Any:
    """Users' code gets no `Number`, as some libraries refuse a subclass of float. Changes the value in place."""
    if type(value) is Number:
        return float(value)
    if not depth:
        return value
    if type(value) in (tuple, set, frozenset):
        return type(value)(with_floats(member, depth - 1) for member in value)
    if isinstance(value, dict | list):
        for place, member in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if (plain := with_floats(member, depth - 1)) is not member:
                value[place] = plain
    elif hasattr(type(value), "__dataclass_fields__") or hasattr(type(value), "__pydantic_fields__"):
        with_floats(getattr(value, "__dict__", None), depth - 1)
        with_floats(getattr(value, "__pydantic_extra__", None), depth - 1)
    return value


def is_json(value: Any, depth: int = 100) -> bool:
    """Whether standard JSON brings the value back as it is, types included."""
    kind = type(value)
    if kind is int:
        return bool(value.bit_length() <= MOST_PLAIN_BITS)
    if kind is dict and depth:
        for key, member in value.items():
            if type(key) is not str or not (type(member) in _SCALARS or is_json(member, depth - 1)):
                return False
        return True
    if kind is list and depth:
        return _SCALARS.issuperset(map(type, value)) or all(is_json(member, depth - 1) for member in value)
    return kind in _SCALARS or (kind is float and isfinite(value))


def write_json(data: Any) -> bytes:
    """Like pydantic's `to_json`, but a `Number` in a dict or a list keeps its digits."""
    if type(data) is Number:
        return data.text.encode()
    if not is_json(data):
        if type(data) is dict and all(type(key) is str for key in data):
            return b"{%b}" % b",".join(b"%b:%b" % (to_json(key), write_json(each)) for key, each in data.items())
        if type(data) is list:
            return b"[%b]" % b",".join(map(write_json, data))
    return to_json(data)
