"""Submitting jobs and waiting for their outcomes, with one message for both."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from pydantic_core import to_json

from inturn.client.requests import OpenRequest
from inturn.client.transport import Transport
from inturn.wire.envelope import Message
from inturn.wire.status import Outcome


def result_request(job_id: str, *, replaces: bool) -> tuple[dict[str, Any], bytes]:
    """Its fields, and the body that withdraws it."""
    fields = {"op": "result", "id": job_id} | ({"latest": True} if replaces else {})
    return fields, to_json({"op": "withdraw", "id": job_id})


class AwaitedJobs:
    def __init__(
        self, transport: Transport, messages: Sequence[Message], ids: Sequence[str], replacing: Sequence[bool]
    ) -> None:
        self._transport = transport
        self._ids = ids
        self._messages: list[Message] = []
        self._requests: list[OpenRequest] = []
        for message, job_id, replaces in zip(messages, ids, replacing, strict=True):
            fields, withdrawal = result_request(job_id, replaces=replaces)
            body = partial(to_json, fields)
            request = transport.open(transport.names.control, message.key, body, bool, withdrawal, held=True)
            # A replacement that is refused gets no reply, so it is asked about afterwards.
            self._messages.append(message if replaces else request.carried_by(message))
            self._requests.append(request)

    def close(self) -> None:
        """Withdraw the requests that are still open."""
        for request in self._requests:
            request.close()

    async def submit(self) -> None:
        await self._transport.send(self._messages, self._ids)
        for request in self._requests:
            request.release()

    async def wait(self, seconds: float) -> bool:
        """Whether there is nothing more to wait for."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        for request in self._requests:
            if not await request.ends_within(deadline - clock()):
                return False
        return True

    def outcomes(self) -> list[Outcome | None]:
        """None for a job that has not ended, or that could not be asked about."""
        return [Outcome.model_validate(each.replies[0]) if each.replies else None for each in self._requests]
