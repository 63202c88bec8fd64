"""What inturn's own jobs build on: schedules, campaigns and webhooks.

They bypass the history and the cache. Each keeps its own records, and starts from the top after every wait.
"""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from inturn.app.context import Backing, Context
from inturn.app.errors import Cancelled
from inturn.runner.attempt import Attempt
from inturn.runner.execution import execution_of
from inturn.runner.failures import TimedOut, describe, trace
from inturn.runner.permits import Permit, RunPermits
from inturn.runner.run import handover
from inturn.runner.task_body import task_body
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Suspend

__all__ = ["POLL_SECONDS", "Permit", "SystemJob", "TimedOut", "describe", "task_body", "trace"]

# A signal, a cancel or a shutdown ends a poll at once. Anything else is noticed within this time.
POLL_SECONDS = 0.1


class SystemJob:
    def __init__(self, context: Context) -> None:
        self._execution = execution = execution_of(context)
        self._run = execution.run
        self.key, self.id, self.loop = execution.key, execution.job.id, execution.shared.loop
        self.due, self.is_retry = execution.job.due, execution.job.generation > 0
        self.clock = execution.shared.clock
        self.signals = execution.run.signals
        self._woken: asyncio.Future[None] | None = None

    @property
    def backing(self) -> Backing:
        """For the context of users' code that this job calls."""
        return self._execution

    @property
    def cancelled(self) -> bool:
        return self._execution.cancelled

    @property
    def is_leaving(self) -> bool:
        return not self._execution.is_active

    def known_elsewhere(self, job: str) -> bool:
        """Whether another live worker may know this job name. The answer changes as workers are heard from."""
        return self._execution.shared.known_elsewhere(job)

    def may_begin(self) -> bool:
        """Whether further work may begin in this run."""
        return self._execution.may_begin()

    def attempt(self, seconds: float, on_overdue: Callable[[], object] | None = None) -> Attempt:
        return Attempt(self._execution.shared, seconds, on_overdue=on_overdue)

    @property
    def permits(self) -> RunPermits:
        return self._execution.permits

    def hide_in_failure(self, secrets: frozenset[str]) -> None:
        """Mask these texts in the error with which this job fails."""
        self._execution._secrets = secrets

    # Its records.

    @property
    def memo(self) -> str | None:
        return self._run.memo

    def read(self, name: str, default: Any = None) -> Any:
        return self._run.records[name][2] if name in self._run.records else default

    def note(self, name: str, data: Any) -> None:
        """Record it with the next commit. The kind of "items.7" is "items"."""
        self._run.note(name, (name.partition(".")[0], self.clock(), data))

    def forget(self, names: Iterable[str]) -> None:
        """Drop records and signals, with the next commit."""
        self._run.forget(names)

    def commit(self, sends: Sequence[Outgoing] = (), memo: str | None = None) -> asyncio.Future[None]:
        """Make these and the notes so far take effect together. The future says when they are durable."""
        durable = self.loop.create_future()
        self._run.report(lambda: None if durable.done() else durable.set_result(None), sends, memo)
        return durable

    # Waiting.

    @contextmanager
    def long_run(self) -> Iterator[None]:
        """Inside it the job has no timeout, and a cancel shows only as `cancelled`. Losing the lease still ends it."""
        execution = self._execution
        execution.set_long_run(self.wake)
        try:
            yield
        finally:
            execution.set_long_run(None)

    def wake(self, *_: object) -> None:
        if self._woken and not self._woken.done():
            self._woken.set_result(None)

    async def poll(self, seconds: float = POLL_SECONDS) -> None:
        """Wait a moment, or until a signal, a cancel or a shutdown comes."""
        self._woken = self.loop.create_future()
        timer = self.loop.call_later(min(seconds, POLL_SECONDS), self.wake)
        try:
            await self._woken
        finally:
            timer.cancel()

    def is_over(self, wait: Suspend) -> bool:
        return self._run.is_over(wait, self.clock())

    def suspend(self, wait: Suspend) -> NoReturn:
        """End this run. The job starts from the top when the wait is over."""
        if self.cancelled and not self._execution.is_in_long_run:
            raise Cancelled
        if not self._execution.is_unwinding:
            self._execution.unwind(wait)
        raise asyncio.CancelledError

    def hand_over_if_leaving(self) -> None:
        if not self.may_begin():
            self.suspend(handover())
