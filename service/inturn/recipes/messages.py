"""The messages that inturn's own jobs send."""

from typing import Any

import orjson
from pydantic_core import to_json

from inturn.wire.envelope import WAITER_HEADER, Address, Outgoing


def submission(key: str, job: str, job_id: str, args: dict[str, Any], **fields: Any) -> Outgoing:
    body = to_json({"job": job, "id": job_id, "args": args} | {name: value for name, value in fields.items() if value})
    return Outgoing.of("control" if fields.get("urgent") else "jobs", key, body)


def request(key: str, op: str, **fields: Any) -> Outgoing:
    return Outgoing.of("control", key, orjson.dumps({"op": op} | fields))


def past_backlog(message: Outgoing) -> Outgoing:
    """The same submission, sent through the control queue. Unlike an urgent one, it waits its turn in its key."""
    return message._replace(to="control")


def reporting_to(address: Address, message: Outgoing) -> Outgoing:
    """The same submission, with its outcome to go to the address."""
    return message._replace(properties=message.properties | {"headers": {WAITER_HEADER: address}})
