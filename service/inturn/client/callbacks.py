"""The part of `Client` that waits for callbacks and delivers them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic_core import to_json

from inturn.broker import BrokerUnavailable
from inturn.client.base import ClientBase
from inturn.client.errors import NoWorker
from inturn.client.requests import Reply
from inturn.wire import tracing
from inturn.wire.bodies import check_size
from inturn.wire.callbacks import WITHDRAW, Callback, Ticket, mailbox_key, read_answer, timed_out
from inturn.wire.envelope import KIND_HEADER, Message, Properties
from inturn.wire.errors import InvalidRequest
from inturn.wire.limits import MAX_DELAY_MS
from inturn.wire.submission import new_id
from inturn.wire.times import Duration, to_millis
from inturn_topology import Names

# How long past the timeout the mailbox's own word is waited for, since a callback may be on its way.
_GRACE_SECONDS = 1.0
_NO_WORKER = "No worker answered for its mailbox. Is one running?"


class CallbacksMixin(ClientBase):
    @asynccontextmanager
    async def expect(
        self, source: str, *, serial: str | int | None = None, timeout: Duration = "1m", many: bool = False
    ) -> AsyncIterator[Ticket]:
        """Open a wait for a callback. Await the ticket inside the block, or with `many` loop over it.

        Either raises CallbackTimeout.
        """
        key, millis = mailbox_key(source, new_id() if serial is None else serial), to_millis(timeout)
        if millis > MAX_DELAY_MS:
            raise InvalidRequest("The longest wait for a callback is 366 days.", "timeout")
        serial_text, deadline = key.partition("/")[2], self.clock() + millis

        def left() -> int:
            return max(deadline - self.clock(), 0)

        def ask() -> bytes:
            # Not orjson, whose results each keep a 4 KB buffer for as long as they are held.
            return to_json({"op": "expect", "timeout": left() / 1000} | ({"many": True} if many else {}))

        def is_complete(replies: list[Reply]) -> bool:
            return not many or replies[-1]["state"] == "timeout"

        request = self.transport.open(self.names.control, key, ask, is_complete, withdrawal=WITHDRAW)

        async def wait() -> Callback:
            # The mailbox says when time is up. This limit is for when no worker can. With no timeout at
            # all the caller only looks, which is a question like any other.
            seconds = left() / 1000 + _GRACE_SECONDS if millis else self.transport.timeout
            if not await (request.wait_for_reply(seconds) if many else request.wait(seconds)):
                obstacle = self.transport.session.obstacle
                cause = BrokerUnavailable(obstacle) if obstacle else NoWorker(_NO_WORKER)
                raise timed_out(source, serial_text, str(cause)) from cause
            return read_answer(request.replies.pop(0) if many else request.replies[0])

        try:
            yield Ticket(self.app, source, serial_text, deadline, wait, many)
        finally:
            request.close()

    async def deliver(
        self, source: str, serial: str | int, body: bytes | str, *, content_type: str | None = None
    ) -> None:
        """Hand a callback to whoever waits for it, now or within 10 minutes. Returns once the broker has it."""
        with tracing.sending("deliver", self.app):
            properties = self.properties(self.clock())._replace(content_type=content_type)
            message = write_callback(self.names, source, serial, body, properties)
            await self.transport.send([message], [message.key])


def write_callback(names: Names, source: str, serial: str | int, body: bytes | str, properties: Properties) -> Message:
    key, content = mailbox_key(source, serial), body.encode() if isinstance(body, str) else body
    if not isinstance(content, bytes):
        raise InvalidRequest(f"A callback's body is bytes or text, not {type(body).__name__}.", "body")
    check_size(content)
    if properties.content_type and len(properties.content_type.encode()) > 255:
        raise InvalidRequest("A content type is at most 255 bytes long.", "content_type")
    headers = {**properties.headers, KIND_HEADER: "callback"}
    return Message(names.control, key, content, properties._replace(headers=headers))
