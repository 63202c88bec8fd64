"""The part of `Client` that looks at dead letters, retries and drops them, and counts what waits in the broker."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from datetime import datetime
from typing import TypedDict, Unpack

from pydantic import BaseModel, Field

from inturn.broker import NotFound
from inturn.broker.admin import BrokerAdmin
from inturn.client.base import ClientBase
from inturn.client.dead_queue import Batch, DeadQueue
from inturn.client.errors import AppNotFound
from inturn.client.letters import (
    DeadFilter,
    DeadLetter,
    DeadLetterPage,
    DeadLetterReport,
    Skipped,
    objection_to_retry,
    write_retry,
)
from inturn.wire.errors import InvalidRequest
from inturn.wire.fields import validated
from inturn_topology import RUNGS

_RECOUNT_MS = 60_000


class Filters(TypedDict, total=False):
    """See `DeadFilter`."""

    key: str | int | None
    id: str | int | None
    job: str | None
    reason: str | None
    since: datetime | str | None
    before: datetime | str | None
    refs: Collection[str] | None


class Backlog(BaseModel):
    """Messages in the broker that no worker has been handed yet."""

    jobs: int
    control: int = Field(description="Requests, callbacks and urgent jobs.")
    delayed: int = Field(description="Bodies of delayed jobs in the delay queues.")
    dead: int
    partitions: list[int] = Field(description="`jobs`, by partition.")
    missing: list[str] = Field(description="Queues that should exist and do not.")


class DeadLetters(ClientBase):
    _partitions = _counted_at = _dead = 0

    async def dead_letters(self, *, limit: int = 100, offset: int = 0, **filters: Unpack[Filters]) -> DeadLetterPage:
        """A page of the dead letters that pass the filters. It reads the whole queue, so do not poll it."""
        if limit < 0 or offset < 0:
            raise InvalidRequest('"limit" and "offset" cannot be negative.', "limit" if limit < 0 else "offset")
        wanted, matched = validated(DeadFilter, filters), 0
        letters: list[DeadLetter] = []

        async def collect(batch: Batch) -> Batch:
            nonlocal matched
            for letter, _ in batch:
                if wanted.passes(letter):
                    if offset <= matched < offset + limit:
                        letters.append(letter)
                    matched += 1
            return []

        async with self._dead_queue() as queue:
            total, unseen = await queue.tour(collect)
        return DeadLetterPage(letters=letters, matched=matched, total=total, unseen=unseen)

    async def retry_dead(
        self, *, resume: bool = False, dry_run: bool = False, **filters: Unpack[Filters]
    ) -> DeadLetterReport:
        """Retry every dead letter that passes the filters, oldest first. With no filter, that is all of them."""
        return await self._remove(validated(DeadFilter, filters), retry=True, resume=resume, dry_run=dry_run)

    async def drop_dead(self, *, dry_run: bool = False, **filters: Unpack[Filters]) -> DeadLetterReport:
        """Delete every dead letter that passes the filters. With no filter, that is all of them."""
        return await self._remove(validated(DeadFilter, filters), retry=False, resume=False, dry_run=dry_run)

    async def backlog(self) -> Backlog:
        """Counts from the broker itself. It needs no worker, and is cheap however much waits."""
        admin, names = await self._admin(), self.names
        if not self._partitions or self.clock() - self._counted_at > _RECOUNT_MS:
            self._partitions, self._counted_at = await admin.partitions(names), self.clock()
        if not self._partitions:
            raise AppNotFound(self.app)
        jobs = [names.jobs_queue(number) for number in range(self._partitions)]
        control = [names.control_queue(number) for number in range(self._partitions)]
        rungs = [names.rung(seconds) for seconds in RUNGS]
        queues = [*jobs, *control, *rungs, names.dead]
        depths = await admin.depths(queues)
        ready = {queue: depths[queue].ready if queue in depths else 0 for queue in queues}
        missing = [queue for queue in queues if queue not in depths]
        if missing:
            self._partitions = 0
        # Whoever is looking at the letters holds them for that moment, and the broker then counts none.
        is_read = names.dead in depths and depths[names.dead].consumers
        self._dead = max(self._dead, ready[names.dead]) if is_read else ready[names.dead]
        return Backlog(
            jobs=sum(ready[queue] for queue in jobs),
            control=sum(ready[queue] for queue in control),
            delayed=sum(ready[queue] for queue in rungs),
            dead=self._dead,
            partitions=[ready[queue] for queue in jobs],
            missing=missing,
        )

    async def _remove(self, wanted: DeadFilter, *, retry: bool, resume: bool, dry_run: bool) -> DeadLetterReport:
        refs: list[str] = []
        skipped: list[Skipped] = []

        async def remove(batch: Batch) -> Batch:
            chosen = []
            for letter, delivery in batch:
                if not wanted.passes(letter):
                    continue
                if retry and (why := objection_to_retry(letter, resume=resume)):
                    skipped.append(Skipped(ref=letter.ref, key=letter.key, id=letter.id, why=why))
                else:
                    chosen.append((letter, delivery))
                    refs.append(letter.ref)
            if dry_run:
                return []
            if retry and chosen:
                retries = [write_retry(self.names, *each, resume=resume) for each in chosen]
                await self.line.send(retries, [message.properties.message_id or "" for message in retries])
            return chosen

        async with self._dead_queue() as queue:
            tour = await queue.tour(remove)
        return DeadLetterReport(count=len(refs), refs=refs, skipped=skipped, unseen=tour.unseen)

    async def _admin(self) -> BrokerAdmin:
        return BrokerAdmin(await self.line.session.link(patient=False), self.line.timeout)

    @asynccontextmanager
    async def _dead_queue(self) -> AsyncIterator[DeadQueue]:
        async with (await self._admin()).apart(f"inturn dead letters {self.app}") as admin:
            await admin.wait_for_lock(self.names.lock("dead"), "Another reader of the dead letters")
            try:
                yield DeadQueue(admin, self.names.dead)
            except NotFound as error:
                if not await admin.link.is_declared(self.names):
                    raise AppNotFound(self.app) from error
                raise NotFound(f"{error} A worker declares it again; run `inturn doctor`.") from error
