"""A request that stays open, through reconnects, until its replies are in."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from inturn.broker import BrokerUnavailable, Publisher
from inturn.client.connection import Connection
from inturn.client.errors import JobNotFound, Refused
from inturn.wire.actors import by_header
from inturn.wire.envelope import JSON, Message, Properties
from inturn.wire.errors import InturnError

Reply = dict[str, Any]

_FIRST_REPEAT_SECONDS = 2.0


class OpenRequest:
    def __init__(
        self,
        connection: Connection,
        publisher: Publisher,
        exchange: str,
        key: str,
        body: Callable[[], bytes],
        is_complete: Callable[[list[Reply]], bool] = bool,
        withdrawal: bytes | None = None,
        held: bool = False,
    ) -> None:
        """
        Args:
            withdrawal: Sent in the name of a request that is given up unanswered.
            held: It is not sent before `release`.
        """
        self._is_held = held
        self._withdrawal = withdrawal
        self._headers = by_header()
        self.replies: list[Reply] = []
        self.confirmed = False
        self.done: asyncio.Future[InturnError | None] = asyncio.get_running_loop().create_future()
        self._connection = connection
        self._publisher = publisher
        self._exchange = exchange
        self._key = key
        self._body = body
        self._is_complete = is_complete
        self._token = 0
        self._replied: asyncio.Future[InturnError | None] | None = None
        self._properties: Properties | None = None
        self._correlation_id = connection.new_correlation_id()
        connection.listen(self._correlation_id, self)

    async def wait(self, seconds: float | None) -> bool:
        """Whether the replies came in time. Raises if the request could not be made, or was refused."""
        if await self.ends_within(seconds) and (error := self.done.result()):
            raise error
        return self.done.done()

    async def ends_within(self, seconds: float | None) -> bool:
        if not self.done.done():
            await asyncio.wait([self.done], timeout=seconds)
        return self.done.done()

    async def wait_for_reply(self, seconds: float) -> bool:
        """For a caller that takes replies out as they come: whether there is one in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not (self.replies or self.done.done()):
                    if self._replied is None or self._replied.done():
                        self._replied = self.done.get_loop().create_future()
                    await asyncio.wait([self._replied, self.done], return_when=asyncio.FIRST_COMPLETED)
        if not self.replies:
            await self.wait(0)
        return bool(self.replies)

    async def wait_asking_again(self, seconds: float) -> bool:
        """For a question, whose answer is lost if its partition changes hands at the wrong moment."""
        pause = _FIRST_REPEAT_SECONDS
        while seconds > 2 * pause:
            if await self.wait(pause):
                return True
            if self.confirmed and self._connection.reply_queue:
                self.ask(self._connection.reply_queue)
            seconds, pause = seconds - pause, 2 * pause
        return await self.wait(seconds)

    def carried_by(self, message: Message) -> Message:
        """For a held request: a message that gets the same reply, with this one's address if there is one yet."""
        if not (reply_to := self._connection.reply_queue):
            return message
        self._properties = message.properties._replace(correlation_id=self._correlation_id, reply_to=reply_to)
        return message._replace(properties=self._properties)

    def release(self) -> None:
        """It is sent now, unless another message has carried an address that still holds."""
        self._is_held, reply_to = False, self._connection.reply_queue
        is_carried = self._properties is not None and self._properties.reply_to == reply_to
        if reply_to and not (is_carried or self.done.done()):
            self.ask(reply_to)

    def ask(self, reply_to: str) -> None:
        if self._is_held:
            return
        self._publisher.abandon(self._token)
        self._withdraw()
        self.confirmed, self._properties = (
            False,
            Properties(JSON, self._correlation_id, reply_to, headers=self._headers),
        )
        self._token = self._publisher.send(
            Message(self._exchange, self._key, self._body(), self._properties), self._sent
        )

    def receive(self, body: bytes) -> None:
        reply = from_json(body)
        if "refused" in reply:
            kind, error = reply["refused"], reply["error"]
            self.fail(JobNotFound(error) if kind == "not_found" else Refused(error, kind))
            return
        self.replies.append(reply)
        if self._replied and not self._replied.done():
            self._replied.set_result(None)
        if self._is_complete(self.replies):
            self._finish(None)

    def fail(self, error: InturnError) -> None:
        self._finish(error)

    def close(self) -> None:
        if not self.done.done():
            self._withdraw()
            self._finish(BrokerUnavailable("The request was closed before its reply came."))

    def _withdraw(self) -> None:
        if self._withdrawal and self._properties:
            self._publisher.send(Message(self._exchange, self._key, self._withdrawal, self._properties), lambda _: None)

    def _sent(self, error: InturnError | None) -> None:
        self.confirmed = error is None
        if error:
            self._finish(error)

    def _finish(self, error: InturnError | None) -> None:
        if not self.done.done():
            self._connection.forget(self._correlation_id)
            self._publisher.abandon(self._token)
            self.done.set_result(error)
