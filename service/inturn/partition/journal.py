"""A partition's journal: a quorum queue whose active consumer is the partition's owner.

The owner publishes its changes there, and they are committed when they come back to it. It acks nothing
that a successor needs, so when its channel closes the broker hands the whole history to the next owner.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NoReturn, Protocol
from weakref import WeakKeyDictionary

from inturn.broker import Channel, Link, PublishResult
from inturn.machine import State
from inturn.partition.compaction import JournalSize
from inturn.partition.epochs import EMPTY, Epochs, epochs_of
from inturn.partition.history import Entry, History
from inturn.wire.envelope import Delivery, Message
from inturn.wire.journal import (
    FORMAT,
    REPAIR,
    Change,
    Header,
    JournalError,
    JournalUnreadable,
    cut,
    read_changes,
    read_entry,
    write_entry,
    write_lines,
)
from inturn.wire.limits import MB
from inturn.wire.scratch import Scratch
from inturn.wire.submission import new_id
from inturn_topology import Names

# The whole journal has to fit in the prefetch window, and AMQP allows none larger.
PREFETCH = 65_535
POKE_SECONDS = 1.0
# Without an echo for this long, the queue has probably gone to someone else.
SILENCE_SECONDS = 10.0
_RECHECK_SECONDS = 5.0
# In less time than this, no other process can have taken the journal over and left it again.
_UNINTERRUPTED_SECONDS = 0.5
# A message that is given back, and is overtaken by this many that were sent one after another, has been delayed.
ROUND_TRIPS = 5
# So many parts of a commit are under way at once. The rest are not written out until then.
_PARTS_IN_FLIGHT = 4
# Replay lets the event loop run after this many bytes.
_BYTES_PER_PASS = MB

_Parts = Iterator[tuple[bytes, bool]]


# By connection, how many entries of histories have come. Every echo on it has to wait behind those.
_history_read: WeakKeyDictionary[Link, int] = WeakKeyDictionary()


class Deposed(Exception):
    """This process may no longer be the owner. It must drop what it knows, and start over."""


class Troubles(Protocol):
    """What an operator has to hear of a journal."""

    def held(self, reason: JournalUnreadable) -> None:
        """Called every few seconds while the journal cannot be used."""

    def resolved(self) -> None: ...

    def deleted(self) -> None: ...


@dataclass(slots=True)
class _Writing:
    """An entry whose parts are on their way."""

    header: Header
    parts: _Parts
    sent: int = 0
    echoed: int = 0
    bytes: int = 0
    is_sent: bool = False


class Journal:
    def __init__(
        self,
        link: Link,
        names: Names,
        number: int,
        partitions: int,
        on_failure: Callable[[Exception], None],
        on_scratch_failure: Callable[[OSError], None] = lambda _: None,
    ) -> None:
        self.scratch = Scratch(on_scratch_failure)
        self.state = State(self.scratch.keep)
        self._link = link
        self._queue = names.journal(number)
        self._partitions = partitions
        self._fail = on_failure
        self._loop = asyncio.get_running_loop()
        self._channel: Channel | None = None
        self._epochs = Epochs(names, number)
        self._oldest_epoch = 0

        self._active = asyncio.Event()
        self._history: History | None = History(Scratch(on_scratch_failure))
        self._marker: str | None = None
        self._marker_returned = asyncio.Event()
        self._came_late = asyncio.Event()
        """An entry has come since the last marker."""
        self._is_held = False
        self._probes: dict[str, int] = {}
        """By id, the tags of the pokes that are to be given back, until they have come again."""

        self._head: Header | None = None
        self._commit: _Writing | None = None
        self._last_written = b""
        self._on_committed: Callable[[], None] = lambda: None
        self._silence = 0.0
        self._read_at_watch = 0
        self.confirming: Channel | None = None
        """A channel with confirms, for asking whether this epoch has been superseded."""
        self._sent_at = self._previous_sent_at = 0.0

        self._size = JournalSize(self.scratch, self._loop.time())
        self._snapshot: _Writing | None = None
        self._snapshot_base_tag = 0

    @property
    def is_active(self) -> bool:
        return self._active.is_set()

    @property
    def wants_compaction(self) -> bool:
        return self._snapshot is None and self._size.wants_compaction(self._loop.time())

    async def take_over(self, consumer: str, troubles: Troubles) -> None:
        """Wait to become the owner and to have the whole history, rebuild `state`, and open a new epoch."""
        history = await self.read(consumer)
        async with self._epochs.opened(self._link) as epochs:
            chain = await self._wait_for_chain(history, troubles)
            self._check_partitions(chain)
            try:
                await self.replay(chain)
            except JournalUnreadable as reason:
                await self._hold_for_good(reason, troubles)
            if not chain and await epochs.was_deleted():
                troubles.deleted()
            self._is_held = False
            troubles.resolved()
            epoch, parent = (chain[-1].header.epoch + 1, chain[-1].header.id) if chain else (1, "")
            self._head = Header("commit", parent, self._partitions, epoch, seq=-1)
            # Empty, and nothing is done on its strength: a rival that never learns it has lost can write one too.
            await self.commit_and_wait([])
            await epochs.supersede(epochs_of(chain))
        for tag in history.tags_outside(chain):
            self._ack(tag)
        self._oldest_epoch = min((entry.header.epoch for entry in history.entries.values()), default=0)

    async def forget_old_epochs(self) -> None:
        """Call it once work has begun, which need not wait for this."""
        await self._epochs.forget_before(self._oldest_epoch, self._link)

    async def read(self, consumer: str) -> History:
        """All that the broker delivers now, which may not be all that it holds."""
        history = self._history
        assert history is not None
        self._channel = await self._link.channel(self._fail)
        await self._channel.consume(self._queue, self._receive, name=consumer, prefetch=PREFETCH)
        await self._wait_until_active()
        await self._read_to_a_marker()
        return history

    async def require_latest(self, chain: list[Entry], epochs: Epochs) -> None:
        """Raises unless the chain, as read just now, reaches the journal's last epoch."""
        history = self._history
        assert history is not None
        if not chain and await epochs.may_lack_records() and (await self.delays_returns() or history.entries):
            # On record, since what is delayed comes no sooner once the policy has been removed.
            await epochs.supersede([EMPTY])
        await epochs.require_latest(chain)

    async def delays_returns(self) -> bool:
        """Call it after `read`. RabbitMQ can delay failed deliveries and returned ones apart."""
        assert self._channel is not None
        self._probes = probes = {new_id(): 0, new_id(): 0}
        for probe in probes:
            self._publish(Header("poke", probe))
        await self._read_to_a_marker()
        tags = list(probes.values())
        if len(tags) < 2 or not all(tags):
            raise Deposed("another process has read the journal")
        for tag, failed in zip(tags, (True, False), strict=True):
            await self._channel.give_back(tag, failed=failed)
        for _ in range(ROUND_TRIPS):
            await self._read_to_a_marker()
        self._probes = {}
        return bool(probes)

    async def replay(self, chain: list[Entry]) -> None:
        unpaused = 0
        last_of_format_1 = next((entry for entry in reversed(chain) if entry.header.format == 1), None)
        for entry in chain:
            size, messages = entry.size, len(entry.parts)
            try:
                for changes in read_changes(entry.take_parts()):
                    self.state.apply(changes)
                    if (unpaused := unpaused + size // messages) > _BYTES_PER_PASS:
                        unpaused = 0
                        await asyncio.sleep(0)
                if entry is last_of_format_1:
                    self.state.upgrade()
            except (ValueError, TypeError, LookupError, AttributeError) as error:
                raise JournalUnreadable(f"Entry {entry.header.position} cannot be replayed: {error!r}.") from error
            if entry.header.kind == "snapshot":
                self._size.snapshot_begun()
                self._size.snapshot_ended(size, self._loop.time())
            else:
                self._size.add(size, messages)

    def commit(self, changes: Sequence[Change], on_committed: Callable[[], None]) -> None:
        """Write one commit. `state` must be exactly as these changes leave it."""
        head = self._head
        assert head is not None and self._commit is None
        self._head = head = Header("commit", new_id(), self._partitions, head.epoch, head.seq + 1, head.id or None)
        self._on_committed, self._silence = on_committed, 0.0
        self._previous_sent_at, self._sent_at = self._sent_at, self._loop.time()
        if head.seq and self.wants_compaction:
            self._snapshot = _Writing(replace(head, kind="snapshot", parent=None), _parts_of(self.state.snapshot()))
            self._size.snapshot_begun()
        self._commit = commit = _Writing(head, _parts_of(iter(list(changes))))
        while not commit.is_sent and commit.sent < _PARTS_IN_FLIGHT:
            self._write_commit_part(commit)

    async def commit_and_wait(self, changes: Sequence[Change]) -> None:
        committed = asyncio.Event()
        self.commit(changes, committed.set)
        await committed.wait()

    def watch(self, seconds: float) -> None:
        """Call it every so many seconds. Counting calls keeps a stall of this process from looking like silence."""
        read_before, self._read_at_watch = self._read_at_watch, _history_read.get(self._link, 0)
        if self._read_at_watch != read_before:
            self._silence = 0.0
        elif (self._commit or self._snapshot or self._marker) and not self._link.blocked:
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
            await _wait(self._active, POKE_SECONDS)

    async def _read_to_a_marker(self) -> None:
        self._marker, self._silence = new_id(), 0.0
        self._marker_returned.clear()
        self._publish(Header("marker", self._marker))
        await self._marker_returned.wait()

    async def _wait_for_chain(self, history: History, troubles: Troubles) -> list[Entry]:
        # It stays the consumer meanwhile. Closing would have the broker delay again what has come so far.
        while True:
            try:
                chain = history.chain()
                await self.require_latest(chain, self._epochs)
            except JournalUnreadable as reason:
                self._is_held = True
                troubles.held(reason)
                await _wait(self._came_late, _RECHECK_SECONDS)
            else:
                if not self._came_late.is_set():
                    self._history = None
                    return chain
            await self._read_to_a_marker()

    async def _hold_for_good(self, reason: JournalUnreadable, troubles: Troubles) -> NoReturn:
        self._is_held = True
        while True:
            troubles.held(reason)
            await asyncio.sleep(_RECHECK_SECONDS)
            await self._read_to_a_marker()

    def _check_partitions(self, chain: list[Entry]) -> None:
        if chain and not chain[-1].header.partitions:
            raise JournalError("A resize is under way or was interrupted. Let it end, or run `inturn resize` again.")
        if chain and chain[-1].header.partitions != self._partitions:
            raise JournalError(
                f"It was written for {chain[-1].header.partitions} partitions, not {self._partitions}. "
                "Set that count in the code, or finish the `inturn resize` that was begun."
            )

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
        commit, snapshot = self._commit, self._snapshot
        if commit and delivery.body == self._last_written:
            self._commit_echoed(commit, delivery.tag)
            return
        header, payload = read_entry(delivery.body) or (Header("poke", ""), b"")
        if header.kind in ("poke", "marker"):
            self._take_poke(header, delivery)
        elif self._history:
            _history_read[self._link] = _history_read.get(self._link, 0) + 1
            self._history.add(header, payload, delivery.tag)
            self._came_late.set()
        elif commit and header.kind == "commit" and header.id == commit.header.id:
            self._commit_echoed(commit, delivery.tag)
        elif snapshot and header.kind == "snapshot" and header.id == snapshot.header.id:
            self._snapshot_echoed(snapshot)
        elif self._head is None or self._head.seq < 0 or header.position > self._head.position:
            raise Deposed("another process has written to the journal")
        elif header.format > FORMAT:
            raise Deposed("the journal has an entry in a newer format")
        else:
            # A deposed owner wrote this before it learned that. The next compaction removes it.
            self._size.add(len(payload), 1)

    def _take_poke(self, header: Header, delivery: Delivery) -> None:
        if header.id in self._probes and not delivery.redelivered:
            self._probes[header.id] = delivery.tag
            return
        self._probes.pop(header.id, None)
        self._ack(delivery.tag)
        if header.id == REPAIR and self._is_held:
            raise Deposed("`inturn repair` asked for the journal")
        if header.id == self._marker:
            if delivery.redelivered:
                raise Deposed("another process has read the journal")
            self._marker = None
            self._came_late.clear()
            self._marker_returned.set()

    def _write_commit_part(self, commit: _Writing) -> None:
        self._last_written = self._write_part(commit)
        if not (self._snapshot and self._snapshot.header.id == commit.header.id):
            self._size.add(len(self._last_written), 1)

    def _commit_echoed(self, commit: _Writing, tag: int) -> None:
        self._silence = 0.0
        commit.echoed += 1
        if not commit.is_sent:
            self._write_commit_part(commit)
        if commit.echoed < commit.sent:
            return
        if self.confirming and self._loop.time() - self._previous_sent_at > _UNINTERRUPTED_SECONDS:
            # The queue can drop a consumer in silence, and take it back later. If a policy then delays what its
            # successor has returned, nothing in the journal tells of that successor.
            self.confirming.publish(self._epochs.probe(commit.header.epoch), partial(self._epoch_probed, tag))
        else:
            self._end_commit(tag)

    def _epoch_probed(self, tag: int, result: PublishResult) -> None:
        try:
            if result is not PublishResult.UNROUTABLE:
                raise Deposed("another process has owned the journal meanwhile")
            self._end_commit(tag)
        except Exception as error:
            self._fail(error)

    def _end_commit(self, tag: int) -> None:
        if self._snapshot and not self._snapshot.sent:
            self._snapshot_base_tag = tag
            self._write_part(self._snapshot)
        self._commit, self._last_written = None, b""
        self._on_committed()

    def _snapshot_echoed(self, snapshot: _Writing) -> None:
        self._silence = 0.0
        if not snapshot.is_sent:
            # One at a time, so that commits go on between the parts.
            self._write_part(snapshot)
            return
        self._ack(self._snapshot_base_tag, multiple=True)
        self._size.snapshot_ended(snapshot.bytes, self._loop.time())
        self._snapshot = None

    def _write_part(self, entry: _Writing) -> bytes:
        payload, entry.is_sent = next(entry.parts)
        is_only_part = entry.is_sent and not entry.sent
        header = entry.header if is_only_part else replace(entry.header, part=entry.sent, last=entry.is_sent)
        entry.sent += 1
        entry.bytes += len(payload)
        return self._publish(header, payload)

    def _publish(self, header: Header, payload: bytes = b"") -> bytes:
        entry = write_entry(header, payload)
        if self._channel:
            self._channel.publish(Message("", self._queue, entry))
        return entry

    def _ack(self, tag: int, *, multiple: bool = False) -> None:
        if self._channel:
            self._channel.ack(tag, multiple=multiple)


def _parts_of(changes: Iterator[Change]) -> _Parts:
    return cut(write_lines(changes))


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
