"""Publishes a partition's outcomes to `<app>.outcomes`, at little cost while no queue is bound to them.

Publishing one costs as much as its job did. So those that seem to have no listener wait a moment in the outbox, and
then the oldest goes alone. If no queue takes it, none was bound when any of them ended. If one does, the rest follow.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from inturn.broker import PublishResult
from inturn.machine import unbundled
from inturn.partition.sizes import OnResult
from inturn.wire.envelope import Outgoing

WAIT_SECONDS = 0.5
# What waits counts against the worker's memory, so past this much it waits no longer.
_MOST_WAITING_BYTES = 250_000


class _Samples(NamedTuple):
    since: int
    sent: int


class OutcomeSampler:
    """Which of a worker's outcomes go out at once: all, unless the last with that routing key found no queue.

    Then only the first few of each second do, which is enough for a new listener of a quiet app to notice no delay.
    """

    SAMPLES_PER_SECOND = 20

    def __init__(self) -> None:
        self._unrouted: dict[str, _Samples] = {}

    def should_publish(self, topic: str, now: int) -> bool:
        if topic not in self._unrouted:
            return True
        since, sent = self._unrouted[topic]
        if not 0 <= now - since < 1000:
            since, sent = now, 0
        elif sent >= self.SAMPLES_PER_SECOND:
            return False
        self._unrouted[topic] = _Samples(since, sent + 1)
        return True

    def note(self, topic: str, routed: bool) -> None:
        if routed:
            self._unrouted.pop(topic, None)
        elif len(self._unrouted) < 10_000:
            self._unrouted.setdefault(topic, _Samples(0, 0))


@dataclass(slots=True)
class _Waiting:
    """The outcomes of one routing key, by their seqno in the outbox."""

    timer: asyncio.TimerHandle | None
    """None once the oldest has been published."""
    entries: dict[int, Outgoing] = field(default_factory=dict)
    bytes: int = 0


class OutcomeFeed:
    def __init__(
        self,
        sampler: OutcomeSampler,
        publish: Callable[[Outgoing, OnResult], None],
        on_settled: Callable[[list[int]], None],
    ) -> None:
        self._sampler, self._publish, self._on_settled = sampler, publish, on_settled
        self._waiting: dict[str, _Waiting] = {}
        self._unanswered: dict[int, int] = {}
        """By seqno, how many of its messages the broker has yet to answer."""
        self._wait_seconds = WAIT_SECONDS

    @property
    def is_idle(self) -> bool:
        return not (self._waiting or self._unanswered)

    def add(self, seqno: int, outgoing: Outgoing) -> None:
        topic = outgoing.key
        if topic not in self._waiting:
            if outgoing.to == "outcomes":
                self._send(seqno, [outgoing])
                return
            timer = asyncio.get_running_loop().call_later(self._wait_seconds, self._try_oldest, topic)
            self._waiting[topic] = _Waiting(timer)
        waiting = self._waiting[topic]
        waiting.entries[seqno] = outgoing
        waiting.bytes += len(outgoing.text)
        if waiting.bytes > _MOST_WAITING_BYTES:
            self._try_oldest(topic)

    def hurry(self) -> None:
        self._wait_seconds = 0
        for topic in list(self._waiting):
            self._try_oldest(topic)

    def close(self) -> None:
        for waiting in self._waiting.values():
            if waiting.timer:
                waiting.timer.cancel()

    def _try_oldest(self, topic: str) -> None:
        waiting = self._waiting[topic]
        if waiting.timer:
            waiting.timer.cancel()
            waiting.timer = None
            oldest = unbundled(next(iter(waiting.entries.values())))
            self._publish(next(oldest), partial(self._tried, topic, list(waiting.entries), oldest))

    def _tried(self, topic: str, seqnos: list[int], rest_of_oldest: Iterable[Outgoing], result: PublishResult) -> None:
        """`seqnos` are those that were waiting when the oldest was published."""
        entries, is_routed = self._waiting.pop(topic).entries, result is not PublishResult.UNROUTABLE
        self._sampler.note(topic, is_routed)
        if is_routed:
            for seqno, outgoing in entries.items():
                self._send(seqno, list(rest_of_oldest if seqno == seqnos[0] else unbundled(outgoing)))
            return
        for seqno in list(entries)[len(seqnos) :]:
            self.add(seqno, entries[seqno])
        self._on_settled(seqnos)

    def _send(self, seqno: int, messages: list[Outgoing]) -> None:
        if not messages:
            self._on_settled([seqno])
            return
        self._unanswered[seqno] = len(messages)
        for message in messages:
            self._publish(message, partial(self._answered, seqno, message.key))

    def _answered(self, seqno: int, topic: str, result: PublishResult) -> None:
        """A rejected one is not sent again, since somebody else's full queue must not hold the partition up."""
        self._sampler.note(topic, result is not PublishResult.UNROUTABLE)
        self._unanswered[seqno] -= 1
        if not self._unanswered[seqno]:
            del self._unanswered[seqno]
            self._on_settled([seqno])
