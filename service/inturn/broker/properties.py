"""A message's properties and headers as bytes, and what clients in other languages put in them."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from pamqp import decode, encode

from inturn.wire.envelope import Delivery, Properties
from inturn.wire.limits import MAX_ID_BYTES

# One bit of the leading flags for each property that is there. They follow in this order.
_CONTENT_TYPE, _ENCODING, _HEADERS, _DELIVERY_MODE, _PRIORITY, _CORRELATION_ID, _REPLY_TO = (
    1 << bit for bit in range(15, 8, -1)
)
_EXPIRATION, _MESSAGE_ID, _TIMESTAMP, _TYPE = (1 << bit for bit in range(8, 4, -1))
_FIXED_SIZES = {_DELIVERY_MODE: 1, _PRIORITY: 1, _TIMESTAMP: 8}
_FLAGS = [1 << bit for bit in range(15, 4, -1)]

_PERSISTENT = b"\x02"
_CACHED_BYTES = 64
# Two encoded headers that together mark a body back from a delay queue.
_DELAYED = b"x-inturn-kindS\0\0\0\x07delayed"
_LEFT_A_DELAY_QUEUE = re.compile(rb"x-last-death-queueS.{4}[\w-]{1,64}\.delay\.", re.DOTALL)
# Not x-first-death-exchange, which tells who may have written a dead letter.
_UNREAD_HEADERS = (b"x-death", b"x-first-death-queue", b"x-first-death-reason", b"x-last-death-")

# A correlation id that is not text is kept as this noncharacter and its hex digits, since journals are JSON.
_BINARY = "\ufdd0"
# The `type` that RabbitMQ gives an AMQP 1.0 message whose body it leaves encoded.
_AMQP_1 = b"amqp-1.0"
# An amqp-value section that holds bytes or a string, with a length of one byte or of four.
_AMQP_1_VALUE = re.compile(rb"\0(?:\x53|\x80\0{7})\x77(?:[\xa0\xa1](.)|[\xb0\xb1](.{4}))", re.DOTALL)

_BAD_PROPERTIES = "The message's properties or headers cannot be decoded."
_BAD_AMQP_1_BODY = "The AMQP 1.0 body is a map, a list or another encoded value. Send the JSON as a string or as bytes."


class _Decoded(NamedTuple):
    properties: Properties
    priority: int | None = None
    is_amqp_1: bool = False
    fault: str | None = None


class Undecoded(Delivery):
    """Its properties are decoded when they are first wanted. Doing a whole read's at once would hold up timers."""

    __slots__ = ("_encoded", "_usual_priorities")

    def __init__(
        self,
        tag: int,
        redelivered: bool,
        key: str,
        body: bytes,
        encoded: bytes,
        usual_priorities: range,
        is_routed: bool = False,
    ) -> None:
        self.tag, self.redelivered, self.key, self.body, self._encoded = tag, redelivered, key, body, encoded
        self._usual_priorities, self.is_routed = usual_priorities, is_routed
        if _AMQP_1 in encoded and self._decode().is_amqp_1:
            if value := _AMQP_1_VALUE.match(body):
                self.body = body[value.end() : value.end() + int.from_bytes(value[1] or value[2])]
            else:
                self.fault = _BAD_AMQP_1_BODY

    def __getattr__(self, name: str) -> Any:
        if name not in ("properties", "fault", "priority"):
            raise AttributeError(name)
        self._decode()
        return getattr(self, name)

    def _decode(self) -> _Decoded:
        decoded = (_read_cached if len(self._encoded) <= _CACHED_BYTES else _read)(self._encoded)
        self.properties, self.fault = decoded.properties, decoded.fault
        self.priority = (
            None if decoded.priority is None or decoded.priority in self._usual_priorities else decoded.priority
        )
        return decoded


def read_if_common(encoded: bytes) -> Properties | None:
    """Properties so short that many messages are likely to share them, if they are all there is to know."""
    if len(encoded) > _CACHED_BYTES:
        return None
    decoded = _read_cached(encoded)
    return None if decoded.fault or decoded.is_amqp_1 or decoded.priority is not None else decoded.properties


