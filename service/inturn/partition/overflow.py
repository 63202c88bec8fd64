"""A partition's overflow queue: storing lots there, and fetching them when the machine asks for a job in one.

A queue gives its messages only in order, so the lots ahead of a wanted one are fetched too. They wait in the message
buffer, unacked, and so go back to the queue when the channel closes. A lot is acked only after a commit in which the
machine no longer needs it. That commit also proves that this is still the owner, and the lot no successor's.
"""

import asyncio
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from inturn.broker import Channel, PublishResult
from inturn.machine import LotToStore
from inturn.partition.buffer import Buffered
from inturn.partition.context import PartitionContext
from inturn.partition.sizes import publish_parts
from inturn.wire.envelope import Delivery
from inturn.wire.limits import MB
from inturn.wire.lots import LOT_BYTES, lot_messages, read_from_lot
from inturn.wire.parts import read_label
from inturn.wire.submission import Job

_RETRY_SECONDS = 1.0
# A commit waits this long for large lots to be confirmed, which spares the journal their bodies.
_COMMIT_WAIT_SECONDS = 0.5
# A deposed owner on a frozen node can keep its lots for over a minute.
MISSING_SECONDS = 120.0
# An unacked lot keeps all the later Raft log on the broker's disk. After this much it is published anew.
RENEW_AFTER_BYTES = 256 * MB


class LotUser(Protocol):
    @property
    def lot_ids(self) -> Set[str]: ...

    def lot_stored(self, lot: LotToStore) -> None: ...

    def lot_fetched(self, lot_id: str) -> None: ...


@dataclass(slots=True)
class _Held:
    content: Buffered
    tags: list[int]
    fetched_before: int
    """The bytes that had been fetched by then."""


@dataclass(slots=True)
class _Incomplete:
    parts: dict[int, Buffered] = field(default_factory=dict)
    tags: list[int] = field(default_factory=list)


