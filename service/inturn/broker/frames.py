"""AMQP frames for the messages themselves: publishing, deliveries, acks and confirms.

aio-pika does everything else. Messages bypass it for two reasons. It ends the connection over a key or
header it cannot decode, so one such message would stop its queue for good. And it spends several times
more on a message than all the rest of a job costs.
"""

import struct
from datetime import UTC, datetime
from functools import lru_cache
from struct import Struct
from typing import Any

from pamqp.commands import Basic
from pamqp.header import ContentHeader

from inturn.wire.envelope import Delivery, Message, Properties

METHOD, HEADER, BODY = 1, 2, 3
FRAME_OVERHEAD = 8
HEARTBEAT = b"\x08\x00\x00\x00\x00\x00\x00\xce"

# Class and method ids, as one big-endian number.
BLOCKED, UNBLOCKED = 0x000A003C, 0x000A003D
CHANNEL_CLOSE = 0x00140028
CANCEL, PUBLISH, RETURN, DELIVER = 0x003C001E, 0x003C0028, 0x003C0032, 0x003C003C
ACK, NACK = 0x003C0050, 0x003C0078

FRAME_START = Struct(">BHI")
METHOD_ID = Struct(">I")
NUMBER = Struct(">Q")
TAG_AND_FLAG = Struct(">QB")

_PUBLISH_START = Struct(">BHIIH")
_HEADER_START = Struct(">BHIHHQ")
_ACK = Struct(">BHIIQBB")
_read_method_start = Struct(">BHIIB").unpack_from
_read_tag = Struct(">Q?B").unpack_from
_read_header_start = Struct(">BHI4xQ").unpack_from
_read_frame_start = FRAME_START.unpack_from
_BASIC_CLASS = 60
_END = b"\xce"
_PERSISTENT = 2
_CACHED_PROPERTY_BYTES = 64
# Two encoded headers that together mark a body back from the delay ladder.
_DELAYED, _EXPIRED = b"x-inturn-kindS\0\0\0\x07delayed", b"x-last-death-reasonS\0\0\0\x07expired"


def publish_frames(channel: int, message: Message, frame_max: int, *, mandatory: bool) -> list[bytes]:
    exchange, key, body = message.exchange.encode(), message.key.encode(), message.body
    properties = _write_properties(message.properties)
    frames = [
        _PUBLISH_START.pack(METHOD, channel, 9 + len(exchange) + len(key), PUBLISH, 0),
        b"%c%b%c%b%c\xce" % (len(exchange), exchange, len(key), key, mandatory),
        _HEADER_START.pack(HEADER, channel, 12 + len(properties), _BASIC_CLASS, 0, len(body)),
        properties,
        _END,
    ]
    most = frame_max - FRAME_OVERHEAD
    for start in range(0, len(body), most):
        piece = body[start : start + most]
        frames += (FRAME_START.pack(BODY, channel, len(piece)), piece, _END)
    return frames


def ack_frame(channel: int, tag: int, multiple: bool) -> bytes:
    return _ACK.pack(METHOD, channel, 13, ACK, tag, multiple, _END[0])


def short_string(data: bytes, at: int) -> tuple[bytes, int]:
    """The string at this offset, and the offset after it."""
    end = at + 1 + data[at]
    return data[at + 1 : end], end


class Undecoded(Delivery):
    """Its properties are decoded when they are first wanted. Doing a whole read's at once would hold up timers."""

    __slots__ = ("_encoded",)

    def __init__(self, tag: int, redelivered: bool, key: str, body: bytes, encoded: bytes) -> None:
        self.tag, self.redelivered, self.key, self.body, self._encoded = tag, redelivered, key, body, encoded

    def __getattr__(self, name: str) -> Any:
        if name not in ("properties", "fault"):
            raise AttributeError(name)
        properties = _read(self._encoded)
        self.properties = properties or Properties()
        self.fault = None if properties else "The message's properties or headers cannot be decoded."
        return getattr(self, name)


def read_deliveries(data: bytes, at: int, channel: int, deliveries: list[Delivery]) -> int:
    """Read on while there are whole deliveries of three frames each, and return the offset after them."""
    encoded, properties = b"", None
    try:
        while True:
            kind, number, length, method, consumer_length = _read_method_start(data, at)
            if method != DELIVER or kind != METHOD or number != channel:
                return at
            header, tag_at = at + length + FRAME_OVERHEAD, at + 12 + consumer_length
            kind, number, length, size = _read_header_start(data, header)
            if kind != HEADER or number != channel:
                return at
            body = header + length + FRAME_OVERHEAD
            end = body + size + FRAME_OVERHEAD
            if end > len(data) or _read_frame_start(data, body) != (BODY, channel, size):
                return at
            tag, redelivered, exchange_length = _read_tag(data, tag_at)
            key = data[tag_at + 11 + exchange_length : header - 1].decode()
            if (latest := data[header + 19 : body - 1]) != encoded:
                encoded, properties = latest, _read_common(latest) if len(latest) <= _CACHED_PROPERTY_BYTES else None
            if properties:
                deliveries.append(Delivery(tag, redelivered, key, data[body + 7 : end - 1], properties))
            else:
                deliveries.append(Undecoded(tag, redelivered, key, data[body + 7 : end - 1], encoded))
            at = end
    except (struct.error, UnicodeDecodeError):
        return at


def _read(encoded: bytes) -> Properties | None:
    """None if they cannot be decoded."""
    header = ContentHeader()
    try:
        header.unmarshal(
            bytes(12) + (_without_deaths(encoded) if _DELAYED in encoded and _EXPIRED in encoded else encoded)
        )
    except Exception:  # pamqp lets through whatever its decoding ran into.
        return None
    found = header.properties
    timestamp = int(found.timestamp.timestamp()) if found.timestamp else None
    return Properties(
        found.content_type,
        found.correlation_id,
        found.reply_to,
        found.message_id,
        timestamp,
        found.headers or {},
    )


_read_common = lru_cache(maxsize=64)(_read)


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
        name, value = short_string(encoded, at)
        # Only an array or a string begins with its length.
        if encoded[value] not in b"AS":
            break
        after = value + 5 + int.from_bytes(encoded[value + 1 : value + 5])
        if not name.startswith((b"x-death", b"x-first-death-", b"x-last-death-")):
            kept += encoded[at:after]
        at = after
    kept += encoded[at:end]
    return encoded[:start] + len(kept).to_bytes(4) + kept + encoded[end:]


def _write_properties(properties: Properties) -> bytes:
    content_type, correlation_id, reply_to, message_id, timestamp, headers = properties
    if headers or correlation_id or reply_to or message_id:
        fields = {"correlation_id": correlation_id, "reply_to": reply_to, "message_id": message_id}
        return _write(content_type, timestamp, headers=dict(headers) or None, **fields)
    return _write_common(content_type, timestamp)


def _write(content_type: str | None, timestamp: int | None, **fields: Any) -> bytes:
    sent = datetime.fromtimestamp(timestamp, UTC) if timestamp else None
    return Basic.Properties(content_type=content_type, delivery_mode=_PERSISTENT, timestamp=sent, **fields).marshal()


_write_common = lru_cache(maxsize=8)(_write)
