"""The messages that inturn's own jobs send."""

from typing import Any

import orjson
from pydantic_core import to_json

from inturn.wire.envelope import Outgoing


def submission(key: str, job: str, job_id: str, args: dict[str, Any], **fields: Any) -> Outgoing:
    body = to_json({"job": job, "id": job_id, "args": args} | {name: value for name, value in fields.items() if value})
    return Outgoing.of("control" if fields.get("urgent") else "jobs", key, body)


def request(key: str, op: str, **fields: Any) -> Outgoing:
    return Outgoing.of("control", key, orjson.dumps({"op": op} | fields))
