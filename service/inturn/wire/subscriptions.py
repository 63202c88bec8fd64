"""A subscribed exchange's messages, as the jobs that carry them to the subscription's function."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from inturn.wire.submission import INTERNAL

# With a subscription's name after it, the name and the key of the jobs that carry its messages.
SUBSCRIPTION_JOB = f"{INTERNAL}subscription."
# The kind of the messages that a worker puts among a subscription's own. See worker/subscriptions.py.
MARKER = "marker"
# With the prefetch used up, acking a marker is what makes room for the next one. The broker may give that
# room to a plain message, but not twice in a row.
MARKERS_KEPT = 3


class Event(NamedTuple):
    id: str
    routing_key: str
    headers: dict[str, str]
    body: bytes


def write_event(event: Event) -> bytes:
    fields = {"id": event.id, "routing_key": event.routing_key, "headers": event.headers}
    try:
        return orjson.dumps(fields | {"body": event.body.decode()})
    except UnicodeDecodeError:
        return orjson.dumps(fields | {"body_base64": b64encode(event.body).decode()})


def read_event(fields: dict[str, Any]) -> Event:
    body = fields["body"].encode() if "body" in fields else b64decode(fields["body_base64"])
    return Event(id=fields["id"], routing_key=fields["routing_key"], headers=fields["headers"], body=body)


def write_batch(subscription: str, job_id: str, events: Sequence[bytes]) -> bytes:
    """The body of the job for these written events."""
    args = {"messages": [orjson.Fragment(event) for event in events]}
    return orjson.dumps({"job": SUBSCRIPTION_JOB + subscription, "id": job_id, "args": args})
