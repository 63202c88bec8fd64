"""The part of `Client` that connects, submits, and asks about one key or job."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel
from pydantic_core import to_json

from inturn.app.job_calls import JobToSubmit, R_co, result_reader
from inturn.app.submissions import write_each, write_submission
from inturn.client.connection import Connection
from inturn.client.errors import SubmitTimeout
from inturn.client.handle import JobHandle
from inturn.client.outcomes import ReadAhead
from inturn.client.override import client_clock, current_override
from inturn.client.transport import Transport
from inturn.wire import tracing
from inturn.wire.actors import by_header, submitter_field
from inturn.wire.control import NOTE_KEY
from inturn.wire.envelope import JSON, Message, Properties, checked_key
from inturn.wire.errors import InvalidRequest
from inturn.wire.fields import Priority, checked_id
from inturn.wire.near_keys import nearest
from inturn.wire.status import KeyStatus
from inturn.wire.submission import new_id, replaces
from inturn.wire.times import Duration, Moment, to_seconds
from inturn_topology import Names

# Suggestions are not worth a long wait for a partition that is away.
_ASIDE_SECONDS = 2.0


class ClientBase:
    def __init__(
        self,
        app: str,
        url: str | None = None,
        *,
        timeout: Duration = "30s",
        history_url: str | None = None,
        connection: Connection | None = None,
        clock: Callable[[], int] = client_clock,
    ) -> None:
        self.app = app
        self.names = Names(app)
        self.clock = clock
        self._url = url
        self.history_url = history_url
        self._timeout = to_seconds(timeout)
        self._connection = connection
        self._transport: Transport | None = None

    async def __aenter__(self) -> Self:
        try:
            await self.transport.session.link()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def transport(self) -> Transport:
        if self._connection is None and (override := current_override()):
            return override.transport(self, self._url, self.names, self._timeout)
        if self._transport is None:
            self._transport = Transport(self.names, self._connection or Connection.shared(self._url), self._timeout)
        return self._transport

    async def close(self) -> None:
        if self._connection is None and (override := current_override()):
            transport = override.take_transport(self)
        else:
            transport, self._transport = self._transport, None
        if transport:
            await transport.close()

    async def submit(
        self,
        job: JobToSubmit[R_co],
        *,
        key: str | int,
        args: Mapping[str, Any] | BaseModel | None = None,
        id: str | int | None = None,
        delay: Duration | None = None,
        at: Moment | None = None,
        expires: Duration | Moment | None = None,
        urgent: bool = False,
        replace: bool = False,
        debounce: Duration | None = None,
        priority: Priority | None = None,
        tenant: str | int | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> JobHandle[R_co]:
        """Returns once the broker has the job.

        Args:
            job: Its name, its function, or `function.with_args(...)`, whose result has the annotated type.
            key: Jobs with the same key run one after another, in the order they arrive.
            id: Unique per key. The same id again runs nothing, and gives the first job's outcome.
            expires: A time, or a duration from the due time, after which the job does not start.
            urgent: Go next, without interrupting the key's running job.
            replace: Take the place of the job with this id, or run after it if it has begun or ended.
            debounce: Run this long after the last such submit of this job and key, with that one's arguments.
            priority: "low", "normal" or "high". It decides which key gets a free slot, and never reorders a key.
            tenant: Whose job it is. Tenants take turns at free slots.
            meta: Your own notes, as plain JSON, which the job's status shows.
        """
        options = {"args": args, "id": id, "delay": delay, "at": at, "expires": expires}
        options |= {"debounce": debounce, "priority": priority, "tenant": tenant, "meta": meta}
        flags = {"urgent": urgent, "replace": replace}
        fields = {"job": job, "key": key} | {name: value for name, value in options.items() if value is not None}
        fields |= {name: True for name in flags if flags[name]} | submitter_field()
        with tracing.sending("submit", self.app):
            now = self.clock()
            message, job_id = write_submission(self.names, fields, now, self.properties(now))
            await self.transport.send([message], [job_id])
        return JobHandle(self, message.key, job_id, result_reader(job, self.app), replaces=replaces(fields))

    async def submit_many(self, jobs: Iterable[Mapping[str, Any]]) -> list[JobHandle]:
        """Submit jobs, each a mapping of `submit`'s arguments, keeping their order per key.

        All are checked before any is sent.
        """
        by = submitter_field()
        jobs = [{**each, **by} if isinstance(each, Mapping) else each for each in jobs] if by else list(jobs)
        with tracing.sending("submit", self.app):
            now = self.clock()
            properties = self.properties(now)
            messages, ids = write_each(jobs, lambda fields: write_submission(self.names, fields, now, properties))
            await self.transport.send(messages, ids)
        keys, replacing = [message.key for message in messages], list(map(replaces, jobs))
        batch, readers = ReadAhead(keys, ids, replacing), (result_reader(fields["job"], self.app) for fields in jobs)
        return [
            JobHandle(self, keys[at], ids[at], reader, replaces=replacing[at], batch=batch, position=at)
            for at, reader in enumerate(readers)
        ]

    def job(self, key: str | int, id: str | int) -> JobHandle:
        try:
            job_id = checked_id(id)
        except ValueError as error:
            raise InvalidRequest(f"Bad id: {error}.", "id") from None
        if job_id is None:
            raise InvalidRequest("The id is empty.", "id")
        return JobHandle(self, checked_key(key), job_id)

    async def status(self, key: str | int, *, history: bool = False, prefix: str = "") -> KeyStatus:
        """What a key is doing and what waits behind it.

        Args:
            history: Add what it did lately, or if it is unknown, the keys that are near it.
            prefix: Suggest only keys that start with this.
        """
        reply = await self.transport.ask(checked_key(key), {"op": "status", "history": history})
        status = KeyStatus.model_validate(reply)
        if history and not status.known:
            status.near = await self.near_keys(key, prefix=prefix)
        return status

    async def near_keys(self, key: str | int, *, prefix: str = "") -> list[str]:
        """Up to five known keys that are spelled most like this one. Every partition looks, so do not poll it."""
        request = {"op": "near", "key": (key := checked_key(key)), "prefix": prefix}
        replies = await self.transport.ask_partitions(request, partial_after=_ASIDE_SECONDS)
        found = {each for reply in replies for each in reply["keys"]}
        return nearest(key, found) if found else []

    async def note_action(self, action: str, key: str | None = None, id: str | None = None, **details: Any) -> None:
        """Tell the archive, if there is one, of an action that no partition records.

        Call it first, so that a crash cannot leave the action done and unrecorded.
        """
        body = to_json({"op": "note", "action": action, "id": id, "details": details, "token": new_id()})
        message = Message(self.names.control, key or NOTE_KEY, body, Properties(JSON, headers=by_header()))
        try:
            await self.transport.send([message], [action])
        except SubmitTimeout:
            problem = f'The broker did not confirm the record of "{action}" in time, so nothing more was done.'
            raise SubmitTimeout(problem, []) from None

    def properties(self, now: int) -> Properties:
        # The timestamp lets a job's own `expires` count from now, however long it waits in the broker.
        return Properties(JSON, timestamp=now // 1000, headers=tracing.headers())
