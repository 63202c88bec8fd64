"""An AMQP message as the rest of inturn sees it, and the headers inturn gives a meaning to."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import blake2b
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import orjson

from inturn.wire.errors import InvalidRequest
from inturn.wire.limits import MAX_KEY_BYTES
from inturn_topology.names import is_reserved

JSON = "application/json"
# Headers must fit one 128 KB frame, and a body RabbitMQ's default limit.
_MAX_HEADER_BYTES = 100_000
_MAX_OUTGOING_BYTES = 16_000_000

# Says how to read the body when it is not a public JSON message.
KIND_HEADER = "x-inturn-kind"
# A job that waits for the reply, in place of reply_to.
WAITER_HEADER = "x-inturn-waiter"
TRACE_HEADER = "traceparent"


class Properties(NamedTuple):
    content_type: str | None = None
    correlation_id: str | None = None
    reply_to: str | None = None
    message_id: str | None = None
    timestamp: int | None = None
    """Epoch seconds."""
    headers: Mapping[str, Any] = MappingProxyType({})


class Message(NamedTuple):
    exchange: str
    key: str
    body: bytes
    properties: Properties = Properties()
    priority: int | None = None
    """Only for markers, whose place among other publishers' messages depends on it."""


@dataclass(slots=True)
class Delivery:
    tag: int
    redelivered: bool
    key: str
    body: bytes
    properties: Properties
    fault: str | None = None
    """Why the key or the properties could not be read."""
    priority: int | None = None
    """The AMQP priority, if the broker ranks it apart from messages that have none."""
    is_routed: bool = False
    """It came through an exchange. Only workers and operators may write straight to a queue."""


Target = Literal["jobs", "control", "dead", "outcomes", "outcome_bundle", "reply", "delay", "history"]


class Outgoing(NamedTuple):
    """A message that a partition has to send. It names no exchange, so it outlives a resize."""

    to: Target
    key: str
    text: str
    """The body, one character a byte, because the journal is JSON."""
    properties: dict[str, Any]
    """Fields of `Properties`."""
    delay_seconds: int = 0

    @classmethod
    def of(cls, to: Target, key: str, body: bytes, delay_seconds: int = 0, **properties: Any) -> "Outgoing":
        return cls(to, key, body.decode("latin-1"), {"content_type": JSON} | properties, delay_seconds)

    @property
    def body(self) -> bytes:
        return self.text.encode("latin-1")


# Where a reply goes: the JSON of [queue, correlation id], or of a waiting job's [key, id, signal name].
Address = str


def job_address(key: str, job_id: str, signal: str) -> Address:
    return orjson.dumps([key, job_id, signal]).decode()


def submission_address(key: str, job: str) -> Address:
    """An outcome that goes there becomes the argument `outcome` of a new job. No job's id is empty."""
    return job_address(key, "", job)


def is_of_a_job(address: Address) -> bool:
    return len(orjson.loads(address)) == 3


def reply_address(properties: Properties) -> Address | None:
    if properties.reply_to:
        if is_reserved(properties.reply_to):
            raise InvalidRequest(f'reply_to names "{properties.reply_to}", a queue of inturn\'s. Use one of your own.')
        return orjson.dumps([properties.reply_to, properties.correlation_id]).decode()
    waiter = properties.headers.get(WAITER_HEADER)
    if waiter is None:
        return None
    try:
        key, job_id, signal = orjson.loads(waiter)
        return job_address(checked_key(key), str(job_id), str(signal))
    except (ValueError, TypeError) as error:
        raise InvalidRequest(f"The {WAITER_HEADER} header is for inturn's own use.") from error


def reply(address: Address, body: bytes) -> Outgoing:
    match orjson.loads(address):
        case [key, "", job]:
            return Outgoing.of("control", key, _passing_on(job, body))
        case [key, job_id, signal]:
            return Outgoing.of("control", key, body, headers={KIND_HEADER: "signal", "id": job_id, "name": signal})
        case [queue, correlation_id]:
            return Outgoing.of("reply", queue, body, correlation_id=correlation_id)
    raise ValueError(f"not an address: {address}")


def _passing_on(job: str, outcome: bytes) -> bytes:
    fields = orjson.loads(outcome)
    # Only the results of inturn's own jobs are of use, and another may be large.
    if not str(fields.get("job")).startswith("inturn."):
        fields["result"] = None
    job_id = blake2b(orjson.dumps([fields.get("key"), fields.get("id")]), digest_size=8).hexdigest()
    return orjson.dumps({"job": job, "id": job_id, "args": {"outcome": fields}, "priority": "low"})


def checked_outgoing(message: Outgoing) -> Outgoing:
    """For one that came over the wire. Once it is in the outbox, the partition cannot go on without sending it."""
    *texts, timestamp, headers = Properties(**message.properties)
    sound = (
        all(type(text) is str and len(text.encode()) <= MAX_KEY_BYTES for text in (message.key, *filter(None, texts)))
        and all(text is None or type(text) is str for text in texts)
        and (timestamp is None or (type(timestamp) is int and 0 <= timestamp < 2**32))
        and isinstance(headers, Mapping)
        and all(len(name.encode()) <= 128 for name in headers)
        and all(type(value) is str or (type(value) is int and abs(value) < 2**63) for value in headers.values())
        and len(orjson.dumps(dict(headers))) <= _MAX_HEADER_BYTES
        and message.to not in ("delay", "history", "outcome_bundle")
        and not message.delay_seconds
        and len(message.body) <= _MAX_OUTGOING_BYTES
    )
    if not sound:
        raise ValueError("not a message that a run may send")
    return message


def checked_key(key: object) -> str:
    if isinstance(key, int) and not isinstance(key, bool):
        key = str(key)
    if not isinstance(key, str):
        raise InvalidRequest(f"A key is text, not {type(key).__name__}.", "key")
    if not key:
        raise InvalidRequest("The key is empty. Give the job a key; over AMQP that is the routing key.", "key")
    try:
        size = len(key.encode())
    except UnicodeEncodeError:
        raise InvalidRequest("The key is not valid Unicode text.", "key") from None
    if size > MAX_KEY_BYTES:
        raise InvalidRequest(f"The key is {size} bytes long; the limit is {MAX_KEY_BYTES}.", "key")
    return key
