"""The messages that inturn's own jobs send."""

from typing import Any

import orjson
from pydantic_core import to_json

from inturn.runner.system import SystemJob
from inturn.wire.envelope import WAITER_HEADER, Outgoing, job_address


def submission(key: str, job: str, job_id: str, args: dict[str, Any], **fields: Any) -> Outgoing:
    body = to_json({"job": job, "id": job_id, "args": args} | {name: value for name, value in fields.items() if value})
    return Outgoing.of("control" if fields.get("urgent") else "jobs", key, body)


def watched(message: Outgoing, job: SystemJob, signal: str) -> Outgoing:
    """The same submission, with its outcome to come back as a signal."""
    headers = {WAITER_HEADER: job_address(job.key, job.id, signal)}
    return message._replace(properties=message.properties | {"headers": headers})


def request(key: str, op: str, **fields: Any) -> Outgoing:
    return Outgoing.of("control", key, orjson.dumps({"op": op} | fields))