def _read(encoded: bytes) -> _Decoded:
    try:
        fields, headers = _split(encoded), {}
        if table := fields.get(_HEADERS):
            if _DELAYED in table and _LEFT_A_DELAY_QUEUE.search(table):
                table = _without_deaths(table)
            headers = decode.field_table(len(table).to_bytes(4) + table)[1]
        # RabbitMQ moves the ids of an AMQP 1.0 message to headers if they are bytes.
        correlation_id = fields.get(_CORRELATION_ID) or _take_bytes(headers, "x-correlation-id")
        message_id = fields.get(_MESSAGE_ID) or _take_bytes(headers, "x-message-id")
        properties = Properties(
            content_type=fields.get(_CONTENT_TYPE, b"").decode() or None,
            correlation_id=_correlation_id(correlation_id) if 0 < len(correlation_id) <= MAX_ID_BYTES else None,
            reply_to=fields.get(_REPLY_TO, b"").decode() or None,
            message_id=_message_id(message_id) if message_id else None,
            timestamp=_seconds(int.from_bytes(fields.get(_TIMESTAMP, b""))) or None,
            headers=headers,
        )
    except Exception:  # pamqp lets through whatever its decoding ran into.
        return _Decoded(Properties(), fault=_BAD_PROPERTIES)
    return _Decoded(properties, fields[_PRIORITY][0] if _PRIORITY in fields else None, fields.get(_TYPE) == _AMQP_1)


_read_cached = lru_cache(maxsize=64)(_read)


def _split(encoded: bytes) -> dict[int, bytes]:
    """Each property's bytes by its flag. pamqp would refuse them all over one id that is not UTF-8."""
    flags, at, fields = int.from_bytes(encoded[:2]), 2, {}
    for flag in _FLAGS:
        if flags & flag:
            if flag == _HEADERS:
                at, size = at + 4, int.from_bytes(encoded[at : at + 4])
            elif not (size := _FIXED_SIZES.get(flag, 0)):
                at, size = at + 1, encoded[at]
            fields[flag], at = encoded[at : at + size], at + size
    return fields


def _take_bytes(headers: dict[str, Any], name: str) -> bytes:
    return bytes(headers.pop(name)) if isinstance(headers.get(name), bytes | bytearray) else b""


def _correlation_id(raw: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if not (text := raw.decode()).startswith(_BINARY):
            return text
    return _BINARY + raw.hex()


def _message_id(raw: bytes) -> str:
    """It becomes a job's id, which is text of limited length with no NUL."""
    with suppress(UnicodeDecodeError):
        if b"\0" not in raw and len(raw) <= MAX_ID_BYTES:
            return raw.decode()
    return raw.hex() if 2 * len(raw) <= MAX_ID_BYTES else sha256(raw).hexdigest()


def _seconds(timestamp: int) -> int:
    """AMQP asks for seconds, but clients also send milliseconds, microseconds and nanoseconds."""
    while timestamp >= 2**32:
        timestamp //= 1000
    return timestamp


def _without_deaths(table: bytes) -> bytes:
    """Cut out RabbitMQ's record of the delay queues passed. Nobody reads it, and it is slow to decode."""
    at, kept = 0, b""
    while at < len(table):
        value = at + 1 + table[at]
        # Only an array or a string begins with its length.
        if table[value] not in b"AS":
            break
        after = value + 5 + int.from_bytes(table[value + 1 : value + 5])
        if not table.startswith(_UNREAD_HEADERS, at + 1, value):
            kept += table[at:after]
        at = after
    return kept + table[at:]


def write_properties(properties: Properties, priority: int | None = None) -> bytes:
    content_type, correlation_id, reply_to, message_id, timestamp, headers = properties
    if headers or correlation_id or reply_to or message_id:
        return _write(content_type, timestamp, priority, correlation_id, reply_to, message_id, headers)
    return _write_common(content_type, timestamp, priority)


def _write(
    content_type: str | None,
    timestamp: int | None,
    priority: int | None,
    correlation_id: str | None = None,
    reply_to: str | None = None,
    message_id: str | None = None,
    headers: Mapping[str, Any] | None = None,
) -> bytes:
    fields = {
        _CONTENT_TYPE: content_type and _short(content_type.encode()),
        _HEADERS: headers and encode.field_table(dict(headers)),
        _DELIVERY_MODE: _PERSISTENT,
        _PRIORITY: priority is not None and priority.to_bytes(),
        _CORRELATION_ID: correlation_id and _short(_correlation_bytes(correlation_id)),
        _REPLY_TO: reply_to and _short(reply_to.encode()),
        _MESSAGE_ID: message_id and _short(message_id.encode()),
        _TIMESTAMP: timestamp and timestamp.to_bytes(8),
    }
    present = {flag: value for flag, value in fields.items() if isinstance(value, bytes)}
    return sum(present).to_bytes(2) + b"".join(present.values())


_write_common = lru_cache(maxsize=8)(_write)


def _short(value: bytes) -> bytes:
    return len(value).to_bytes() + value


def _correlation_bytes(correlation_id: str) -> bytes:
    if correlation_id.startswith(_BINARY):
        with suppress(ValueError):
            return bytes.fromhex(correlation_id[1:])
    return correlation_id.encode()
