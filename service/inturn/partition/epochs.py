"""Which of a journal's epochs have been superseded, recorded outside the journal's own messages.

A history can look whole and yet be an old one, or none: the queue was purged, or the broker delays the rest. So
before an owner acts it binds `<app>.epochs` to the journal, with the key of the epoch that it has read. A successor
publishes with the key of the epoch at which its own reading ends. If that is routed, it has not seen everything.

An epoch's entries are returned to the queue together, so a delay holds back all of them or none.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from typing import Self

from inturn.broker import BrokerError, Channel, Link, PublishResult
from inturn.partition.history import Entry
from inturn.wire.envelope import Message
from inturn.wire.journal import Header, JournalUnreadable, write_entry
from inturn_topology import Names
from inturn_topology.plan import all_epochs_recorded

EMPTY = -1
"""The epoch of a journal with no entry."""

# An epoch that was not among those read may only have been delayed, so this many more keep their bindings.
KEPT_EPOCHS = 100

_POKE = write_entry(Header("poke", ""))
# With no address to answer to, a partition does nothing about it.
_HARMLESS_REQUEST = b'{"op":"stats"}'


def epochs_of(entries: Iterable[Entry]) -> set[int]:
    return {EMPTY, *(entry.header.epoch for entry in entries)}


class Epochs:
    _channel: Channel

    def __init__(self, names: Names, partition: int) -> None:
        self._names = names
        self._partition = partition
        self._journal = names.journal(partition)
        self._results: asyncio.Queue[tuple[str, PublishResult] | BrokerError] = asyncio.Queue()
        self._superseded: set[int] = set()

    @asynccontextmanager
    async def opened(self, link: Link) -> AsyncIterator[Self]:
        self._results = asyncio.Queue()
        self._channel = await link.channel(self._results.put_nowait, confirms=True)
        try:
            yield self
        finally:
            self._channel.close()

    async def superseded(self, epochs: Collection[int]) -> set[int]:
        """Those of them that are."""
        routed = await self._routed([self._key(epoch) for epoch in epochs], _POKE)
        found = {epoch for epoch in epochs if self._key(epoch) in routed}
        self._superseded |= found
        return found

    def probe(self, epoch: int) -> Message:
        """It is routed only if that epoch has been superseded."""
        return Message(self._names.epochs, self._key(epoch), _POKE)

    async def require_latest(self, chain: list[Entry]) -> None:
        if (chain[-1].header.epoch if chain else EMPTY) in await self.superseded(epochs_of(chain)):
            raise JournalUnreadable(
                "Its latest entries are missing." if chain else "It is empty, though it has had a history."
            )

    async def was_deleted(self) -> bool:
        """For a journal that looks new. A queue's bindings go with it, so one to the control queue tells."""
        return bool(await self._routed([self._key("used")], _HARMLESS_REQUEST))

    async def may_lack_records(self) -> bool:
        """Whether the journal can have a history of which no binding tells, as one that 0.1.0 wrote."""
        keys = [all_epochs_recorded(self._names).key, self._key("used")]
        return not await self._routed(keys, _HARMLESS_REQUEST)

    async def supersede(self, epochs: Collection[int]) -> None:
        """Call it only once an entry of a later epoch is in the journal, or may be."""
        for epoch in sorted(set(epochs) - self._superseded):
            await self._channel.bind(self._names.epochs, self._key(epoch), self._journal)
            if epoch == EMPTY:
                control = self._names.control_queue(self._partition)
                await self._channel.bind(self._names.epochs, self._key("used"), control)
            self._superseded.add(epoch)

    async def forget_before(self, oldest: int, link: Link) -> None:
        """Remove the bindings of epochs that have left the journal, whose oldest that was read is this one."""
        first = kept = oldest - KEPT_EPOCHS
        if kept <= 1:
            return
        async with self.opened(link):
            while first > 0 and await self.superseded([first - 1]):
                first -= 1
            for epoch in range(first, kept):
                await self._channel.unbind(self._names.epochs, self._key(epoch), self._journal)

    def _key(self, epoch: int | str) -> str:
        return f"{self._partition:02}.{'empty' if epoch == EMPTY else epoch}"

    async def _routed(self, keys: list[str], body: bytes) -> set[str]:
        routed, results = set(), self._results
        for key in keys:
            message = Message(self._names.epochs, key, body)
            self._channel.publish(message, lambda result, key=key: results.put_nowait((key, result)))  # type: ignore[misc]
        for _ in keys:
            answer = await results.get()
            if isinstance(answer, BrokerError):
                raise answer
            key, result = answer
            if result is not PublishResult.UNROUTABLE:
                routed.add(key)
        return routed
