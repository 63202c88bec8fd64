"""Confirmed publishing that keeps each key's order through lost connections."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from inturn.broker.errors import (
    BrokerError,
    BrokerRefused,
    BrokerUnavailable,
    MessageRejected,
    MessageTooLarge,
    NotFound,
)
from inturn.broker.ports import Channel, Link, PublishResult
from inturn.broker.session import Session
from inturn.wire.envelope import Message
from inturn.wire.errors import InturnError, TooLargeForBroker

OnSettled = Callable[[InturnError | None], None]
_Route = tuple[str, str]

_RETRY_SECONDS = 0.1
_PROVEN_ROUTES = 100_000


class Publisher:
    """Resends whatever is unconfirmed, in order. Receivers drop the duplicates by id.

    A quorum queue with no leader rejects a channel's first message, yet may take its second. So on each
    channel a key's first message travels alone, and the rest follow once it is confirmed.

    Args:
        explain: Gives the error for such a message, once it is clear that trying again will not help.
    """

    def __init__(
        self,
        session: Session,
        prepare: Callable[[Link], Awaitable[None]] | None = None,
        explain: Callable[[Message], InturnError | None] = lambda _: None,
    ) -> None:
        self._session = session
        self._explain = explain
        self._prepare = prepare
        self._pending: dict[int, tuple[Message, OnSettled]] = {}
        self._last_token = 0
        self._channel: Channel | None = None
        self._opening: asyncio.Task[None] | None = None
        self._proven: set[_Route] = set()
        self._held: dict[_Route, list[int]] = {}
        self._was_rejected = False

    @property
    def is_obstructed(self) -> bool:
        return self._was_rejected or self._session.is_obstructed

    @property
    def obstacle(self) -> str:
        if self._was_rejected and not self._session.obstacle:
            # The broker rejects a channel's first message alike for both causes.
            return (
                "The broker keeps rejecting messages. A queue may be full, if a policy limits its length, "
                "or may have no leader."
            )
        return self._session.obstacle or "The broker is not confirming messages; a queue may have no leader."

    def send(self, message: Message, on_settled: OnSettled) -> int:
        token = self._last_token = self._last_token + 1
        self._pending[token] = message, on_settled
        if self._channel:
            self._offer(self._channel, token, message)
        else:
            self._reopen()
        return token

    def abandon(self, token: int) -> None:
        """Send it no more. It may have arrived already, or still do."""
        self._pending.pop(token, None)

    async def flush(self, seconds: float) -> None:
        """Give what is pending this long to be confirmed, unless it plainly cannot be."""
        deadline = asyncio.get_running_loop().time() + seconds
        while self._pending and not self._session.obstacle and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.005)

    def close(self) -> None:
        if self._opening:
            self._opening.cancel()
        if self._channel:
            self._channel.close()
        self._channel = self._opening = None
        self._fail_all(BrokerUnavailable("The client was closed before the broker confirmed the message."))

    def _offer(self, channel: Channel, token: int, message: Message) -> None:
        route = message.exchange, message.key
        if route in self._proven:
            channel.publish(message, partial(self._settle, token))
        elif route in self._held:
            self._held[route].append(token)
        else:
            self._held[route] = []
            channel.publish(message, partial(self._settle_first, channel, route, token))

    def _settle_first(self, channel: Channel, route: _Route, token: int, result: PublishResult) -> None:
        self._was_rejected = result is PublishResult.REJECTED
        if self._was_rejected:
            self._held[route].insert(0, token)
            if token in self._pending and (error := self._explain(self._pending[token][0])):
                # Those behind it fail too, or they could overtake it.
                for each in self._held.pop(route):
                    if failed := self._pending.pop(each, None):
                        failed[1](error)
                return
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._release_held, channel, route)
            return
        if result is PublishResult.CONFIRMED:
            if len(self._proven) >= _PROVEN_ROUTES:
                self._proven.clear()
            self._proven.add(route)
        self._release_held(channel, route)
        self._settle(token, result)

    def _release_held(self, channel: Channel, route: _Route) -> None:
        if channel is self._channel:
            for token in self._held.pop(route):
                if token in self._pending:
                    self._offer(channel, token, self._pending[token][0])

    def _settle(self, token: int, result: PublishResult) -> None:
        if token not in self._pending:
            return
        message, on_settled = self._pending.pop(token)
        if result is PublishResult.CONFIRMED:
            on_settled(None)
        elif result is PublishResult.UNROUTABLE:
            on_settled(NotFound(f'No queue is bound to "{message.exchange or message.key}".'))
        else:
            on_settled(MessageRejected("The broker rejected the message. Does a policy limit the queue's length?"))

    def _reopen(self) -> None:
        if self._pending and (self._opening is None or self._opening.done()):
            self._opening = asyncio.create_task(self._open())

    async def _open(self) -> None:
        while self._pending and self._channel is None:
            lost: list[BrokerError] = []
            try:
                link = await self._session.link()
                if self._prepare:
                    await self._prepare(link)
                channel = await link.channel(partial(self._lose, lost), confirms=True)
            except BrokerUnavailable:
                await asyncio.sleep(_RETRY_SECONDS)
            except InturnError as refusal:
                self._fail_all(refusal)
            else:
                if not lost:
                    self._channel, self._proven, self._held = channel, set(), {}
                    for token, (message, _) in self._pending.items():
                        self._offer(channel, token, message)

    def _lose(self, lost: list[BrokerError], error: BrokerError) -> None:
        lost.append(error)
        self._channel, self._was_rejected = None, False
        if isinstance(error, MessageTooLarge):
            self._fail_larger_than(error.limit)
        elif isinstance(error, BrokerRefused):
            self._fail_all(error)
        self._reopen()

    def _fail_larger_than(self, limit: int) -> None:
        for token, (message, on_settled) in list(self._pending.items()):
            if len(message.body) > limit and token in self._pending:
                del self._pending[token]
                on_settled(TooLargeForBroker(f'The message for "{message.key}"', len(message.body), limit))

    def _fail_all(self, error: InturnError) -> None:
        pending, self._pending = self._pending, {}
        for _, on_settled in pending.values():
            on_settled(error)
