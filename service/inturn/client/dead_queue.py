"""Reading the dead queue without disturbing it.

A quorum queue puts returned messages behind those that were returned earlier and not taken again. So
order holds only if every reader takes all of those, and gives them back at once: there is one reader at
a time, each has the same window, and it ends by closing its channel, never with a nack or a cancel.

That one channel makes picking letters out cost the broker a walk past all older ones that stay. Several
channels would be quicker, but a lost connection gives their letters back in any order.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from inturn.broker.admin import BrokerAdmin
from inturn.client.letters import DeadLetter, read_letter
from inturn.wire.envelope import Delivery

# The largest prefetch there is. Never to be lowered.
WINDOW = 65_535
_BATCH = 500

Batch = list[tuple[DeadLetter, Delivery]]
# Returns the letters to remove.
Visit = Callable[[Batch], Awaitable[Batch]]


class Tour(NamedTuple):
    total: int
    unseen: int


class DeadQueue:
    """Its user holds the lock."""

    def __init__(self, admin: BrokerAdmin, queue: str) -> None:
        self._admin = admin
        self._queue = queue

    async def tour(self, visit: Visit) -> Tour:
        """Show `visit` the letters that are there now, oldest first."""
        tour, removed = await self._once(visit)
        gone, left = set(removed), tour.total

        async def again(batch: Batch) -> Batch:
            return [(letter, delivery) for letter, delivery in batch if letter.ref in gone]

        # Nothing confirms an ack, and a busy channel drops its last ones when it closes.
        while removed and await self._admin.wait_until_unread(self._queue) > left - len(removed):
            (left, _), removed = await self._once(again)
        return tour

    async def _once(self, visit: Visit) -> tuple[Tour, list[str]]:
        total, seen = await self._admin.wait_until_unread(self._queue), 0
        removed: list[str] = []
        if total:
            async with self._admin.reading(self._queue, WINDOW) as reader:
                while seen < min(total, WINDOW + len(removed)):
                    deliveries = (await reader.more())[: total - seen]
                    seen += len(deliveries)
                    for start in range(0, len(deliveries), _BATCH):
                        batch = [(read_letter(each), each) for each in deliveries[start : start + _BATCH]]
                        if chosen := await visit(batch):
                            await reader.remove([delivery.tag for _, delivery in chosen])
                            removed += (letter.ref for letter, _ in chosen)
                        await asyncio.sleep(0)
        return Tour(total, total - seen), removed
