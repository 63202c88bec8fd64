"""Moves overflowed jobs to their new partitions, one lot at a time.

Each lot is copied, cut down to the jobs of each new partition. The old lots are left where they are, so this can be
run again; the new owners clear them away.
"""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from inturn.broker import BrokerError
from inturn.broker.admin import BrokerAdmin
from inturn.machine.state.overflow import pack_entry, read_summary, unpack_entry, write_summary
from inturn.wire.envelope import Delivery
from inturn.wire.journal import Change, JournalError
from inturn.wire.lots import lot_messages, read_from_lot, write_lot
from inturn.wire.parts import Joiner
from inturn_topology import Names, partition_of

LOT_CHANGES = ("overflow", "lot", "lot_job")


class _OldLot(NamedTuple):
    partition: int
    number: int


class _Copy(NamedTuple):
    partition: int
    lot_id: str
    places: list[int]


class LotMoves:
    def __init__(self, after: int) -> None:
        self._after = after
        self._numbers: dict[_OldLot, int] = {}
        # For each lot, the places of its jobs by their new partition.
        self._places: dict[_OldLot, dict[int, list[int]]] = {}
        # By old partition and lot id.
        self._copies: dict[int, dict[str, list[_Copy]]] = {}

    def take(self, source: int, change: Sequence[Any]) -> Iterator[tuple[int, Change]]:
        """What a change of an old snapshot becomes, each with its new partition."""
        match change:
            case ["overflow", key, entries]:
                partition, moved = partition_of(key, self._after), {}
                for job_id, packed in entries.items():
                    entry = unpack_entry(job_id, packed)
                    lot = _OldLot(source, entry.lot)
                    self._places.setdefault(lot, {}).setdefault(partition, []).append(entry.place)
                    moved[job_id] = pack_entry(entry._replace(lot=self._numbers.setdefault(lot, len(self._numbers))))
                yield partition, ("overflow", key, moved)
            case ["lot_job", number, place, key, job]:
                yield (
                    partition_of(key, self._after),
                    ("lot_job", self._numbers[_OldLot(source, number)], place, key, job),
                )
            case ["lot", number, fields]:
                lot, summary = _OldLot(source, number), read_summary(fields)
                new_id = blake2b(f"{source}.{summary.lot_id}.{self._after}".encode(), digest_size=10).hexdigest()
                copies = [_Copy(partition, new_id, places) for partition, places in self._places[lot].items()]
                self._copies.setdefault(source, {})[summary.lot_id] = copies
                for copy in copies:
                    kept = set(copy.places)
                    digests = [each if place in kept else "" for place, each in enumerate(summary.digests.split(" "))]
                    part = summary._replace(lot_id=new_id, digests=" ".join(digests))
                    yield copy.partition, ("lot", self._numbers[lot], write_summary(part))

    async def check(self, admin: BrokerAdmin, names: Names) -> None:
        """Raises unless the broker has every lot."""
        for source, copies in self._copies.items():
            async for _ in _lots_in(admin, names.overflow_queue(source), copies):
                pass

    async def copy(self, admin: BrokerAdmin, names: Names) -> None:
        for source, copies in self._copies.items():
            async for lot_id, content in _lots_in(admin, names.overflow_queue(source), copies):
                messages = []
                for copy in copies[lot_id]:
                    queue = names.overflow_queue(copy.partition)
                    messages += lot_messages(queue, copy.lot_id, _cut(content, copy.places))
                await admin.store(messages)


def _cut(content: bytes, places: list[int]) -> bytes:
    return write_lot({place: read_from_lot(lambda start, end: content[start:end], place) for place in places})


async def _lots_in(admin: BrokerAdmin, queue: str, lot_ids: Collection[str]) -> AsyncIterator[tuple[str, bytes]]:
    """The id and content of each. Nothing is acked."""
    answers: asyncio.Queue[Delivery | BrokerError | None] = asyncio.Queue()
    channel, unseen, joiner = await admin.link.channel(answers.put_nowait), set(lot_ids), Joiner()
    try:
        while unseen:
            channel.get(queue, answers.put_nowait)
            async with admin.time_limit(f'"{queue}" was not read'):
                answer = await answers.get()
            if isinstance(answer, BrokerError):
                raise answer
            if answer is None:
                raise JournalError(
                    f'Queued jobs are missing from "{queue}". Try again in a few minutes. If that queue was deleted or '
                    "purged, start a worker and cancel the jobs whose status says so."
                )
            if (lot_id := answer.properties.message_id) in unseen and lot_id and (whole := joiner.add(answer)):
                unseen.remove(lot_id)
                yield lot_id, whole.body
    finally:
        channel.close()