class OverflowQueue:
    def __init__(self, context: PartitionContext, number: int, on_news: Callable[[], None]) -> None:
        self._context = context
        self._number = number
        self._queue = context.names.overflow_queue(number)
        self._on_news = on_news
        self._loop = asyncio.get_running_loop()
        self._channel: Channel | None = None
        self._machine: LotUser

        self._writing: dict[str, int] = {}
        self._hold_commits_until = 0.0
        self._held: dict[str, _Held] = {}
        self._incomplete: dict[str, _Incomplete] = {}
        self._fetched_bytes = 0
        # Each lot that the machine has asked for, and since when the broker has not had it.
        self._wanted: dict[str, float | None] = {}
        # The id of the lot that came last, until a job is read from it.
        self._last_fetched: str | None = None
        self._reads_ahead = self._is_fetching = False
        self._may_hold_more = True
        self._maybe_unneeded: set[str] = set()

    def open(self, channel: Channel, machine: LotUser) -> None:
        self._channel, self._machine = channel, machine

    def close(self) -> None:
        self._channel = None
        self._held.clear()
        self._incomplete.clear()

    @property
    def holds_up_commit(self) -> bool:
        return sum(self._writing.values()) > 2 * LOT_BYTES and self._loop.time() < self._hold_commits_until

    @property
    def owes_an_ack(self) -> bool:
        return bool(self._maybe_unneeded)

    def store(self, lot: LotToStore) -> None:
        if self._channel:
            self._writing[lot.summary.lot_id] = len(lot.content)
            parts = lot_messages(self._queue, lot.summary.lot_id, lot.content)
            publish_parts(self._channel, parts, partial(self._settle, lot))

    def read(self, lot_id: str, place: int) -> Job | None:
        if (held := self._held.get(lot_id)) is None:
            if lot_id not in self._wanted:
                self._wanted[lot_id] = None
                self._fetch()
            return None
        if lot_id == self._last_fetched:
            # The next lot is likely to be wanted soon.
            self._last_fetched, self._reads_ahead = None, self._context.buffer.has_memory
            self._fetch()
        return read_from_lot(held.content.read, place).job

    def is_missing(self, lot_id: str) -> bool:
        return self._wanted.get(lot_id) is not None

    def take_unneeded(self, dropped: Iterable[str]) -> list[int]:
        """Call it for each commit. Returns the tags to ack once that is in the journal."""
        self._hold_commits_until = self._loop.time() + _COMMIT_WAIT_SECONDS
        candidates, self._maybe_unneeded = self._maybe_unneeded.union(dropped), set()
        unneeded = [lot_id for lot_id in sorted(candidates) if not self._is_needed(lot_id)]
        fetched = [lots.pop(lot_id, None) for lot_id in unneeded for lots in (self._held, self._incomplete)]
        return [tag for lot in fetched if lot for tag in lot.tags]

    def ack(self, tags: Iterable[int]) -> None:
        for tag in tags:
            if self._channel:
                self._channel.ack(tag)

    def sweep(self) -> None:
        for lot_id in [lot_id for lot_id in self._wanted if not self._is_needed(lot_id)]:
            del self._wanted[lot_id]
            self._machine.lot_fetched(lot_id)
        late = self._loop.time() - MISSING_SECONDS
        if any(since is not None and since < late for since in self._wanted.values()):
            self._context.alert(
                f"overflow_missing:{self._number}",
                f'Queued jobs are missing from "{self._queue}", and hold up their keys. If that queue was deleted or '
                "purged, cancel the jobs whose status says so, and submit them again.",
            )
        self._renew_oldest()
        self._fetch()

    def _is_needed(self, lot_id: str) -> bool:
        return lot_id in self._machine.lot_ids or lot_id in self._writing

    def _settle(self, lot: LotToStore, result: PublishResult) -> None:
        if result is PublishResult.CONFIRMED:
            self._may_hold_more = True
            del self._writing[lot.summary.lot_id]
            self._machine.lot_stored(lot)
            if lot.summary.lot_id in self._held or lot.summary.lot_id in self._incomplete:
                self._maybe_unneeded.add(lot.summary.lot_id)
            self._on_news()
            return
        if result is PublishResult.UNROUTABLE:
            self._context.repair()
        self._context.alert(
            "publish_rejected",
            f'"{self._queue}" takes no messages. They are kept and tried again. Run `inturn doctor`.',
        )
        self._loop.call_later(_RETRY_SECONDS, self.store, lot)

    def _fetch(self) -> None:
        if self._is_fetching or not self._channel or self._context.buffer.is_exhausted:
            return
        # Once every needed lot is at hand, whatever else the queue holds can be cleared away.
        is_clearing = self._may_hold_more and self._machine.lot_ids <= self._held.keys()
        if self._wanted or self._reads_ahead or is_clearing:
            self._is_fetching, self._reads_ahead, self._may_hold_more = True, False, False
            self._channel.get(self._queue, partial(self._receive, list(self._wanted)))

    def _receive(self, asked_for: list[str], delivery: Delivery | None) -> None:
        self._is_fetching = False
        if delivery is None:
            for lot_id in asked_for:
                if self._wanted.get(lot_id, 0.0) is None:
                    self._wanted[lot_id] = self._loop.time()
                    self._machine.lot_fetched(lot_id)
        else:
            self._hold(delivery)
        if delivery or None in self._wanted.values():
            self._fetch()
        self._on_news()

    def _hold(self, delivery: Delivery) -> None:
        lot_id, self._may_hold_more = delivery.properties.message_id or "", True
        is_needed = self._is_needed(lot_id)
        if lot_id in self._held:
            self._held[lot_id].tags.append(delivery.tag)
        elif not is_needed:
            self._held[lot_id] = _Held(self._context.buffer.put(b""), [delivery.tag], self._fetched_bytes)
        else:
            self._join(lot_id, delivery)
        self._fetched_bytes += len(delivery.body)
        if lot_id not in self._held:
            return
        if is_needed:
            self._last_fetched = lot_id
        else:
            self._maybe_unneeded.add(lot_id)
        if lot_id in self._wanted:
            del self._wanted[lot_id]
            self._machine.lot_fetched(lot_id)

    def _join(self, lot_id: str, delivery: Delivery) -> None:
        """Hold the lot once it is whole. Parts may come twice, and between those of other lots."""
        put, label = self._context.buffer.put, read_label(delivery.properties.headers)
        if label is None:
            self._held[lot_id] = _Held(put(delivery.body), [delivery.tag], self._fetched_bytes)
            return
        lot = self._incomplete.setdefault(lot_id, _Incomplete())
        lot.parts[label.number] = put(delivery.body)
        lot.tags.append(delivery.tag)
        if len(lot.parts) == label.total:
            del self._incomplete[lot_id]
            content = b"".join([lot.parts[number].read() for number in sorted(lot.parts)])
            self._held[lot_id] = _Held(put(content), lot.tags, self._fetched_bytes)

    def _renew_oldest(self) -> None:
        if self._fetched_bytes < RENEW_AFTER_BYTES:
            return
        # What has come and gone since the oldest pays for copying all that is held.
        held_bytes = sum(held.content.size for held in self._held.values())
        copied = 0
        for lot_id, held in list(self._held.items()):
            if copied > 4 * MB or self._fetched_bytes - held.fetched_before < RENEW_AFTER_BYTES + 3 * held_bytes:
                return
            if self._channel and lot_id in self._machine.lot_ids:
                copied += held.content.size
                parts = lot_messages(self._queue, lot_id, self._held.pop(lot_id).content.read())
                publish_parts(self._channel, parts, partial(self._renewed, lot_id, held))

    def _renewed(self, lot_id: str, old: _Held, result: PublishResult) -> None:
        self._may_hold_more = True
        if result is PublishResult.CONFIRMED:
            self.ack(old.tags)
        elif lot_id in self._held:
            self._held[lot_id].tags += old.tags
        else:
            self._held[lot_id] = old
            self._maybe_unneeded.add(lot_id)
            self._wanted.pop(lot_id, None)
            self._machine.lot_fetched(lot_id)
            self._on_news()
