"""Field types that several public messages share."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, TypeVar, get_args

import orjson
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, WithJsonSchema

from inturn.wire.errors import explain
from inturn.wire.limits import MAX_DELAY_MS, MAX_ID_BYTES, MAX_META_BYTES, MAX_NAME_BYTES, MAX_TENANT_BYTES
from inturn.wire.times import to_deadline, to_instant, to_millis

Priority = Literal["low", "normal", "high"]


class Request(BaseModel):
    """A message that users write. A field that inturn does not know is a mistake, never ignored."""

    # Built on first use, since a short command uses few of them.
    model_config = ConfigDict(extra="forbid", defer_build=True)


T = TypeVar("T", bound=Request)


def validated(model: type[T], fields: Any) -> T:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        raise explain(error, "field", model.model_fields) from None


def whole_number_as_text(value: Any) -> Any:
    # Not floats: 2.10 would become "2.1".
    return str(value) if type(value) is int else value


def checked_id(value: Any) -> str | None:
    value = whole_number_as_text(value)
    if value is None or value == "":
        return None
    if not isinstance(value, str) or "\0" in value or len(value.encode()) > MAX_ID_BYTES:
        raise ValueError(f"an id is a whole number, or text of up to {MAX_ID_BYTES} bytes with no NUL")
    return value


def checked_name(value: str) -> str:
    if not 0 < len(value.encode()) <= MAX_NAME_BYTES:
        raise ValueError(f"a job's name is 1 to {MAX_NAME_BYTES} bytes long")
    return value


def checked_priority(value: Any) -> Priority | None:
    if value is None or value == "":
        return None
    names: tuple[Priority, ...] = get_args(Priority)
    if isinstance(value, str) and (word := value.strip().lower()) in names:
        return names[names.index(word)]
    raise ValueError('a priority is "low", "normal" or "high"')


def checked_tenant(value: Any) -> str | None:
    value = whole_number_as_text(value)
    if value is not None and (not isinstance(value, str) or len(value.encode()) > MAX_TENANT_BYTES):
        raise ValueError(f"a tenant is a whole number, or text of up to {MAX_TENANT_BYTES} bytes")
    return value or None


def _meta(value: Any) -> Any:
    # PHP and Lua write an empty map as [].
    if value in (None, "", [], {}):
        return None
    try:
        size = len(orjson.dumps(value, option=orjson.OPT_PASSTHROUGH_DATETIME | orjson.OPT_PASSTHROUGH_DATACLASS))
    except TypeError as error:
        raise ValueError(f"meta holds plain JSON ({error})") from None
    if size > MAX_META_BYTES:
        raise ValueError(f"meta may take {MAX_META_BYTES:,} bytes as JSON")
    return value


def _is_unset(value: Any) -> bool:
    # Writers in other languages send null or "" for a field they never set, and Go a time in the year 1.
    return value is None or value in ("", "0001-01-01T00:00:00Z")


def _wait(value: Any) -> int | None:
    if _is_unset(value):
        return None
    millis = to_millis(value)
    if millis > MAX_DELAY_MS:
        raise ValueError("the longest wait is 366 days")
    return millis


def _instant(value: Any) -> int | None:
    return None if _is_unset(value) else to_instant(value)


def _deadline(value: Any) -> Any:
    if _is_unset(value):
        return None
    to_deadline(value, 0)
    return value


def _schema(description: str, *types: str) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": kind} for kind in (*types, "null")], "description": description})


JobName = Annotated[str, AfterValidator(checked_name)]
JobId = Annotated[str | None, BeforeValidator(checked_id), _schema("Unique per key.", "string", "integer")]
GivenPriority = Annotated[Priority | None, BeforeValidator(checked_priority)]
Tenant = Annotated[
    str | None, BeforeValidator(checked_tenant), _schema("Tenants take turns at free slots.", "string", "integer")
]
Meta = Annotated[dict[str, Any] | None, BeforeValidator(_meta)]
Flag = Annotated[bool, BeforeValidator(lambda value: False if value is None else value), _schema("", "boolean")]
Millis = Annotated[int | None, BeforeValidator(_wait), _schema('Seconds, "1h30m" or ISO 8601.', "string", "number")]
Instant = Annotated[int | None, BeforeValidator(_instant), _schema("A time with a UTC offset.", "string")]
Deadline = Annotated[
    str | float | datetime | timedelta | None,
    BeforeValidator(_deadline),
    _schema("A time, or a duration from the due time.", "string", "number"),
]
