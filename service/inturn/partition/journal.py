"""A partition's journal: a quorum queue whose active consumer is the partition's owner.

The owner publishes its changes there, and they are committed when they come back to it. It acks nothing
that a successor needs, so when its channel closes the broker hands the whole history to the next owner.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

from inturn.broker import Channel, Link
from inturn.machine import State
from inturn.partition.history import Entry, History
from inturn.wire.envelope import Delivery, Message
from inturn.wire.journal import (
    Change,
    Header,
    JournalError,
    cut,
    read_changes,
    read_entry,
    write_changes,
    write_entry,
)
from inturn.wire.limits import MB
from inturn.wire.submission import new_id

# The whole journal has to fit in the prefetch window, and AMQP allows none larger.
PREFETCH = 65_535
POKE_SECONDS = 1.0
# Without an echo for this long, the queue has probably gone to someone else.
SILENCE_SECONDS = 10.0

COMPACT_AFTER_BYTES = MB
COMPACT_AFTER_MESSAGES = 10_000
# A message that stays unacked keeps all the later Raft log on the broker's disk.
COMPACT_AFTER_SECONDS = 180.0
_CHANGES_PER_LINE = 500
_CHANGES_PER_PASS = 10_000


class Deposed(Exception):
    """This process may no longer be the owner. It must drop what it knows, and start over."""


@dataclass(slots=True)
class _Compaction:
    header: Header
    parts: Iterator[tuple[bytes, bool]]
    base_tag: int = 0
    sent: int = 0
    bytes: int = 0


class Journal:
    def __init__(self, link: Link, queue: str, partitions: int, on_failure: Callable[[Exception], None]) -> None:
        self.state = State()
        self._link = link
        self._queue = queue
        self._partitions = partitions
        self._fail = on_failure
        self._loop = asyncio.get_running_loop()
        self._channel: Channel | None = None

        self._active = asyncio.Event()
        self._marker: str | None = None
        self._history: History | None = History()
        self._replayed: asyncio.Future[History] = self._loop.create_future()

        self._head: Header | None = None
        self._parts_unechoed = 0
        self._last_written = b""
        self._on_committed: Callable[[], None] | None = None
        self._silence = 0.0

        self._compaction: _Compaction | None = None
        self._snapshot_bytes = self._bytes_since = self._messages_since = 0
        self._compacted_at = self._loop.time()

    @property
    def is_active(self) -> bool:
        return self._active.is_set()

    @property
    def is_writing(self) -> bool:
        return self._on_committed is not None

    @property
    def wants_compaction(self) -> bool:
        return self._compaction is None and (
            self._bytes_since > max(COMPACT_AFTER_BYTES, 2 * self._snapshot_bytes)
            or self._messages_since > COMPACT_AFTER_MESSAGES
            or (self._messages_since > 0 and self._loop.time() - self._compacted_at > COMPACT_AFTER_SECONDS)
        )

    async def take_over(self, consumer: str) -> None:
        """Wait to become the owner, rebuild `state`, and open a new epoch."""
        history = await self.read(consumer)
        chain = history.chain()
        if chain and not chain[-1].header.partitions:
            raise JournalError("A resize is under way or was interrupted. Let it end, or run `inturn resize` again.")
        if chain and chain[-1].header.partitions != self._partitions:
            raise JournalError(
                f"It was written for {chain[-1].header.partitions} partitions, not {self._partitions}. "
                "Set that count in the code, or finish the `inturn resize` that was begun."
            )
        await self.replay(chain)
        if self._head is None:
            self._head = Header("commit", "", self._partitions, epoch=1, seq=-1)
        else:
            self._head = replace(self._head, kind="commit", epoch=self._head.epoch + 1, seq=-1)
        # Empty, and nothing is done on its strength: a rival that never learns it has lost can write one too.
        await self.commit_and_wait([])
        for tag in history.tags_outside(chain):
            self._ack(tag)

    async def read(self, consumer: str) -> History:
        self._channel = await self._link.channel(self._fail)
        await self._channel.consume(self._queue, self._receive, name=consumer, prefetch=PREFETCH)
        await self._wait_until_active()
        self._marker = new_id()
        self._publish(Header("marker", self._marker))
        return await self._replayed

    async def replay(self, chain: list[Entry]) -> None:
        applied = 0
        last_of_format_1 = next((entry for entry in reversed(chain) if entry.header.format == 1), None)
        for entry in chain:
            self._head, messages, payload = entry.header, len(entry.parts), entry.take_payload()
            if entry.header.kind == "snapshot":
                self._snapshot_bytes = len(payload)
            else:
                self._count(len(payload), messages)
            try:
                for changes in read_changes(payload):
                    self.state.apply(changes)
                    if (applied := applied + len(changes)) > _CHANGES_PER_PASS:
                        applied = 0
                        await asyncio.sleep(0)
                if entry is last_of_format_1:
                    self.state.upgrade()
            except (ValueError, TypeError, LookupError, AttributeError) as error:
                raise JournalError(f"Entry {entry.header.position} cannot be replayed: {error!r}.") from error

    def commit(self, changes: Sequence[Change], on_committed: Callable[[], None]) -> None:
        """Write one commit. `state` must be exactly as these changes leave it."""
        head = self._head
        assert head is not None and not self.is_writing
        self._head = head = Header("commit", new_id(), self._partitions, head.epoch, head.seq + 1, head.id or None)
        self._on_committed, self._silence = on_committed, 0.0
        for part, (payload, last) in enumerate(cut([write_changes(changes)])):
            header = head if last and not part else replace(head, part=part, last=last)
            self._last_written = self._publish(header, payload)
            self._parts_unechoed += 1
            self._count(len(payload), 1)
        if head.seq and self.wants_compaction:
            self._compaction = _Compaction(replace(head, kind="snapshot", parent=None), _parts_of(self.state))
            self._bytes_since = self._messages_since = 0

    async def commit_and_wait(self, changes: Sequence[Change]) -> None:
        committed = asyncio.Event()
        self.commit(changes, committed.set)
        await committed.wait()

    def watch(self, seconds: float) -> None:
        """Call it every so many seconds. Counting calls keeps a stall of this process from looking like silence."""
        expecting = self.is_writing or self._compaction or (self._marker and self._history)
        if expecting and not self._link.blocked:
            self._silence += seconds
            if self._silence > SILENCE_SECONDS:
                self._fail(Deposed("the journal has stopped answering"))

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    async def _wait_until_active(self) -> None:
        # Only a delivery says that this consumer is the active one. A marker sent sooner could be
        # delivered to, and then returned by, the last owner, with commits of its own behind it.
        while not self._active.is_set():
            if not self._link.blocked:
                self._publish(Header("poke", ""))
            with suppress(TimeoutError):
                async with asyncio.timeout(POKE_SECONDS):
                    await self._active.wait()

    def _receive(self, deliveries: list[Delivery]) -> None:
        self._active.set()
        try:
            for delivery in deliveries:
                self._take(delivery)
        except Exception as error:
            self._fail(error)

    def _take(self, delivery: Delivery) -> None:
        if delivery.redelivered and self._history is None:
            raise Deposed("the journal was delivered again")
        if self._on_committed and delivery.body == self._last_written:
            self._commit_echoed(delivery.tag)
            return
        header, payload = read_entry(delivery.body) or (Header("poke", ""), b"")
        if header.kind in ("poke", "marker"):
            self._ack(delivery.tag)
            if self._history and header.id == self._marker:
                self._replayed.set_result(self._history)
                self._history = None
        elif self._history:
            self._silence = 0.0
            self._history.add(header, payload, delivery.tag)
        elif header.kind == "commit" and self.is_writing and self._head and header.id == self._head.id:
            self._commit_echoed(delivery.tag)
        elif self._compaction and header.kind == "snapshot" and header.id == self._compaction.header.id:
            self._snapshot_echoed(self._compaction, header)
        elif self._head is None or self._head.seq < 0 or header.position > self._head.position:
            raise Deposed("another process has written to the journal")
        else:
            # A deposed owner wrote this before it learned that. The next compaction removes it.
            self._count(len(payload), 1)

    def _commit_echoed(self, tag: int) -> None:
        self._silence = 0.0
        self._parts_unechoed -= 1
        if self._parts_unechoed or self._on_committed is None:
            return
        if self._compaction and not self._compaction.base_tag:
            self._compaction.base_tag = tag
            self._write_snapshot_part(self._compaction)
        on_committed, self._on_committed, self._last_written = self._on_committed, None, b""
        on_committed()

    def _write_snapshot_part(self, compaction: _Compaction) -> None:
        # One at a time, so that commits go on between the parts.
        payload, last = next(compaction.parts)
        self._publish(replace(compaction.header, part=compaction.sent, last=last), payload)
        compaction.sent += 1
        compaction.bytes += len(payload)

    def _snapshot_echoed(self, compaction: _Compaction, header: Header) -> None:
        self._silence = 0.0
        if not header.last:
            self._write_snapshot_part(compaction)
            return
        self._ack(compaction.base_tag, multiple=True)
        self._snapshot_bytes, self._compacted_at, self._compaction = compaction.bytes, self._loop.time(), None

    def _count(self, size: int, messages: int) -> None:
        self._bytes_since += size
        self._messages_since += messages

    def _publish(self, header: Header, payload: bytes = b"") -> bytes:
        entry = write_entry(header, payload)
        if self._channel:
            self._channel.publish(Message("", self._queue, entry))
        return entry

    def _ack(self, tag: int, *, multiple: bool = False) -> None:
        if self._channel:
            self._channel.ack(tag, multiple=multiple)


def _parts_of(state: State) -> Iterator[tuple[bytes, bool]]:
    changes = state.snapshot()
    return cut(map(write_changes, iter(lambda: list(islice(changes, _CHANGES_PER_LINE)), [])))
