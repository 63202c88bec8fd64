"""How a client reaches one app: sending messages with confirms, and making requests that get replies."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import to_json

from inturn.broker import BrokerUnavailable, Link, NotFound, Publisher, Session
from inturn.broker.admin import BrokerAdmin
from inturn.broker.errors import MessageRejected
from inturn.client.connection import Connection
from inturn.client.errors import AppNotFound, NoWorker, SubmitRejected, SubmitTimeout
from inturn.client.full_queues import FullQueues
from inturn.client.requests import OpenRequest, Reply
from inturn.wire.envelope import Message
from inturn.wire.errors import InturnError, TooLargeForBroker
from inturn.wire.presence import EVERYONE, WorkerStatus, all_workers, why_held
from inturn.wire.times import format_duration
from inturn_topology import Names

_FLUSH_SECONDS = 1.0
_RETRY_SECONDS = 0.1
_ROLL_CALL_SECONDS = 1.0
_CONFIRM_SECONDS = 2.0
_QUESTIONS = ("status", "find", "memos", "stats", "place", "stuck", "tenants")
WINDOW = 5_000
# No broker is set to take less, so smaller messages are sent without asking.
_SURELY_FITS = 16_384


class Transport:
    def __init__(self, names: Names, connection: Connection, timeout: float) -> None:
        self.names = names
        self.timeout = timeout
        self._connection = connection
        connection.users += 1
        self._full_queues = FullQueues(names, connection.session)
        self._publisher = Publisher(connection.session, self._require_app, self._full_queues.explain)
        self._open: set[OpenRequest] = set()
        self._in_order = asyncio.Lock()

    @property
    def session(self) -> Session:
        return self._connection.session

    async def admin(self) -> BrokerAdmin:
        """For counting and reading queues. Raises at once if the broker cannot be reached."""
        return BrokerAdmin(await self.session.link(), self.timeout)

    async def close(self) -> None:
        for request in list(self._open):
            request.close()
        try:
            await self._publisher.flush(_FLUSH_SECONDS)
        finally:
            self._publisher.close()
            self._full_queues.close()
            await self._connection.release()

    async def send(self, messages: Sequence[Message], ids: Sequence[str]) -> None:
        """Return once the broker has confirmed them all."""
        # Counted from now, so that in an outage the batches that wait their turn do not each wait anew.
        deadline = asyncio.get_running_loop().time() + self.timeout
        batch = _Batch(self._publisher, messages)

        def unconfirmed() -> list[tuple[str, str]]:
            return [(messages[position].key, ids[position]) for position in batch.unconfirmed]

        try:
            async with self._in_order:
                if len(messages) > 1:
                    await self._refuse_if_too_large(messages, ids, deadline)
            await batch.run(self.timeout)
        except NotFound as error:
            raise AppNotFound(self.names.app) from error
        except MessageRejected as error:
            raise SubmitRejected(str(error), unconfirmed()) from None
        if left := len(batch.unconfirmed):
            what = f'"{ids[0]}"' if len(messages) == 1 else f"{left:,} of {len(messages):,} messages"
            raise SubmitTimeout(
                f"The broker did not confirm {what} within {self._timeout_text}. {self._publisher.obstacle} "
                "What is unconfirmed may still arrive; sending it again with the same id is safe.",
                unconfirmed(),
            )

    def open(
        self,
        exchange: str,
        key: str,
        body: Callable[[], bytes],
        is_complete: Callable[[list[Reply]], bool] = bool,
        withdrawal: bytes | None = None,
        *,
        held: bool = False,
    ) -> OpenRequest:
        request = OpenRequest(self._connection, self._publisher, exchange, key, body, is_complete, withdrawal, held)
        self._open.add(request)
        request.done.add_done_callback(lambda _: self._open.discard(request))
        return request

    async def gather(
        self,
        exchange: str,
        key: str,
        fields: dict[str, Any],
        is_complete: Callable[[list[Reply]], bool],
        seconds: float | None,
        withdrawal: bytes | None = None,
    ) -> OpenRequest:
        """Ask, and collect replies until they are complete or the time is up."""
        request = self.open(exchange, key, lambda: to_json(fields), is_complete, withdrawal)
        try:
            is_question = fields.get("op") in _QUESTIONS
            answered = await (request.wait_asking_again(seconds) if seconds and is_question else request.wait(seconds))
            if not (answered or request.confirmed or request.replies) and self._is_brokers_fault(seconds or 0):
                raise BrokerUnavailable(f"The request did not reach the broker in time. {self._publisher.obstacle}")
        finally:
            request.close()
        return request

    async def ask(self, key: str, fields: dict[str, Any]) -> Reply:
        """Ask the owner of a key's partition."""
        request = await self.gather(self.names.control, key, fields, bool, self.timeout)
        if not request.replies:
            raise await self._held(key) or self._no_worker(f'the partition of key "{key}"')
        return request.replies[0]

    async def ask_partitions(self, fields: dict[str, Any], *, partial_after: float | None = None) -> list[Reply]:
        """Ask every partition's owner. With `partial_after`, settle for the replies that are in by then."""
        request = await self.gather(self.names.partitions, "", fields, _all_partitions, partial_after or self.timeout)
        if partial_after is None and not (request.replies and _all_partitions(request.replies)):
            raise self._no_worker("every partition")
        return [reply for _, reply in sorted({reply["partition"]: reply for reply in request.replies}.items())]

    @property
    def _timeout_text(self) -> str:
        return format_duration(round(self.timeout * 1000))

    def _is_brokers_fault(self, unconfirmed_seconds: float) -> bool:
        """A caller's own short limit can pass before a sound broker has confirmed."""
        return self._publisher.is_obstructed or unconfirmed_seconds >= min(self.timeout, _CONFIRM_SECONDS)

    async def _held(self, key: str) -> NoWorker | None:
        with suppress(InturnError):
            seconds, call = min(self.timeout, _ROLL_CALL_SECONDS), {"op": "roll_call"}
            request = await self.gather(self.names.workers, EVERYONE, call, all_workers, seconds)
            if why := why_held(map(WorkerStatus.model_validate, request.replies), key):
                return NoWorker(f"{why} The request is in the broker, and takes effect when the partition goes on.")
        return None

    def _no_worker(self, subject: str) -> NoWorker:
        return NoWorker(
            f'No worker of app "{self.names.app}" answered for {subject} within {self._timeout_text}. Is one running? '
            "The request is in the broker, and takes effect when one does. If one is, `inturn doctor` says why."
        )

    async def _refuse_if_too_large(self, messages: Sequence[Message], ids: Sequence[str], deadline: float) -> None:
        """Ask first, so that a batch is refused whole and no key's later job goes on without an earlier one."""
        sizes = [len(message.body) for message in messages]
        if (size := max(sizes)) <= _SURELY_FITS:
            return
        position, limit, answered = sizes.index(size), None, False
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                while not answered:
                    try:
                        link = await self.session.link()
                        limit, answered = await link.size_limit(messages[position].exchange, size), True
                    except BrokerUnavailable:
                        await asyncio.sleep(_RETRY_SECONDS)
        if not answered:
            raise SubmitTimeout(
                f"The broker did not answer within {self._timeout_text}, and nothing was sent. "
                f"{self._publisher.obstacle}",
                [(message.key, job_id) for message, job_id in zip(messages, ids, strict=True)],
            )
        if limit:
            subject = f'Job "{ids[position]}" of key "{messages[position].key}"'
            raise TooLargeForBroker(subject, size, limit, "None of the batch was sent. ")

    async def _require_app(self, link: Link) -> None:
        if not await link.is_declared(self.names):
            raise AppNotFound(self.names.app)


