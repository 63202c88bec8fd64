"""Telling a queue that is full from one that has no leader. The broker rejects a channel's first message for both."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from inturn.broker import BrokerError, Session
from inturn.broker.admin import BrokerAdmin
from inturn.broker.errors import MessageRejected
from inturn.wire.envelope import Message
from inturn_topology import Names, partition_of

# Only a leader tells a queue's length. So one that has told it for this long, and rejected meanwhile, is full.
_SURE_AFTER_SECONDS = 0.5
_STALE_SECONDS = 2.0


class _Answers(NamedTuple):
    first: float
    last: float
    length: int


class FullQueues:
    def __init__(self, names: Names, session: Session) -> None:
        self._session = session
        self._names = names
        self._queue_of = {names.jobs: names.jobs_queue, names.control: names.control_queue}
        self._partitions = 0
        self._answers: dict[str, _Answers] = {}
        self._rejecting: set[str] = set()
        self._asking: asyncio.Task[None] | None = None

    def explain(self, message: Message) -> MessageRejected | None:
        """Call it at each rejection. None while trying again may help."""
        if message.exchange not in self._queue_of:
            return None
        if self._partitions:
            queue = self._queue_of[message.exchange](partition_of(message.key, self._partitions))
            self._rejecting.add(queue)
            if (answers := self._recent(queue)) and answers.last - answers.first >= _SURE_AFTER_SECONDS:
                return MessageRejected(
                    f'The queue "{queue}" is full at {answers.length:,} messages, as a policy limits its length. '
                    "Let workers read it, or raise the limit, and then send again with the same ids."
                )
        if self._asking is None or self._asking.done():
            self._asking = asyncio.create_task(self._ask())
        return None

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()

    def _recent(self, queue: str) -> _Answers | None:
        answers = self._answers.get(queue)
        return answers if answers and asyncio.get_running_loop().time() - answers.last < _STALE_SECONDS else None

    async def _ask(self) -> None:
        queues, self._rejecting = self._rejecting, set()
        with suppress(BrokerError):
            admin = BrokerAdmin(await self._session.link(), _STALE_SECONDS)
            if not any(map(self._recent, queues)):
                self._partitions = await admin.partitions(self._names)
            for queue, depth in (await admin.depths(queues)).items():
                now, earlier = asyncio.get_running_loop().time(), self._recent(queue)
                if depth.ready:
                    self._answers[queue] = _Answers(earlier.first if earlier else now, now, depth.ready)
                else:
                    self._answers.pop(queue, None)
