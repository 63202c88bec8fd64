"""A message's properties and headers as bytes."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from pamqp.commands import Basic

from inturn.wire.envelope import KIND_HEADER, Delivery, Properties
from inturn.wire.subscriptions import MARKER

_PERSISTENT = 2
_HIGHEST_PRIORITY = 31
_CACHED_BYTES = 64
# Two encoded headers that together mark a body back from a delay queue.
_DELAYED = b"x-inturn-kindS\0\0\0\x07delayed"
_LEFT_A_RUNG = re.compile(rb"x-last-death-queueS.{4}[\w-]{1,64}\.delay\.", re.DOTALL)


class Undecoded(Delivery):
    """Its properties are decoded when they are first wanted. Doing a whole read's at once would hold up timers."""

    __slots__ = ("_encoded",)

    def __init__(self, tag: int, redelivered: bool, key: str, body: bytes, encoded: bytes) -> None:
        self.tag, self.redelivered, self.key, self.body, self._encoded = tag, redelivered, key, body, encoded

    def __getattr__(self, name: str) -> Any:
        if name not in ("properties", "fault"):
            raise AttributeError(name)
        properties = read_if_common(self._encoded) or _read(self._encoded)
        self.properties = properties or Properties()
        self.fault = None if properties else "The message's properties or headers cannot be decoded."
        return getattr(self, name)


def _read(encoded: bytes) -> Properties | None:
    """None if they cannot be decoded."""
    found = Basic.Properties()
    try:
        is_delayed_body = _DELAYED in encoded and _LEFT_A_RUNG.search(encoded)
        encoded = _without_deaths(encoded) if is_delayed_body else encoded
        found.unmarshal(int.from_bytes(encoded[:2]), encoded[2:])
    except Exception:  # pamqp lets through whatever its decoding ran into.
        return None
    timestamp = int(found.timestamp.timestamp()) if found.timestamp else None
    return Properties(
        found.content_type,
        found.correlation_id,
        found.reply_to,
        found.message_id,
        timestamp,
        found.headers or {},
    )


_read_cached = lru_cache(maxsize=64)(_read)


def read_if_common(encoded: bytes) -> Properties | None:
    """Properties so short that many messages are likely to share them."""
    return _read_cached(encoded) if len(encoded) <= _CACHED_BYTES else None


def _without_deaths(encoded: bytes) -> bytes:
    """Cut out RabbitMQ's account of the rungs a body has been on. Nobody reads it, and it is slow to decode."""
    has_type, has_encoding, has_headers = (encoded[0] >> bit & 1 for bit in (7, 6, 5))
    if not has_headers:
        return encoded
    start = 2
    for _ in range(has_type + has_encoding):
        start += 1 + encoded[start]
    at, end, kept = start + 4, start + 4 + int.from_bytes(encoded[start : start + 4]), b""
    while at < end:
        value = at + 1 + encoded[at]
        # Only an array or a string begins with its length.
        if encoded[value] not in b"AS":
            break
        after = value + 5 + int.from_bytes(encoded[value + 1 : value + 5])
        if not encoded.startswith((b"x-death", b"x-first-death-", b"x-last-death-"), at + 1, value):
            kept += encoded[at:after]
        at = after
    kept += encoded[at:end]
    return encoded[:start] + len(kept).to_bytes(4) + kept + encoded[end:]


def write_properties(properties: Properties) -> bytes:
    content_type, correlation_id, reply_to, message_id, timestamp, headers = properties
    if headers or correlation_id or reply_to or message_id:
        fields = {"correlation_id": correlation_id, "reply_to": reply_to, "message_id": message_id}
        if headers.get(KIND_HEADER) == MARKER:
            return _write(content_type, timestamp, headers=dict(headers), priority=_HIGHEST_PRIORITY)
        return _write(content_type, timestamp, headers=dict(headers) or None, **fields)
    return _write_common(content_type, timestamp)


def _write(content_type: str | None, timestamp: int | None, **fields: Any) -> bytes:
    sent = datetime.fromtimestamp(timestamp, UTC) if timestamp else None
    return Basic.Properties(content_type=content_type, delivery_mode=_PERSISTENT, timestamp=sent, **fields).marshal()


_write_common = lru_cache(maxsize=8)(_write)
