"""AMQP frames for the messages themselves: publishing, deliveries, acks and confirms.

aio-pika does everything else. Messages bypass it for two reasons. It ends the connection over a key or
header it cannot decode, so one such message would stop its queue for good. And it spends several times
more on a message than all the rest of a job costs.
"""

import struct
from struct import Struct
from typing import NamedTuple

from inturn.broker.properties import Undecoded, read_if_common, write_properties
from inturn.wire.envelope import Delivery, Message

METHOD, HEADER, BODY = 1, 2, 3
FRAME_OVERHEAD = 8
HEARTBEAT = b"\x08\x00\x00\x00\x00\x00\x00\xce"

# Class and method ids, as one big-endian number.
CONNECTION_CLOSE, BLOCKED, UNBLOCKED = 0x000A0032, 0x000A003C, 0x000A003D
CHANNEL_CLOSE, CHANNEL_CLOSE_OK = 0x00140028, 0x00140029
CANCEL, PUBLISH, RETURN, DELIVER = 0x003C001E, 0x003C0028, 0x003C0032, 0x003C003C
GET, GET_OK, GET_EMPTY = 0x003C0046, 0x003C0047, 0x003C0048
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


def publish_frames(channel: int, message: Message, frame_max: int, *, mandatory: bool) -> list[bytes]:
    exchange, key, body = message.exchange.encode(), message.key.encode(), message.body
    properties = write_properties(message.properties, message.priority)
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


def get_frame(channel: int, queue: str) -> bytes:
    name = queue.encode()
    # The last argument says that the message will be acked.
    return b"%b%c%b\0%b" % (_PUBLISH_START.pack(METHOD, channel, 8 + len(name), GET, 0), len(name), name, _END)


def ack_frame(channel: int, tag: int, multiple: bool) -> bytes:
    return _ACK.pack(METHOD, channel, 13, ACK, tag, multiple, _END[0])


def short_string(data: bytes, at: int) -> tuple[bytes, int]:
    """The string at this offset, and the offset after it."""
    end = at + 1 + data[at]
    return data[at + 1 : end], end


class Close(NamedTuple):
    """Why the broker closed a channel or a connection."""

    code: int
    text: str


def read_close(data: bytes, at: int) -> Close:
    return Close(int.from_bytes(data[at : at + 2]), short_string(data, at + 2)[0].decode(errors="replace"))


def read_deliveries(data: bytes, at: int, channel: int, deliveries: list[Delivery], usual_priorities: range) -> int:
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
                encoded, properties = latest, read_if_common(latest)
            content, is_routed = data[body + 7 : end - 1], exchange_length > 0
            if properties:
                deliveries.append(Delivery(tag, redelivered, key, content, properties, None, None, is_routed))
            else:
                deliveries.append(Undecoded(tag, redelivered, key, content, encoded, usual_priorities, is_routed))
            at = end
    except (struct.error, UnicodeDecodeError):
        return at
