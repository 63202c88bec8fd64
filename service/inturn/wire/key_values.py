"""A value in a key's state. Its text is the JSON of {"value": data}, with "$types" if the data needs them."""

from typing import Any, NamedTuple

from pydantic_core import from_json

from inturn.wire.errors import InvalidRequest
from inturn.wire.values.numbers import write_json
from inturn.wire.values.packing import pack_arguments, unpack_arguments

# What a value costs besides its name and its text.
_OVERHEAD = 100


class KeyValue(NamedTuple):
    text: str
    expires: int | None

    def is_current(self, now: int) -> bool:
        return self.expires is None or now < self.expires


def size_of(name: str, value: KeyValue) -> int:
    return len(name.encode()) + len(value.text.encode()) + _OVERHEAD


def pack_value(value: Any, *, public: bool = False) -> dict[str, Any]:
    try:
        return pack_arguments({"value": value}, public=public, reparsed=True)
    except InvalidRequest as error:
        raise InvalidRequest(str(error).replace("The arguments", "The value", 1), "value") from None


def write_value(value: Any) -> str:
    """Status shows it, so a secret type is refused."""
    return write_json(pack_value(value, public=True)).decode()


def read_value(text: str) -> Any:
    return unpack_arguments(from_json(text))["value"]


def shown(text: str) -> bytes:
    return write_json(from_json(text)["value"])
