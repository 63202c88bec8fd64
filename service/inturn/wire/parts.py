"""A message that is too large for the broker travels in parts, which its receiver joins.

Each part has the whole message's key and properties, a slice of its body, and a header such as
"9f3a1c07e5b2d846 2/3". The id comes from the content, so a message that is sent again has the same one.
"""

import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from inturn.wire.envelope import Delivery, Message

PART_HEADER = "x-inturn-part"
# The least max_message_size that a broker may have. A message of PART_BYTES fits it, with a journal's header line.
SMALLEST_SIZE_LIMIT = 262_144
PART_BYTES = 250_000
MAX_PARTS = 1_000
# Of the messages that a `Joiner` has only some parts of.
_MAX_INCOMPLETE_BYTES = MAX_PARTS * PART_BYTES

_HEADER = re.compile(r"([0-9a-f]{16}) ([1-9][0-9]{0,8})/([1-9][0-9]{0,8})")


class PartLabel(NamedTuple):
    message: str
    """The whole message's id."""
    number: int
    """From 1."""
    total: int


def split(message: Message) -> list[Message]:
    body, properties = message.body, message.properties
    if len(body) <= PART_BYTES:
        return [message]
    digest = blake2b(ascii((message.key, properties)).encode(), digest_size=8)
    digest.update(body)
    starts = range(0, len(body), PART_BYTES)
    labels = (f"{digest.hexdigest()} {number + 1}/{len(starts)}" for number in range(len(starts)))
    return [
        message._replace(
            body=body[start : start + PART_BYTES],
            properties=properties._replace(headers={**properties.headers, PART_HEADER: label}),
        )
        for start, label in zip(starts, labels, strict=True)
    ]


def read_label(headers: Mapping[str, Any]) -> PartLabel | None:
    """None for a message that is no part, or whose header is not one that `split` writes."""
    header = headers.get(PART_HEADER)
    found = isinstance(header, str) and _HEADER.fullmatch(header)
    if not found or not int(found[2]) <= int(found[3]) <= MAX_PARTS:
        return None
    return PartLabel(found[1], int(found[2]), int(found[3]))


def joined(last: Delivery, bodies: Mapping[int, bytes]) -> Delivery:
    """The whole message, from the part that came last and the bodies of all by their numbers."""
    headers = {name: value for name, value in last.properties.headers.items() if name != PART_HEADER}
    body = b"".join([bodies[number] for number in sorted(bodies)])
    return Delivery(last.tag, last.redelivered, last.key, body, last.properties._replace(headers=headers), last.fault)


class Joiner:
    """For a queue whose messages need not outlive their reader. Parts may come twice, and between other messages."""

    def __init__(self) -> None:
        self._incomplete: dict[str, dict[int, bytes]] = {}
        self._bytes = 0

    def add(self, delivery: Delivery) -> Delivery | None:
        """The message, once it is whole."""
        label = read_label(delivery.properties.headers)
        if label is None:
            return delivery
        bodies = self._incomplete.setdefault(label.message, {})
        if label.number not in bodies:
            bodies[label.number] = delivery.body
            self._bytes += len(delivery.body)
        if len(bodies) >= label.total:
            return joined(delivery, self._pop(label.message))
        while self._bytes > _MAX_INCOMPLETE_BYTES:
            self._pop(next(iter(self._incomplete)))
        return None

    def _pop(self, message: str) -> dict[int, bytes]:
        bodies = self._incomplete.pop(message)
        self._bytes -= sum(map(len, bodies.values()))
        return bodies
