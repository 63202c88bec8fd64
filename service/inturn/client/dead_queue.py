"""The part of `Client` that lists, retries and drops dead letters, without disturbing their order.

A quorum queue puts returned messages behind those that were returned earlier and not taken again. So order holds
only if every reader takes all of those and returns them at once. There is therefore one reader at a time, each
takes every letter at once, through as many consumers on one channel as that needs, and each ends by closing its
channel, never with a nack or a cancel.

With one channel, the broker walks past all the older letters that stay for each letter that is removed. Several
channels would be quicker, but a lost connection returns their letters in any order.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypedDict, Unpack

from inturn.broker import NotFound
from inturn.broker.admin import BrokerAdmin
from inturn.client.base import ClientBase
from inturn.client.dead_letters import (
    DeadFilter,
    DeadLetter,
    DeadLetterPage,
    DeadLetterReport,
    Skipped,
    read_letter,
    why_not_retryable,
    write_retry,
)
from inturn.client.dead_parts import LetterParts
from inturn.client.errors import AppNotFound
from inturn.wire.envelope import Delivery, checked_key
from inturn.wire.errors import InturnError, InvalidRequest
from inturn.wire.fields import checked_id, validated
from inturn.wire.lazy_log import log
from inturn.wire.parts import split

# The largest prefetch there is.
WINDOW = 65_535
_BATCH = 500
# As many as fit in the body of a request to retry or drop them.
_LISTED_REFS = 50_000
# Past this many letters, the archive gets an action for each batch, and not for each key.
_NOTED_ONE_BY_ONE = 100
_NOTE_SECONDS = 2.0


Batch = list[tuple[DeadLetter, Delivery]]
# Returns the letters to remove.
Visit = Callable[[Batch], Awaitable[Batch]]


@dataclass(slots=True)
class _Pass:
    messages_left: int
    letters: int = 0
    removed_refs: list[str] = field(default_factory=list)


class DeadQueue:
    """Its user holds the lock."""

    def __init__(self, admin: BrokerAdmin, queue: str) -> None:
        self._admin = admin
        self._queue = queue

    async def scan(self, visit: Visit) -> int:
        """Show `visit` the letters that are there now, oldest first, and return their number."""
        first = last = await self._once(visit)
        gone = set(first.removed_refs)

        async def again(batch: Batch) -> Batch:
            return [(letter, delivery) for letter, delivery in batch if letter.ref in gone]

        # Nothing confirms an ack, and a busy channel drops its last ones when it closes.
        while last.removed_refs and await self._admin.wait_until_unread(self._queue) > last.messages_left:
            last = await self._once(again)
        return first.letters

    async def _once(self, visit: Visit) -> _Pass:
        total, seen = await self._admin.wait_until_unread(self._queue), 0
        done, parts = _Pass(messages_left=total), LetterParts()
        if total:
            # The last consumer has room for the letters that come meanwhile, which keeps them behind the others.
            consumers = math.ceil((total + WINDOW / 2) / WINDOW)
            async with self._admin.reading(self._queue, WINDOW, consumers) as reader:
                while seen < total:
                    deliveries = (await reader.more())[: total - seen]
                    seen += len(deliveries)
                    deliveries = parts.join(deliveries, are_last=seen == total)
                    done.letters += len(deliveries)
                    for start in range(0, len(deliveries), _BATCH):
                        batch = [(read_letter(each), each) for each in deliveries[start : start + _BATCH]]
                        if chosen := await visit(batch):
                            tags = [tag for _, delivery in chosen for tag in parts.tags_of(delivery)]
                            await reader.remove(tags)
                            done.messages_left -= len(tags)
                            done.removed_refs += (letter.ref for letter, _ in chosen)
                        await asyncio.sleep(0)
        return done


class Filters(TypedDict, total=False):
    """See `DeadFilter`."""

    key: str | int | None
    id: str | int | None
    job: str | None
    run: str | None
    reason: str | None
    since: datetime | str | None
    before: datetime | str | None
    refs: Collection[str] | None


class _Notes:
    """Tells the archive of each batch of letters before they are removed."""

    def __init__(self, client: ClientBase, wanted: DeadFilter) -> None:
        self._client = client
        self._filters = wanted.model_dump(mode="json", exclude={"refs", "reason"}, exclude_none=True)
        self._count = 0
        self._has_failed = False

    async def retrying(self, letters: list[DeadLetter]) -> None:
        await self._note("retry_dead", letters)

    async def dropping(self, letters: list[DeadLetter]) -> None:
        """It goes on with no record, as dropping letters may be the way to end an alarm that blocks publishing."""
        if self._has_failed:
            return
        try:
            async with asyncio.timeout(_NOTE_SECONDS):
                await self._note("drop_dead", letters)
        except (InturnError, TimeoutError) as error:
            self._has_failed = True
            log.warning("action_not_archived", action="drop_dead", error=str(error) or "The broker did not confirm it.")

    async def _note(self, action: str, letters: list[DeadLetter]) -> None:
        self._count += len(letters)
        if self._count <= _NOTED_ONE_BY_ONE:
            await asyncio.gather(*(self._client.note_action(action, *_key_and_id(each)) for each in letters))
        else:
            await self._client.note_action(action, count=len(letters), filters=self._filters)


def _key_and_id(letter: DeadLetter) -> tuple[str | None, str | None]:
    """Either may be why it is a dead letter, and would make the note one too."""
    key = job_id = None
    with suppress(ValueError):
        key = checked_key(letter.key)
        job_id = checked_id(letter.id)
    return key, job_id


class DeadQueueMixin(ClientBase):
    async def dead_letters(
        self, *, limit: int = 100, offset: int = 0, with_refs: bool = False, **filters: Unpack[Filters]
    ) -> DeadLetterPage:
        """A page of the dead letters that pass the filters. It reads the whole queue, so do not poll it.

        Args:
            with_refs: Add the `refs` of those on all pages, to retry or drop just the letters that this look counted.
        """
        if limit < 0 or offset < 0:
            raise InvalidRequest('"limit" and "offset" cannot be negative.', "limit" if limit < 0 else "offset")
        wanted, matched = validated(DeadFilter, filters), 0
        letters: list[DeadLetter] = []
        refs: list[str] = []

        async def collect(batch: Batch) -> Batch:
            nonlocal matched
            for letter, _ in batch:
                if wanted.passes(letter):
                    if offset <= matched < offset + limit:
                        letters.append(letter)
                    if with_refs and matched < _LISTED_REFS:
                        refs.append(letter.ref)
                    matched += 1
            return []

        async with self._dead_queue() as queue:
            total = await queue.scan(collect)
        return DeadLetterPage(letters=letters, matched=matched, total=total, refs=refs if with_refs else None)

    async def retry_dead(
        self, *, resume: bool = False, dry_run: bool = False, **filters: Unpack[Filters]
    ) -> DeadLetterReport:
        """Retry every dead letter that passes the filters, oldest first. With no filter, that is all of them."""
        return await self._remove(validated(DeadFilter, filters), retry=True, resume=resume, dry_run=dry_run)

    async def drop_dead(self, *, dry_run: bool = False, **filters: Unpack[Filters]) -> DeadLetterReport:
        """Delete every dead letter that passes the filters. With no filter, that is all of them."""
        return await self._remove(validated(DeadFilter, filters), retry=False, resume=False, dry_run=dry_run)

    async def _remove(self, wanted: DeadFilter, *, retry: bool, resume: bool, dry_run: bool) -> DeadLetterReport:
        refs: list[str] = []
        skipped: list[Skipped] = []

        notes = _Notes(self, wanted)

        async def remove(batch: Batch) -> Batch:
            chosen = []
            for letter, delivery in batch:
                if not wanted.passes(letter):
                    continue
                if retry and (why := why_not_retryable(letter, resume=resume)):
                    skipped.append(Skipped(ref=letter.ref, key=letter.key, id=letter.id, why=why))
                else:
                    chosen.append((letter, delivery))
                    refs.append(letter.ref)
            if dry_run or not chosen:
                return []
            await (notes.retrying if retry else notes.dropping)([letter for letter, _ in chosen])
            if retry:
                retries = [part for each in chosen for part in split(write_retry(self.names, *each, resume=resume))]
                await self.transport.send(retries, [message.properties.message_id or "" for message in retries])
            return chosen

        async with self._dead_queue() as queue:
            await queue.scan(remove)
        return DeadLetterReport(count=len(refs), refs=refs, skipped=skipped)

    @asynccontextmanager
    async def _dead_queue(self) -> AsyncIterator[DeadQueue]:
        async with (await self.transport.admin()).on_new_connection(f"inturn dead letters {self.app}") as admin:
            await admin.wait_for_lock(self.names.lock("dead"), "Another reader of the dead letters")
            try:
                yield DeadQueue(admin, self.names.dead)
            except NotFound as error:
                if not await admin.link.is_declared(self.names):
                    raise AppNotFound(self.app) from error
                raise NotFound(f"{error} A worker declares it again; run `inturn doctor`.") from error
