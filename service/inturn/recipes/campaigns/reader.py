"""Calling a campaign's source and `count`, one call at a time, beside the conductor's other work."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

import structlog

from inturn.app.audience import Firing, Page
from inturn.app.campaigns import Paged
from inturn.app.context import running_step
from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS
from inturn.app.errors import Fail
from inturn.recipes.campaigns.backlog import BATCH_BYTES, Backlog, size_of
from inturn.recipes.campaigns.ledger import Item, Ledger, Position
from inturn.runner.execution import Execution
from inturn.runner.failures import describe, trace
from inturn.runner.steps import next_attempt, timed_out
from inturn.runner.threads import Attempted, in_thread
from inturn.wire.limits import MB

log = structlog.get_logger()

MAX_PAGE_BYTES = 32 * MB
MAX_CURSOR_CHARS = 16_000
_CURSORS_REMEMBERED = 16


class Read(NamedTuple):
    parts: list[list[Item]]
    """Each fits a batch."""
    cursor: str | None


class Reader:
    def __init__(
        self, definition: Paged, ledger: Ledger, execution: Execution, firing: Firing, encode: Callable[[Any], str]
    ) -> None:
        self._definition = definition
        self._ledger = ledger
        self._execution = execution
        self._firing = firing
        self._encode = encode
        self.task: asyncio.Task[Attempted] | None = None
        if ledger.reading:
            # Counted as an attempt, or a source that kills its process would do so for ever.
            self._fail(RuntimeError("its worker vanished during the call"))

    def start(self) -> asyncio.Task[Attempted]:
        self.task = asyncio.create_task(self._attempt())
        return self.task

    def abandon(self) -> None:
        if self.task:
            self.task.cancel()
        self.task, self._ledger.reading = None, False

    async def collect(self, backlog: Backlog) -> None:
        if not (self.task and self.task.done()):
            return
        ledger, (value, error) = self._ledger, self.task.result()
        self.abandon()
        if error is not None:
            self._fail(error)
            return
        if ledger.first_read_failure and not ledger.stop:
            ledger.error = None
        ledger.read_attempts = ledger.first_read_failure = 0
        if not isinstance(value, Read):
            ledger.total, ledger.counting = value, False
            return
        if not ledger.counting:
            await backlog.add_page(value.parts)
        position = ledger.position
        _advance(position, value)
        if position.exhausted:
            ledger.total = position.items
            if ledger.counting and not ledger.dry_run:
                ledger.position, ledger.counting = Position(), False

    def _fail(self, error: BaseException) -> None:
        ledger, definition, now = self._ledger, self._definition, self._execution.clock()
        earlier = {"first": ledger.first_read_failure} if ledger.first_read_failure else None
        again = next_attempt(definition.source_retry, error, ledger.read_attempts + 1, earlier, now)
        what = "count=" if self._uses_count else f"The source, at page {ledger.position.pages + 1:,},"
        ledger.note_error(f"{what} failed: {describe(error)}")
        ledger.reading = False
        fields = {"campaign": definition.name, "run": ledger.id, "error": describe(error)}
        if again:
            log.warning("source_retrying", **fields, attempt=ledger.read_attempts + 1)
            ledger.read_attempts, ledger.first_read_failure = again["attempts"], again["first"]
            ledger.read_again_at = again["next"]
        else:
            log.error("source_failed", **fields, traceback=trace(error))
            ledger.source_failed = True

    @property
    def _uses_count(self) -> bool:
        return self._ledger.counting and self._definition.count is not None and not self._ledger.dry_run

    async def _attempt(self) -> Attempted:
        definition, cursor = self._definition, self._ledger.position.cursor
        running_step.set(("source", self._ledger.read_attempts + 1))
        limit = asyncio.timeout(DEFAULT_TIMEOUT_SECONDS)
        try:
            async with limit:
                if definition.count and self._uses_count:
                    given = [self._firing] * definition.count_takes_firing
                    return Attempted(await self._call(definition.count, given, _checked_count))
                arguments = [None if cursor is None else definition.cursors.read(cursor), definition.page_size]
                arguments += [self._firing] * definition.source_takes_firing
                return Attempted(await self._call(definition.source, arguments, self._digest))
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            return Attempted(error=timed_out(DEFAULT_TIMEOUT_SECONDS, error) if limit.expired() else error)

    async def _call(self, function: Callable[..., Any], arguments: list[Any], digest: Callable[[Any], Any]) -> Any:
        async def digest_later(result: Any) -> Any:
            return digest(await result)

        def call() -> Any:
            # Digested in the same thread, as the items may be a database cursor that is tied to it.
            result = function(*arguments)
            return digest_later(result) if inspect.isawaitable(result) else digest(result)

        if inspect.iscoroutinefunction(function):
            return await call()
        return await in_thread(self._execution.shop.threads, call, lambda: None)

    def _digest(self, page: object) -> Read:
        if not isinstance(page, Page):
            raise Fail(f"It returned a {type(page).__name__}. Return Page(items, next=cursor), with None at the end.")
        if isinstance(page.items, str | bytes | Mapping) or not isinstance(page.items, Iterable):
            raise Fail(f"Page takes a list of items, not a {type(page.items).__name__}.")
        position = self._ledger.position
        cursor = None if page.next is None else self._checked_cursor(page.next, position)
        parts: list[list[Item]] = []
        used = room = 0
        for index, value in enumerate(page.items, position.items):
            item = (index, 0, 0, self._encode(value))
            used += (size := size_of(item))
            if size > BATCH_BYTES:
                raise Fail(
                    f"Item {index + 1:,} takes {size:,} bytes; the limit is {BATCH_BYTES:,}. Pass its id instead."
                )
            if used > MAX_PAGE_BYTES:
                raise Fail(f"The page takes more than {MAX_PAGE_BYTES // MB} MB as JSON. Lower page_size.")
            if size > room:
                parts.append([])
                room = BATCH_BYTES
            parts[-1].append(item)
            room -= size
        return Read(parts, cursor)

    def _checked_cursor(self, value: Any, position: Position) -> str:
        cursor = self._definition.cursors.write(value)
        if len(cursor) > MAX_CURSOR_CHARS:
            raise Fail(f"The cursor takes {len(cursor):,} characters as JSON; the limit is {MAX_CURSOR_CHARS:,}.")
        if _digest_of(cursor) in (*position.seen, position.landmark, position.first):
            raise Fail(
                f"Its cursor does not advance: it gave next={cursor[:100]} before. "
                "Return the cursor of the following page, or next=None after the last."
            )
        return cursor


def _advance(position: Position, read: Read) -> None:
    position.cursor, position.exhausted = read.cursor, read.cursor is None
    position.pages += 1
    position.items += sum(map(len, read.parts))
    if read.cursor is not None:
        position.seen = [*position.seen[1 - _CURSORS_REMEMBERED :], _digest_of(read.cursor)]
        position.first = position.first or position.seen[-1]
        if position.pages.bit_count() == 1:
            position.landmark = position.seen[-1]


def _digest_of(cursor: str) -> str:
    return blake2b(cursor.encode(), digest_size=8).hexdigest()


def _checked_count(count: object) -> int:
    if type(count) is not int or count < 0:
        raise Fail(f"It must return a whole number, not {str(count)[:50]}.")
    return count
