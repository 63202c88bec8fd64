"""Calls a campaign's source and `count`, one call at a time, beside the coordinator's other work."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import structlog

from inturn.app.audience import Firing, Page
from inturn.app.campaigns import Paged
from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS
from inturn.app.errors import Fail
from inturn.recipes.campaigns.dispatcher import BATCH_BYTES, Backlog, size_of
from inturn.recipes.campaigns.items import Item, item_from
from inturn.runner.attempt import Attempt, next_attempt
from inturn.runner.system import SystemJob, describe, task_body, trace
from inturn.wire.campaign_run import CampaignRun, Position
from inturn.wire.limits import MB

log = structlog.get_logger()

# For each campaign and process. Thousands of instances may fire at once, and the source is often a database.
MAX_CALLS = 16
MAX_PAGE_BYTES = 32 * MB
MAX_CURSOR_CHARS = 16_000
_CURSORS_REMEMBERED = 16


class EncodedPage(NamedTuple):
    parts: list[list[Item]]
    """Each fits a batch."""
    cursor: str | None


class _SourceCall(NamedTuple):
    attempt: Attempt
    task: asyncio.Task[None]


class SourceReader:
    def __init__(
        self,
        definition: Paged,
        run: CampaignRun,
        job: SystemJob,
        firing: Firing,
        encode: Callable[[Any], str],
        calls: asyncio.Semaphore,
    ) -> None:
        self._definition = definition
        self._run = run
        self._job = job
        self._firing = firing
        self._encode = encode
        self._calls = calls
        self._call: _SourceCall | None = None
        if run.reading:
            # This counts as an attempt. Otherwise a source that kills its process would do so for ever.
            self._fail(RuntimeError("its worker vanished during the call"))

    @property
    def is_reading(self) -> bool:
        return self._call is not None

    @property
    def has_answer(self) -> bool:
        """A thread that is overdue is not waited for."""
        return self._call is not None and (self._call.task.done() or self._call.attempt.interrupted is not None)

    def start(self) -> None:
        function = self._definition.count if self._definition.count and self._uses_count else self._definition.source
        attempt, step = self._job.attempt(DEFAULT_TIMEOUT_SECONDS), ("source", self._run.read_attempts + 1)
        code = partial(self._read, function, self._uses_count, self._run.position.cursor)

        async def call() -> None:
            async with self._calls:
                await attempt.run(step, code, not inspect.iscoroutinefunction(function))

        self._call = _SourceCall(attempt, asyncio.create_task(task_body(call())))
        self._call.task.add_done_callback(self._job.wake)

    def abandon(self) -> None:
        if self._call:
            self._call.task.cancel()
        self._call, self._run.reading = None, False

    async def collect(self, backlog: Backlog) -> None:
        if not (self._call and self.has_answer):
            return
        run, attempt = self._run, self._call.attempt
        value, error = attempt.value, attempt.timeout_error if attempt.interrupted else attempt.error
        self.abandon()
        if error is not None:
            self._fail(error)
            return
        if run.first_read_failure and not run.stop:
            run.error = None
        run.read_attempts = run.first_read_failure = 0
        if not isinstance(value, EncodedPage):
            run.total, run.counting = value, False
            return
        if not run.counting:
            await backlog.add_page(value.parts)
        position = run.position
        _advance(position, value)
        if position.exhausted:
            run.total = position.items
            if run.counting and not run.dry_run:
                run.position, run.counting = Position(), False

    def _fail(self, error: BaseException) -> None:
        run, definition, now = self._run, self._definition, self._job.clock()
        again = next_attempt(definition.source_retry, error, run.read_attempts + 1, run.first_read_failure, now)
        what = "count=" if self._uses_count else f"The source, at page {run.position.pages + 1:,},"
        run.note_error(f"{what} failed: {describe(error)}")
        run.reading = False
        fields = {"campaign": definition.name, "run": run.id, "error": describe(error)}
        if again:
            log.warning("source_retrying", **fields, attempt=run.read_attempts + 1)
            run.read_attempts, run.first_read_failure = again.attempts, again.first_failure
            run.read_again_at = again.next_try
        else:
            log.error("source_failed", **fields, traceback=trace(error))
            run.source_failed = True

    @property
    def _uses_count(self) -> bool:
        return self._run.counting and self._definition.count is not None and not self._run.dry_run

    def _read(self, function: Callable[..., Any], counts: bool, cursor: str | None) -> Any:
        definition = self._definition
        check: Callable[[Any], Any] = _checked_count if counts else self._encode_page
        if counts:
            result = function(*[self._firing] * definition.count_takes_firing)
        else:
            page = None if cursor is None else definition.cursors.read(cursor), definition.page_size
            result = function(*page, *[self._firing] * definition.source_takes_firing)

        async def check_later() -> Any:
            return check(await result)

        # The items are read in the source's thread, as they may be a database cursor that is tied to it.
        return check_later() if inspect.isawaitable(result) else check(result)

    def _encode_page(self, page: object) -> EncodedPage:
        if not isinstance(page, Page):
            raise Fail(f"It returned a {type(page).__name__}. Return Page(items, next=cursor), with None at the end.")
        if isinstance(page.items, str | bytes | Mapping) or not isinstance(page.items, Iterable):
            raise Fail(f"Page takes a list of items, not a {type(page.items).__name__}.")
        position = self._run.position
        cursor = None if page.next is None else self._checked_cursor(page.next, position)
        parts: list[list[Item]] = []
        used = room = 0
        for index, value in enumerate(page.items, position.items):
            item = item_from((index, 0, 0, self._encode(value)))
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
        return EncodedPage(parts, cursor)

    def _checked_cursor(self, value: Any, position: Position) -> str:
        cursor = self._definition.cursors.write(value)
        if len(cursor) > MAX_CURSOR_CHARS:
            raise Fail(f"The cursor takes {len(cursor):,} characters as JSON; the limit is {MAX_CURSOR_CHARS:,}.")
        if _digest_of(cursor) in (*position.seen, position.checkpoint, position.first):
            raise Fail(
                f"Its cursor does not advance: it gave next={cursor[:100]} before. "
                "Return the cursor of the following page, or next=None after the last."
            )
        return cursor


def _advance(position: Position, read: EncodedPage) -> None:
    position.cursor, position.exhausted = read.cursor, read.cursor is None
    position.pages += 1
    position.items += sum(map(len, read.parts))
    if read.cursor is not None:
        position.seen = [*position.seen[1 - _CURSORS_REMEMBERED :], _digest_of(read.cursor)]
        position.first = position.first or position.seen[-1]
        if position.pages.bit_count() == 1:
            position.checkpoint = position.seen[-1]


def _digest_of(cursor: str) -> str:
    return blake2b(cursor.encode(), digest_size=8).hexdigest()


def _checked_count(count: object) -> int:
    if type(count) is not int or count < 0:
        raise Fail(f"It must return a whole number, not {str(count)[:50]}.")
    return count
