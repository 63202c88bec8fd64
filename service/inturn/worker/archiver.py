"""Moves records from `<app>.history` into the archive. One worker at a time gets them, and acks what is stored."""

import asyncio
import pickle
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import structlog

from inturn.broker import BrokerError, BrokerRefused, Link, Session
from inturn.history.pipe import LENGTH_BYTES, Answer, Order, Piece, frame
from inturn.history.settings import HistorySettings
from inturn.wire.envelope import Delivery
from inturn.wire.parts import read_label
from inturn.wire.presence import ArchiveStatus
from inturn.worker.alerts import Alerts
from inturn_topology import Names, TopologyError

log = structlog.get_logger()

WRITER_MODULE = "inturn.history.writer"
RETRY_SECONDS = 2.0
# A commit costs much the same for few records as for thousands, so a writer that has caught up lets some gather.
GATHER_SECONDS = 0.5
_PREFETCH = 100
_BYTES_AT_ONCE = 2_000_000
_PRUNE_SECONDS = 600.0
_IDLE_SECONDS = 60.0
# After this many failures another worker gets its turn, since it may be able to reach the database.
_TRIES = 30
_WRITE_SECONDS = 120.0
# The first order may include a migration of a large table.
_FIRST_WRITE_SECONDS = 3_600.0


def _is_full(batch: list[Delivery]) -> bool:
    return sum(len(each.body) for each in batch) >= _BYTES_AT_ONCE


class WriterProcess:
    """It is started when there is work, so the workers that get none pay no memory for it."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._has_written = False

    async def carry_out(self, order: Order) -> Answer:
        try:
            async with asyncio.timeout(_WRITE_SECONDS if self._has_written else _FIRST_WRITE_SECONDS):
                process = self._process = self._process or await self._start()
                assert process.stdin is not None and process.stdout is not None
                process.stdin.write(frame(order))
                length = int.from_bytes(await process.stdout.readexactly(LENGTH_BYTES))
                answer: Answer = pickle.loads(await process.stdout.readexactly(length))
        # uvloop raises RuntimeError for a write to a process that has gone.
        except (OSError, EOFError, RuntimeError) as error:
            await self.stop()
            return Answer("The database did not answer." if isinstance(error, TimeoutError) else "Its writer died.")
        self._has_written |= not answer.error
        return answer

    async def stop(self) -> None:
        """What it had not committed is still in the queue."""
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    async def _start(self) -> asyncio.subprocess.Process:
        pipe = asyncio.subprocess.PIPE
        # In a session of its own, so that Ctrl-C reaches only the worker.
        return await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", WRITER_MODULE, stdin=pipe, stdout=pipe, start_new_session=True
        )


class Archiver:
    def __init__(
        self, settings: HistorySettings, names: Names, session: Session, alerts: Alerts, clock: Callable[[], int]
    ) -> None:
        self._settings = settings
        self._names = names
        self._session = session
        self._alerts = alerts
        self._clock = clock
        self._writer = WriterProcess()
        self._unwritten: deque[Delivery] = deque()
        self._prune_at = 0.0
        self._problem: str | None = None

    def status(self, dropped: int) -> ArchiveStatus:
        sent = self._unwritten[0].properties.timestamp if self._unwritten else None
        lag = max(self._clock() // 1000 - sent, 0) if sent else 0
        return ArchiveStatus(lag=lag, dropped=dropped, problem=self._problem, database=self._settings.database_id)

    async def declare(self, link: Link) -> None:
        await link.declare_history(self._names, self._settings.buffer_bytes)

    async def run(self, ready: asyncio.Event) -> None:
        """Until it is cancelled."""
        try:
            while True:
                await ready.wait()
                try:
                    link = await self._session.link()
                    await self.declare(link)
                    await self._serve(link)
                except (TopologyError, BrokerRefused) as error:
                    self._note(str(error))
                except BrokerError:
                    pass
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            await self._writer.stop()

    async def _serve(self, link: Link) -> None:
        loop, news, lost, failures = asyncio.get_running_loop(), asyncio.Event(), asyncio.Event(), 0

        # A tag means nothing on another channel, so each has its own.
        unwritten = self._unwritten = deque()

        def receive(deliveries: list[Delivery]) -> None:
            unwritten.extend(deliveries)
            news.set()

        def lose(_: BrokerError) -> None:
            lost.set()
            news.set()

        channel = await link.channel(lose)
        try:
            await channel.consume(self._names.history, receive, name="inturn archive", prefetch=_PREFETCH)
            while not lost.is_set() and failures < _TRIES:
                news.clear()
                if not (self._unwritten or loop.time() >= self._prune_at):
                    await self._rest(news)
                elif await self._write(batch := self._next_batch()):
                    failures = 0
                    for _ in batch:
                        self._unwritten.popleft()
                    if batch:
                        channel.ack(batch[-1].tag, multiple=True)
                        if len(batch) + len(self._unwritten) < _PREFETCH // 2 and not _is_full(batch):
                            await asyncio.sleep(GATHER_SECONDS)
                else:
                    failures += 1
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            channel.close()
            self._unwritten.clear()

    async def _rest(self, news: asyncio.Event) -> None:
        try:
            async with asyncio.timeout(_IDLE_SECONDS):
                await news.wait()
        except TimeoutError:
            await self._writer.stop()

    def _next_batch(self) -> list[Delivery]:
        batch, size = [], 0
        for delivery in self._unwritten:
            batch.append(delivery)
            if (size := size + len(delivery.body)) >= _BYTES_AT_ONCE:
                break
        return batch

    async def _write(self, batch: list[Delivery]) -> bool:
        loop, now, retention = asyncio.get_running_loop(), self._clock(), self._settings.retention_millis
        pieces = [Piece(each.body, read_label(each.properties.headers)) for each in batch]
        prune, oldest_kept = loop.time() >= self._prune_at, retention and now - retention
        answer = await self._writer.carry_out(
            Order(self._settings.url, self._names.app, now, pieces, prune, oldest_kept)
        )
        self._note(answer.error)
        if answer.error:
            return False
        if answer.unreadable:
            log.warning("history_unreadable", queue=self._names.history, lines=answer.unreadable)
        if prune and not answer.has_more_to_prune:
            self._prune_at = loop.time() + _PRUNE_SECONDS
        return True

    def _note(self, problem: str | None) -> None:
        if problem:
            # So it goes on trying, and learns of a recovery, also once another worker has the queue.
            self._prune_at = 0.0
            waiting = f'Its records wait in "{self._names.history}", and jobs go on.'
            self._alerts.report("history_failing", f"The archive cannot be written. {waiting} {problem}")
        elif self._problem:
            self._alerts.clear("history_failing")
            log.info("history_recovered")
        self._problem = problem
