"""The partitions that a worker owns or is in line for, on one connection."""

import asyncio
from collections.abc import Callable
from functools import partial

import structlog

from inturn.broker import BrokerError, BrokerRefused, Link, NotFound
from inturn.partition import Partition, Site
from inturn.partition.journal import Deposed
from inturn.wire.journal import JournalError
from inturn.worker.balance import share_of
from inturn.worker.fleet import Fleet

log = structlog.get_logger()

_PAUSE_SECONDS = 0.25


class Holdings:
    def __init__(self, site: Site, link: Link, fleet: Fleet, on_fatal: Callable[[Exception], None]) -> None:
        self.partitions: dict[int, Partition] = {}
        self.changed = asyncio.Event()
        self._site = site
        self._link = link
        self._fleet = fleet
        self._on_fatal = on_fatal
        self._resting: set[int] = set()
        self._share: set[int] | None = None
        self._leaving = self._closed = False

    @property
    def owned(self) -> list[int]:
        return sorted(number for number, partition in self.partitions.items() if partition.is_owned)

    @property
    def has_its_share(self) -> bool:
        return self._share is not None and self._share == set(self.owned)

    def rebalance(self) -> None:
        if self._closed:
            return
        worker = self._site.host.worker
        if self._leaving:
            self._share = set()
        elif self._fleet.has_listened:
            self._share = share_of(worker, self._fleet.ownership() | {worker: self.owned}, self._site.partitions)
        if self._share is not None:
            for number in self.partitions.keys() - self._share:
                self.partitions[number].leave()
            for number in sorted(self._share - self.partitions.keys() - self._resting):
                partition = self.partitions[number] = Partition(self._site, self._link, number, self.rebalance)
                partition.ended.add_done_callback(partial(self._ended, number))
        self._fleet.update(self.owned, self._leaving)
        self.changed.set()

    def leave(self) -> None:
        self._leaving = True
        self.rebalance()

    def close(self) -> None:
        self._closed = True
        for partition in self.partitions.values():
            partition.end(None)
        self._fleet.update([], self._leaving)

    def _ended(self, number: int, ended: asyncio.Future[Exception | None]) -> None:
        del self.partitions[number]
        if (reason := ended.result()) and not self._closed:
            self._explain(number, reason)
            self._resting.add(number)
            asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._rested, number)
        self.changed.set()
        self.rebalance()

    def _rested(self, number: int) -> None:
        self._resting.discard(number)
        self.rebalance()

    def _explain(self, number: int, reason: Exception) -> None:
        if isinstance(reason, JournalError):
            self._on_fatal(JournalError(f'Refusing the journal "{self._site.names.journal(number)}". {reason}'))
        elif isinstance(reason, NotFound):
            self._site.alert(
                f"queue_missing:{number}",
                f"Partition {number} has lost a queue or exchange ({reason}). It is being declared again; "
                "the jobs it held are lost, so submit them again. Then run `inturn doctor`.",
            )
            self._site.repair()
        elif isinstance(reason, BrokerRefused):
            self._site.alert("access_refused", f"{reason}. Give the worker's account the rights it needs.")
        elif isinstance(reason, Deposed):
            log.warning("partition_deposed", partition=number, reason=str(reason))
        elif isinstance(reason, BrokerError):
            log.debug("partition_lost", partition=number, reason=str(reason))
        else:
            log.error("partition_crashed", partition=number, exc_info=reason)
