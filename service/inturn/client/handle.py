"""A handle on one job: its outcome, status and cancellation."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Generic, Protocol, cast

from inturn.app.job_calls import R_co
from inturn.client.outcomes import ReadAhead, result_request
from inturn.client.requests import Reply
from inturn.client.transport import Transport
from inturn.wire.control import Cancel, CancelGuard, Signal
from inturn.wire.ended import ResultTimeout, result_of
from inturn.wire.fields import validated
from inturn.wire.key_values import pack_value
from inturn.wire.status import JobStatus, Outcome
from inturn.wire.submission import new_id
from inturn.wire.times import Duration, format_instant, to_seconds


class _Client(Protocol):
    """A handle asks for the transport at each call, because a client that was closed makes a new one."""

    @property
    def transport(self) -> Transport: ...


class JobHandle(Generic[R_co]):
    """A job, known by its key and id. Any process can make one with `client.job(key, id)`."""

    __slots__ = ("_batch", "_client", "_position", "_read_result", "_replaces", "id", "key")

    def __init__(
        self,
        client: _Client,
        key: str,
        job_id: str,
        read_result: Callable[[Any], R_co] | None = None,
        *,
        replaces: bool = False,
        batch: ReadAhead | None = None,
        position: int = 0,
    ) -> None:
        self._batch, self._position = batch, position
        self._replaces = replaces
        self._read_result = read_result
        self._client = client
        self.key = key
        self.id = job_id

    def __repr__(self) -> str:
        return f"JobHandle(key={self.key!r}, id={self.id!r})"

    async def outcome(self, timeout: Duration | None = None) -> Outcome:
        """Wait until the job ends, however it does."""
        transport, seconds = self._client.transport, None if timeout is None else to_seconds(timeout)
        reply = self._batch.take(transport, self._position) if self._batch else None
        reply = reply or await self._ask_for_outcome(transport, seconds)
        if self._batch:
            self._batch.taken(self._position)
        return Outcome.model_validate(reply)

    async def _ask_for_outcome(self, transport: Transport, seconds: float | None) -> Reply:
        ask, withdraw = result_request(self.id, replaces=self._replaces)
        request = await transport.gather(transport.names.control, self.key, ask, bool, seconds, withdraw)
        if not request.replies:
            raise ResultTimeout(f'Job "{self.id}" of key "{self.key}" did not end within {seconds:g} s. It goes on.')
        return request.replies[0]

    async def result(self, timeout: Duration | None = None) -> R_co:
        """Wait for what the job returns. Raises JobFailed or JobCancelled if it ends otherwise."""
        return self.result_of(await self.outcome(timeout))

    def result_of(self, outcome: Outcome) -> R_co:
        return cast(R_co, result_of(outcome, self._read_result))

    async def status(self, *, history: bool = False) -> JobStatus:
        fields = {"op": "status", "id": self.id, "history": history}
        return JobStatus.model_validate(await self._client.transport.ask(self.key, fields))

    async def cancel(
        self, *, force: bool = False, only_if: CancelGuard | None = None, started: datetime | None = None
    ) -> JobStatus:
        """Returns once the cancel is committed. A job that has begun still runs its `finally` steps.

        Args:
            force: If the job has begun, end it with no further step, and pause its key.
            only_if: "not_begun" or "diverged". Raises Refused if the job has begun, or is no longer diverged.
            started: From the status that you read. Raises Refused if that job has ended, whatever has its id by now.
        """
        request = validated(Cancel, {"id": self.id, "force": force, "only_if": only_if, "started": started})
        fields = {"op": "cancel"} | request.model_dump(exclude_defaults=True)
        if request.started is not None:
            fields["started"] = format_instant(request.started)
        return JobStatus.model_validate(await self._client.transport.ask(self.key, fields))

    async def signal(
        self, name: str, value: Any = None, *, token: str | None = None, number: int | None = None
    ) -> JobStatus:
        """Hand a value to this job's next `ctx.signal(name)`. It is kept until then, also before the job starts.

        Args:
            token: The same token again is a resend, and gives the job nothing more.
            number: From the `signal_numbers` of the status that you read. Raises Refused unless it is at that wait.
        """
        fields = {"op": "signal", "id": self.id, "name": name, "token": token or new_id()} | pack_value(value)
        if number is not None:
            fields["number"] = number
        validated(Signal, fields)
        return JobStatus.model_validate(await self._client.transport.ask(self.key, fields))
