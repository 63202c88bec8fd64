"""Outcomes for which no queue was bound when the last was published.

Publishing each would cost as much as its job did. So they wait a moment, and then the oldest goes alone. If no queue
takes it, none was bound when any of them ended. If one does, the rest follow in their order.
"""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from inturn.broker import PublishResult
from inturn.partition.sizes import OnResult
from inturn.wire.envelope import Outgoing

WAIT_SECONDS = 0.5


class _Waiting(NamedTuple):
    seqno: int | None
    """In the outbox, for one that is journaled. That comes alone."""
    messages: Iterator[Outgoing]
    """They are written only as they are read."""


class UnheardOutcomes:
    def __init__(
        self,
        publish: Callable[[Outgoing, OnResult], None],
        send: Callable[[int | None, Outgoing], None],
        on_settled: Callable[[list[int]], None],
    ) -> None:
        self.by_topic: dict[str, list[_Waiting]] = {}
        self._publish, self._send, self._on_settled = publish, send, on_settled
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._wait_seconds = WAIT_SECONDS

    def add(self, topic: str, messages: Iterator[Outgoing], seqno: int | None = None) -> None:
        if topic not in self.by_topic:
            self.by_topic[topic] = []
            self._timers[topic] = asyncio.get_running_loop().call_later(self._wait_seconds, self._try_oldest, topic)
        self.by_topic[topic].append(_Waiting(seqno, messages))

    def hurry(self) -> None:
        self._wait_seconds = 0
        for topic in list(self._timers):
            self._try_oldest(topic)

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    def _try_oldest(self, topic: str) -> None:
        self._timers.pop(topic).cancel()
        waiting = self.by_topic[topic]
        self._publish(next(waiting[0].messages), partial(self._settle, topic, len(waiting)))

    def _settle(self, topic: str, count: int, result: PublishResult) -> None:
        """`count` of the topic's entries were there when the oldest was published."""
        waiting = self.by_topic.pop(topic)
        if result is PublishResult.UNROUTABLE:
            for each in waiting[count:]:
                self.add(topic, each.messages, each.seqno)
        else:
            count = 1
            for each in waiting:
                for message in each.messages:
                    self._send(each.seqno, message)
        self._on_settled([each.seqno for each in waiting[:count] if each.seqno is not None])
