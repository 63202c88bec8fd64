"""Takes a ring from whatever it is to what it should be, and empties its queues into the progress log in order.

A ring changes one binding at a time, is never left empty, and sends a key to several queues on the way.
But a new last place only takes keys, and losing the last place only moves its own. So within one *move*
every key passes through the queues in the same known order, and reading them in that order keeps each
key's own. Where the places are is not assumed: probes are sent through the ring to find out.
"""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from inturn.admin.resize.progress import ProgressLog
from inturn.broker import PublishResult
from inturn.broker.admin import BrokerAdmin
from inturn.machine import read_event, refusal
from inturn.partition.intake import PREFETCH
from inturn.partition.routing import forwarded
from inturn.wire.envelope import JSON, Delivery, Message, Properties, Target
from inturn.wire.stored import write_outgoing
from inturn.wire.submission import new_id
from inturn.wire.times import to_instant
from inturn_topology import Names, TopologyError, partition_of
from inturn_topology.plan import Binding
from inturn_topology.ring import probe_keys

_PROBE_HEADER = "x-inturn-survey"
# An owner that comes across one does nothing.
_HARMLESS = b'{"op":"stats"}'
# For a message that was routed just before a binding changed to reach its queue.
_IN_TRANSIT_SECONDS = 0.25
# An end mark goes out with each of these priorities, so that one is behind every message, whatever priority that has.
_END_RANKS = (0, 9)


class Move(NamedTuple):
    bind: list[int]
    unbind: list[int]
    key_path: list[int]
    """The order in which keys pass through the queues."""


def next_move(ring: list[int], partitions: int) -> Move | None:
    right = next((place for place, queue in enumerate(ring[:partitions]) if queue != place), None)
    keep = max(1, partitions if right is None else right)
    if len(ring) > keep:
        return Move([], ring[keep:][::-1], ring[::-1])
    if right == 0:
        return Move([0], ring, [*ring, 0])
    if len(ring) < partitions:
        return Move(list(range(len(ring), partitions)), [], list(range(partitions)))
    return None


class Rebinding:
    def __init__(self, admin: BrokerAdmin, progress: ProgressLog, names: Names, inbox: Target, queues: int) -> None:
        self._admin = admin
        self._progress = progress
        self._inbox = inbox
        self._queues = queues
        self._exchange = names.jobs if inbox == "jobs" else names.control
        self._queue: Callable[[int], str] = names.jobs_queue if inbox == "jobs" else names.control_queue

    async def run(self, partitions: int, on_progress: Callable[[str], object]) -> None:
        # The last move may be half made, and making it again does no harm.
        made = [
            Move(bind=bind, unbind=unbind, key_path=key_path)
            for inbox, bind, unbind, key_path in self._progress.of("move")
            if inbox == self._inbox
        ]
        move = made[-1] if made else Move([], [], [])
        while True:
            await self._make(move)
            on_progress(f'Taking the unread messages of "{self._exchange}"')
            ring = await self._probe_ring(move.key_path)
            following = next_move(ring, partitions)
            if following is None:
                return
            if following == move:
                raise self._foreign_binding()
            move = following
            # RabbitMQ keeps a binding and its place on the ring apart, and gives no place to one that it has.
            await self._make(Move([], [number for number in move.bind if number not in ring], []))
            await self._progress.write(("move", self._inbox, move.bind, move.unbind, move.key_path))
            on_progress(f'Rebinding "{self._exchange}"')

    async def _make(self, move: Move) -> None:
        for number in move.bind:
            await self._admin.bind(Binding(self._exchange, self._queue(number), "1"))
        for number in move.unbind:
            await self._admin.unbind(Binding(self._exchange, self._queue(number), "1"))
        if move.key_path:
            await asyncio.sleep(_IN_TRANSIT_SECONDS)

    async def _probe_ring(self, key_path: list[int]) -> list[int]:
        """Empty the queues of all that they hold now, and return those in the ring by place."""
        keys, properties = probe_keys(self._queues + 1), Properties(JSON, headers={_PROBE_HEADER: new_id()})
        results = await self._admin.publish([Message(self._exchange, key, _HARMLESS, properties) for key in keys])
        order = [number for number in range(self._queues) if number not in key_path] + key_path
        marks = [
            Message("", self._queue(number), _HARMLESS, properties, rank) for number in order for rank in _END_RANKS
        ]
        await self._admin.store(marks)
        landed = {key: number for number in order for key in await self._empty(number, properties)}
        if set(results) == {PublishResult.UNROUTABLE}:
            return []
        if len(landed) < len(keys):
            raise self._foreign_binding()
        ring = list(dict.fromkeys(landed[key] for key in keys))
        if any(landed[key] != ring[partition_of(key, len(ring))] for key in keys):
            raise self._foreign_binding()
        return ring

    async def _empty(self, number: int, ours: Properties) -> list[str]:
        """Move messages to the progress log up to this probe's end marks. Returns the probes among them."""
        queue, seen, marks, is_done = self._queue(number), [], 0, False
        async with self._admin.reading(queue, PREFETCH) as reader:
            while not is_done:
                window: list[Delivery] = []
                while not is_done and len(window) < PREFETCH:
                    for delivery in await reader.more():
                        window.append(delivery)
                        if delivery.properties.headers.get(_PROBE_HEADER) == ours.headers[_PROBE_HEADER]:
                            if delivery.key == queue:
                                marks += 1
                            else:
                                seen.append(delivery.key)
                            if is_done := marks == len(_END_RANKS):
                                break
                if taken := [each for each in window if _PROBE_HEADER not in each.properties.headers]:
                    records = [
                        (
                            "taken",
                            number,
                            write_outgoing(forwarded(each.key, each, self._inbox)),
                            each.fault,
                            self._refusal(each),
                        )
                        for each in taken
                    ]
                    await self._progress.write(*records)
                reader.channel.ack(window[-1].tag, multiple=True)
        return seen

    def _refusal(self, delivery: Delivery) -> str | None:
        """Once it is in a journal, nothing shows that a publisher may have sent it."""
        return (
            refusal(read_event(delivery, to_instant(datetime.now(UTC))), delivery)
            if self._inbox == "jobs" and delivery.is_routed
            else None
        )

    def _foreign_binding(self) -> TopologyError:
        return TopologyError(
            f'"{self._exchange}" has a binding that inturn did not make. In the management UI, remove those that '
            f'lead elsewhere than to "{self._exchange}.NN" or have another routing key than 1. Then run the same '
            "`inturn resize` again; nothing is lost meanwhile."
        )
