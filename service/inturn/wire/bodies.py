"""Reading and writing JSON bodies within the limits of size and nesting."""

from codecs import BOM_UTF8
from typing import Any

from pydantic_core import from_json

from inturn.wire.errors import InvalidRequest
from inturn.wire.limits import MAX_BODY, MAX_DEPTH
from inturn.wire.values.numbers import with_exact_numbers

# Too short to be too deep.
SHALLOW_BYTES = 2 * MAX_DEPTH

_TOO_DEEP = f"The JSON is nested more than {MAX_DEPTH} levels deep."


def check_size(body: bytes) -> None:
    if len(body) > MAX_BODY:
        raise InvalidRequest(f"The body is {len(body):,} bytes; the limit is {MAX_BODY:,} (1 MB).")


def check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, dict | list | tuple)
        ]
        if not level:
            return
    raise InvalidRequest(_TOO_DEEP)


def read_value(body: bytes) -> Any:
    check_size(body)
    try:
        # Not orjson, which rounds integers beyond 64 bits and refuses the NaN that Python's json writes.
        value = from_json(body.removeprefix(BOM_UTF8), cache_strings="keys")
    except ValueError as error:
        raise InvalidRequest(
            _TOO_DEEP if "recursion limit" in str(error) else f"The body is not valid JSON: {error}."
        ) from None
    if isinstance(value, dict | list) and may_be_too_deep(body):
        check_depth(value)
    return value


def read_object(body: bytes) -> dict[str, Any]:
    if not isinstance(value := read_value(body), dict):
        raise InvalidRequest('The body must be one JSON object, such as {"job": "upgrade", "args": {}}.')
    return value


def read_exact_object(body: bytes) -> dict[str, Any]:
    """For a body whose arguments are passed on, and may be meant for a Decimal."""
    fields: dict[str, Any] = with_exact_numbers(body, read_object(body))
    return fields


def may_be_too_deep(body: bytes) -> bool:
    return len(body) > SHALLOW_BYTES and body.count(b"{") + body.count(b"[") > MAX_DEPTH
