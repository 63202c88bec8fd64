"""The partitions that a worker owns or waits to own, on one connection."""

import asyncio
from collections.abc import Callable
from functools import partial

import structlog

from inturn.broker import BrokerError, BrokerRefused, Link, MessageTooLarge, NotFound
from inturn.machine import Take
from inturn.partition import Partition, PartitionContext
from inturn.partition.journal import Deposed
from inturn.wire.journal import JournalError
from inturn.wire.parts import SMALLEST_SIZE_LIMIT
from inturn.worker.balance import share_of
from inturn.worker.peers import Peers

log = structlog.get_logger()

_BACKOFF_SECONDS = 0.25


class OwnedPartitions:
    def __init__(
        self, context: PartitionContext, link: Link, peers: Peers, on_fatal: Callable[[Exception], None]
    ) -> None:
        self.partitions: dict[int, Partition] = {}
        self.changed = asyncio.Event()
        self._context = context
        self._link = link
        self._peers = peers
        self._on_fatal = on_fatal
        self._backing_off: set[int] = set()
        self._share: set[int] | None = None
        self._leaving = self._closed = False

    @property
    def owned(self) -> list[int]:
        return sorted(number for number, partition in self.partitions.items() if partition.is_owned)

    @property
    def held(self) -> dict[int, str]:
        """Why each of the owned partitions that cannot work does not."""
        return {number: each.troubles.hold for number, each in self.partitions.items() if each.troubles.hold}

    @property
    def has_its_share(self) -> bool:
        return self._share is not None and self._share == set(self.owned)

    def rebalance(self) -> None:
        if self._closed:
            return
        worker = self._context.worker.id
        if self._leaving:
            self._share = set()
        elif self._peers.has_listened:
            self._share = share_of(worker, self._peers.standings(self.owned), self._context.partitions)
        if self._share is not None:
            for number in self.partitions.keys() - self._share:
                self.partitions[number].leave()
            for number in sorted(self._share - self.partitions.keys() - self._backing_off):
                partition = self.partitions[number] = Partition(self._context, self._link, number, self.rebalance)
                partition.ended.add_done_callback(partial(self._ended, number))
        self._peers.update(self.owned, self._leaving)
        self.changed.set()

    def give(self, take: Take) -> bool:
        return take.partition in self.partitions and self.partitions[take.partition].give(take)

    def leave(self) -> None:
        self._leaving = True
        self.rebalance()

    def close(self) -> None:
        self._closed = True
        for partition in self.partitions.values():
            partition.end(None)
        self._peers.update([], self._leaving)

    def _ended(self, number: int, ended: asyncio.Future[Exception | None]) -> None:
        del self.partitions[number]
        if (reason := ended.result()) and not self._closed:
            self._report_loss(number, reason)
            self._backing_off.add(number)
            asyncio.get_running_loop().call_later(_BACKOFF_SECONDS, self._try_again, number)
        self.changed.set()
        self.rebalance()

    def _try_again(self, number: int) -> None:
        self._backing_off.discard(number)
        self.rebalance()

    def _report_loss(self, number: int, reason: Exception) -> None:
        if isinstance(reason, JournalError):
            self._on_fatal(JournalError(f'Refusing the journal "{self._context.names.journal(number)}". {reason}'))
        elif isinstance(reason, NotFound):
            # An exchange holds nothing, and a job that is submitted again under a new id runs twice.
            loss = "" if "no exchange" in str(reason) else "; the jobs it held are lost, so submit them again"
            self._context.alert(
                f"queue_missing:{number}",
                f"Partition {number} has lost a queue or exchange ({reason}). It is being declared again{loss}. "
                "Then run `inturn doctor`.",
            )
            self._context.repair()
        elif isinstance(reason, MessageTooLarge):
            self._context.alert(
                "size_limit_too_low",
                f"The broker refused a message of partition {number}: {reason}. It is kept and tried again. "
                f"If this recurs, set the broker's max_message_size to {SMALLEST_SIZE_LIMIT} or more.",
            )
        elif isinstance(reason, BrokerRefused):
            self._context.alert("access_refused", f"{reason}. Give the worker's account the rights it needs.")
        elif isinstance(reason, Deposed):
            log.warning("partition_deposed", partition=number, reason=str(reason))
        elif isinstance(reason, BrokerError):
            log.debug("partition_lost", partition=number, reason=str(reason))
        else:
            log.error("partition_crashed", partition=number, exc_info=reason)