def _all_partitions(replies: list[Reply]) -> bool:
    return len({reply["partition"] for reply in replies}) >= int(replies[0]["partitions"])


class _Batch:
    def __init__(self, publisher: Publisher, messages: Sequence[Message]) -> None:
        self._publisher = publisher
        self._messages = messages
        self._sent = 0
        self._in_flight: dict[int, int] = {}
        self._done: asyncio.Future[InturnError | None] = asyncio.get_running_loop().create_future()
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, seconds: float) -> None:
        """Returns once all are confirmed, or after that many seconds with no progress."""
        if not self._messages:
            return
        self._send_more()
        self._watch(seconds, self._settled)
        try:
            error = await self._done
        finally:
            if self._timer:
                self._timer.cancel()
            for token in self._in_flight.values():
                self._publisher.abandon(token)
        if error:
            raise error

    @property
    def unconfirmed(self) -> list[int]:
        """By position."""
        return [*self._in_flight, *range(self._sent, len(self._messages))]

    @property
    def _settled(self) -> int:
        return self._sent - len(self._in_flight)

    def _send_more(self) -> None:
        end = min(len(self._messages), self._settled + WINDOW)
        for position in range(self._sent, end):
            self._in_flight[position] = self._publisher.send(self._messages[position], partial(self._settle, position))
        self._sent = end

    def _settle(self, position: int, error: InturnError | None) -> None:
        if self._done.done():
            return
        if error is None:
            del self._in_flight[position]
            if self._sent < len(self._messages) and len(self._in_flight) <= WINDOW // 2:
                self._send_more()
        if error or not self._in_flight:
            self._done.set_result(error)

    def _watch(self, seconds: float, settled: int) -> None:
        def look() -> None:
            if self._settled > settled:
                self._watch(seconds, self._settled)
            elif not self._done.done():
                self._done.set_result(None)

        self._timer = asyncio.get_running_loop().call_later(seconds, look)
