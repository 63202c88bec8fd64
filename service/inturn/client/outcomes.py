"""Getting outcomes with fewer trips to the broker than a request for each would take."""

import asyncio
import weakref
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

from pydantic_core import to_json

from inturn.client.requests import OpenRequest, Reply
from inturn.client.transport import Transport
from inturn.wire.envelope import Message
from inturn.wire.status import Outcome

_MOST_AHEAD = 100


def result_request(job_id: str, *, replaces: bool) -> tuple[dict[str, Any], bytes]:
    """Its fields, and the body that withdraws it."""
    fields = {"op": "result", "id": job_id} | ({"latest": True} if replaces else {})
    return fields, to_json({"op": "withdraw", "id": job_id})


def _request_result(transport: Transport, key: str, job_id: str, *, replaces: bool, held: bool) -> OpenRequest:
    fields, withdrawal = result_request(job_id, replaces=replaces)
    return transport.open(transport.names.control, key, partial(to_json, fields), bool, withdrawal, held=held)


def _close_soon(loop: asyncio.AbstractEventLoop, asked: dict[int, OpenRequest]) -> None:
    """Once the handles are gone, in any thread. Or a request would stay open for as long as its job is delayed."""
    # The loop may have closed.
    with suppress(RuntimeError):
        for request in asked.values():
            loop.call_soon_threadsafe(request.close, context=Context())


class ReadAhead:
    """While a caller takes a batch's outcomes one after another, it asks for those that follow, more and more."""

    def __init__(self, keys: Sequence[str], ids: Sequence[str], replacing: Sequence[bool]) -> None:
        self._keys, self._ids, self._replacing = keys, ids, replacing
        self._transport: Transport | None = None
        self._asked: dict[int, OpenRequest] = {}
        self._expected = self._in_a_row = self._asked_up_to = 0

    def take(self, transport: Transport, position: int) -> Reply | None:
        """Only a success, since any other job may have been retried since its reply came."""
        if transport is not self._transport:
            self._transport, self._asked, self._asked_up_to = transport, {}, 0
            weakref.finalize(self, _close_soon, asyncio.get_running_loop(), self._asked)
        self._in_a_row = self._in_a_row + 1 if 0 < position == self._expected else 0
        ahead = min(2 * self._in_a_row, _MOST_AHEAD)
        if self._asked_up_to - position <= ahead // 2 + 1:
            self._ask(transport, range(max(self._asked_up_to, position + 1), min(position + 1 + ahead, len(self._ids))))
        if (request := self._asked.pop(position, None)) is None:
            return None
        request.close()
        return next((reply for reply in request.replies if reply["state"] == "succeeded"), None)

    def taken(self, position: int) -> None:
        self._expected = position + 1

    def _ask(self, transport: Transport, positions: range) -> None:
        for position in positions:
            self._asked_up_to, key, job_id = position + 1, self._keys[position], self._ids[position]
            # The latest replacement is meant, as of when the caller asks.
            if not self._replacing[position]:
                self._asked[position] = _request_result(transport, key, job_id, replaces=False, held=False)


class AwaitedJobs:
    """Jobs whose submits also ask for their outcomes."""

    def __init__(
        self, transport: Transport, messages: Sequence[Message], ids: Sequence[str], replacing: Sequence[bool]
    ) -> None:
        self._transport = transport
        self._ids = ids
        self._messages: list[Message] = []
        self._requests: list[OpenRequest] = []
        # A job takes only so many callers, so a list asks once for one that it names many times.
        asked: dict[tuple[str, str, bool], OpenRequest] = {}
        for message, job_id, replaces in zip(messages, ids, replacing, strict=True):
            request = asked.get(job := (message.key, job_id, replaces))
            # A replacement that is refused gets no reply, so it is asked about afterwards.
            can_carry = request is None and not replaces
            if request is None:
                request = asked[job] = _request_result(transport, message.key, job_id, replaces=replaces, held=True)
            self._messages.append(request.carried_by(message) if can_carry else message)
            self._requests.append(request)

    def close(self) -> None:
        """Withdraw the requests that are still open."""
        for request in self._requests:
            request.close()

    async def submit(self) -> None:
        await self._transport.send(self._messages, self._ids)
        for request in dict.fromkeys(self._requests):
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
