"""The connection and the one reply queue that all the clients of an event loop share."""

import asyncio
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from inturn.broker import AmqpLink, BrokerError, BrokerRefused, Dialer, LinkLost, Session
from inturn.broker.admin import BrokerAdmin
from inturn.broker.amqp import log_refusal
from inturn.broker.session import Dial
from inturn.broker.urls import configured_url
from inturn.wire.envelope import Delivery
from inturn.wire.parts import Joiner
from inturn.wire.submission import new_id

REPLY_PREFIX = "inturn.reply."
CHECK_SECONDS = 5.0


class ReplyListener(Protocol):
    def ask(self, reply_to: str) -> None:
        """Send the request. Called again for each new reply queue, as the last one's replies are lost."""

    def receive(self, body: bytes) -> None: ...

    def fail(self, error: BrokerError) -> None: ...


class Connection:
    def __init__(self, dial: Dial, on_closed: Callable[[], object] = lambda: None) -> None:
        self.session = Session(dial)
        self.reply_queue: str | None = None
        self.users = 0
        self._on_closed = on_closed
        self._listeners: dict[str, ReplyListener] = {}
        self._asked = 0
        self._joiner = Joiner()
        self._consumer: asyncio.Task[None] | None = None

    @classmethod
    def shared(cls, url: str | None) -> "Connection":
        name = asyncio.get_running_loop(), configured_url(url)
        if name not in _connections:
            dial = Dialer(url, f"inturn client {_process_name()}", _log_unless_raised)
            _connections[name] = cls(dial, lambda: _connections.pop(name))
        return _connections[name]

    def new_correlation_id(self) -> str:
        self._asked += 1
        return str(self._asked)

    def listen(self, correlation_id: str, listener: ReplyListener) -> None:
        self._listeners[correlation_id] = listener
        if self.reply_queue:
            listener.ask(self.reply_queue)
        elif self._consumer is None or self._consumer.done():
            # Not sooner, so that an account which only submits needs no right to declare a queue.
            self._consumer = asyncio.create_task(self._listen())

    def forget(self, correlation_id: str) -> None:
        self._listeners.pop(correlation_id, None)

    async def release(self) -> None:
        self.users -= 1
        if not self.users:
            self._on_closed()
            if self._consumer:
                self._consumer.cancel()
            await self.session.close()

    async def _listen(self) -> None:
        while True:
            try:
                await self._listen_once()
            except BrokerRefused as refusal:
                if self.reply_queue is None:
                    for listener in list(self._listeners.values()):
                        listener.fail(refusal)
                    return
            except BrokerError:
                pass
            self.reply_queue = None
            await asyncio.sleep(0.05)

    async def _listen_once(self) -> None:
        lost: asyncio.Queue[BrokerError] = asyncio.Queue()
        link = await self.session.link()
        channel = await link.channel(lost.put_nowait)
        try:
            # A new name each time: the broker may not have noticed yet that the last connection is dead.
            queue = f"{REPLY_PREFIX}{new_id()}"
            await channel.private_queue(queue)
            await channel.consume(queue, self._receive, name=f"inturn client {_process_name()}", prefetch=None)
            self.reply_queue = queue
            for listener in list(self._listeners.values()):
                listener.ask(queue)
            while isinstance(link, AmqpLink):
                with suppress(TimeoutError):
                    raise await asyncio.wait_for(lost.get(), CHECK_SECONDS)
                if self._listeners and await _is_gone(link, queue):
                    raise LinkLost("the broker deleted the reply queue")
            raise await lost.get()
        finally:
            channel.close()

    def _receive(self, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            whole = self._joiner.add(delivery)
            if whole and (listener := self._listeners.get(whole.properties.correlation_id or "")):
                listener.receive(whole.body)


_connections: dict[tuple[asyncio.AbstractEventLoop, str], Connection] = {}


def _log_unless_raised(reason: str) -> None:
    """The call that lacks a right raises that itself."""
    if "ACCESS_REFUSED" not in reason:
        log_refusal(reason)


async def _is_gone(link: AmqpLink, queue: str) -> bool:
    """A cluster that clears up late after a node's restart deletes that node's new queues too, and tells nobody."""
    try:
        return not await BrokerAdmin(link, CHECK_SECONDS).depths([queue])
    except BrokerError:
        return False


def _process_name() -> str:
    return f"{Path(sys.argv[0]).name[:40] if sys.argv else 'python'} {socket.gethostname()[:60]}-{os.getpid()}"
