"""Named values as one JSON object, in which the member "$types" holds the shapes of those that need one."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic_core import from_json

from inturn.wire.errors import InvalidRequest
from inturn.wire.values.classes import COLLECTIONS, MAPPINGS
from inturn.wire.values.describing import Describer, Uncarried
from inturn.wire.values.numbers import with_exact_numbers, write_json
from inturn.wire.values.restoring import Restorer, shapes_in

TYPES = "$types"
MASK = "**********"


def pack_arguments(
    args: Mapping[str, Any] | BaseModel | None, *, public: bool = False, reparsed: bool = False
) -> dict[str, Any]:
    """The options are those of `Describer`."""
    packed, shapes = {}, {}
    describer = Describer(public=public, reparsed=reparsed)
    for name, value in dict(args or {}).items():
        if not isinstance(name, str) or name == TYPES:
            raise InvalidRequest(f'An argument\'s name must be text, and not "{TYPES}".', "args")
        try:
            packed[name], shape = describer.describe(value, 1)
        except Uncarried as error:
            error.path.insert(0, name)
            raise InvalidRequest(
                f"The arguments cannot be serialised as JSON: {error}.", f"args.{error.field}"
            ) from None
        if shape:
            shapes[name] = shape
    return packed | {TYPES: shapes} if shapes else packed


def unpack_arguments(packed: dict[str, Any]) -> dict[str, Any]:
    """For a reader that has no annotations to go by."""
    if TYPES not in packed:
        return packed
    try:
        args: dict[str, Any] = Restorer(foreign=True).restore(without_types(packed), dict(packed[TYPES]))
    except (ValueError, TypeError) as error:
        raise InvalidRequest(f"The arguments cannot be read: {error}.", "args") from None
    return args


def without_types(packed: dict[str, Any]) -> dict[str, Any]:
    return {name: data for name, data in packed.items() if name != TYPES}


def hide_secrets(body: bytes) -> bytes:
    """A message's body as it may be shown."""
    if TYPES.encode() not in body or not (b"secret" in body or b"hidden" in body):
        return body
    try:
        return write_json(mask_typed(with_exact_numbers(body, from_json(body))))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        # Where its secrets are cannot be told.
        return MASK.encode()


def mask_typed(data: Any) -> Any:
    if type(data) is dict:
        masked = _masked(data, data.get(TYPES))
        return {name: mask_typed(member) for name, member in masked.items()}
    if type(data) is list:
        return [mask_typed(member) for member in data]
    # A campaign's batch holds its items as JSON in text.
    return hide_secrets(data.encode()).decode() if type(data) is str and data.startswith(("[", "{")) else data


def _masked(data: Any, shape: Any) -> Any:
    if type(shape) is dict:
        return {name: _masked(member, shape.get(name)) for name, member in data.items()}
    if type(shape) is not list:
        return data
    kind = shape[0]
    if kind in ("secret", "hidden"):
        return MASK
    if kind in COLLECTIONS:
        return [_masked(member, own) for member, own in zip(data, shapes_in(shape[1], len(data)), strict=True)]
    if kind in MAPPINGS:
        rows = zip(data.items() if type(data) is dict else data, shapes_in(shape[2], len(data)), strict=True)
        return type(data)([key, _masked(member, own)] for (key, member), own in rows)
    if kind == "root":
        return _masked(data, shape[2].get("root"))
    return _masked(data, shape[2]) if kind in ("record", "enum", "namedtuple", "subclass") else data
