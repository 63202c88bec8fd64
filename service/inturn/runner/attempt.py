"""One attempt at users' code: its timeout, its thread, and whether another follows.

Steps, plain `def` jobs, campaign items and campaign sources all run this way.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from inspect import isawaitable
from math import inf
from threading import Lock
from typing import Any, Literal

from inturn.app.context import running_job, running_step
from inturn.app.errors import RetryAfter
from inturn.app.retry import Retry
from inturn.runner.context import RunnerContext
from inturn.runner.django import call_in_thread, check_async_connections
from inturn.runner.failures import describe, is_final, timed_out
from inturn.runner.records import Retrying
from inturn.runner.task_body import task_body
from inturn.runner.timeouts import Timed
from inturn.wire.internal import Suspend

Interruption = Literal["timeout", "stop", "evict", "force"]

_CLOCK_GRAIN = 0.002

running_attempt: ContextVar["Attempt | None"] = ContextVar("inturn_attempt", default=None)


@dataclass(slots=True, eq=False, repr=False)
class Attempt:
    """Await `run`, then read `value` and `error`.

    Args:
        seconds: Its timeout, from when the code starts.
        is_shielded: Only its timeout and a forced cancel interrupt it.
        on_overdue: Called when the timeout passes while the code is in a thread, which cannot be interrupted.
    """

    _shared: RunnerContext
    seconds: float | None
    is_shielded: bool = False
    on_overdue: Callable[[], object] | None = None

    value: Any = None
    error: BaseException | None = None
    interrupted: Interruption | None = None
    cancel: asyncio.CancelledError | None = None
    """Set if something else than this object cancelled the task meanwhile."""
    overdue_since: float = inf
    """When its thread should have ended: at its timeout, or at a forced cancel."""
    _interruptible: asyncio.Task[Any] | None = None
    _put_off: Interruption | None = None
    _code_saw_stop: bool = False

    _thread: Literal["asked", "returned", "given up"] | None = None
    _got_thread: float | None = None
    _wait_counted: float = 0.0
    _asked_for_thread: float = field(init=False)
    _claim: Lock = field(init=False)
    _waiter: asyncio.Future[None] = field(init=False)
    _from_thread: tuple[Any, BaseException | None] = field(init=False)

    async def run(
        self,
        step: tuple[str, int],
        code: Callable[[], Any],
        in_thread: bool,
        observed: AbstractContextManager[object] | None = None,
    ) -> None:
        """`step` is the name and number that the code finds in its context."""
        shared, token = self._shared, running_step.set(step)
        task, own_token = asyncio.current_task(shared.loop), running_attempt.set(self)
        assert task is not None
        cancels = task.cancelling()
        check_async_connections(step[1] > 1)
        try:
            if in_thread or observed or self.is_shielded:
                self.value = await self._run_in_full(task, code, in_thread, observed)
            else:
                # The common case, with no further coroutine to pass through at every await.
                self._interruptible = task
                self._start_timer()
                self.value = await code()
        except BaseException as error:
            # Closing raises a new GeneratorExit in each coroutine, so one that came from the code has more frames.
            is_closed = isinstance(error, GeneratorExit) and not (error.__traceback__ and error.__traceback__.tb_next)
            if is_closed or _is_collected(error, task):
                raise
            self.error = error
            if isinstance(error, MemoryError):
                shared.on_memory_error(error)
        finally:
            running_step.reset(token)
            running_attempt.reset(own_token)
            shared.timeouts.clear(self)
        if self._code_saw_stop and self.error is None:
            # It may have returned early, so its work cannot count as done.
            self.value, self.error = None, asyncio.CancelledError()
        if self.interrupted and self._interruptible is task:
            task.uncancel()
        self._interruptible = None
        if task.cancelling() > cancels and self.cancel is None:
            self.cancel = self.error if isinstance(self.error, asyncio.CancelledError) else asyncio.CancelledError()

    async def in_thread(self, code: Callable[[], Any]) -> Any:
        """Returns only once the thread has, however often the task is cancelled.

        Raises CancelledError if the code never began, or was told to stop and may have.
        """
        shared, context, job = self._shared, copy_context(), running_job.get()
        loop, self._claim, self._asked_for_thread = shared.loop, Lock(), shared.loop.time()
        context.run(running_attempt.set, self)

        def work() -> tuple[Any, BaseException | None]:
            # The loop takes this claim to call the work off, so it is either reported as not run, or run.
            if not self._claim.acquire(blocking=False):
                return None, None
            self._got_thread = loop.time()
            try:
                return context.run(call_in_thread, code), None
            except BaseException as error:
                return None, error

        self._thread, shared.in_threads[self] = "asked", job and job._run
        try:
            shared.threads.run(work, self._thread_returned)
            while self._thread == "asked":
                self._waiter = loop.create_future()
                try:
                    await self._waiter
                except asyncio.CancelledError as cancel:
                    self._was_cancelled(cancel)
        finally:
            del shared.in_threads[self]
        if self._thread == "given up" or self._code_saw_stop:
            self.interrupted = self.interrupted or self._put_off
            raise asyncio.CancelledError
        value, error = self._from_thread
        if error is not None:
            raise error
        if value is not None and isawaitable(value):
            # It was a plain wrapper around an async function, which should see what the wrapper has set.
            for variable, setting in context.items():
                if variable is not running_attempt:
                    variable.set(setting)
        return value

    @property
    def has_thread(self) -> bool:
        return self._got_thread is not None

    def extend_timeout(self, owner: Timed) -> bool:
        """Call it when a timeout has passed. The wait for a thread does not count, so it may be set again."""
        if self._thread is None:
            return False
        now = self._shared.loop.time()
        waited = (now if self._got_thread is None else self._got_thread) - self._asked_for_thread
        owed, self._wait_counted = waited - self._wait_counted, waited
        if is_early := owed > _CLOCK_GRAIN or (self._thread == "asked" and not self.has_thread):
            self._shared.timeouts.set(owner, max(owed, _CLOCK_GRAIN), now)
        return is_early

    def should_stop(self) -> bool:
        """Only its own code asks, in any thread."""
        self._code_saw_stop = bool(self.interrupted or self._put_off or (self.cancel and not self.is_shielded))
        return self._code_saw_stop

    def abandon_thread(self) -> None:
        """Go on as if its thread had ended. That is true only once this process has."""
        self._stop_waiting("given up")

    @property
    def timeout_error(self) -> BaseException:
        return timed_out(self.seconds or 0, self.error)

    def interrupt(self, reason: Interruption) -> None:
        if self.interrupted or (self.is_shielded and reason in ("stop", "evict")):
            return
        if self._interruptible:
            self.interrupted = reason
            self._interruptible.cancel()
            return
        if reason == "timeout":
            self.interrupted = reason
            if self.on_overdue:
                self.on_overdue()
        else:
            self._put_off = reason
        if not self._call_off() and reason in ("timeout", "force"):
            self.overdue_since = min(self.overdue_since, self._shared.loop.time())

    def time_out(self) -> None:
        if not self.extend_timeout(self):
            self.interrupt("timeout")

    def _thread_returned(self, outcome: tuple[Any, BaseException | None]) -> None:
        self._from_thread = outcome
        self._stop_waiting("returned")

    def _stop_waiting(self, why: Literal["returned", "given up"]) -> None:
        if self._thread == "asked":
            self._thread = why
            if not self._waiter.done():
                self._waiter.set_result(None)

    def _call_off(self) -> bool:
        """Whether its code was still waiting for a thread, and now will never run."""
        if is_called_off := self._thread == "asked" and self._claim.acquire(blocking=False):
            self._stop_waiting("given up")
        return is_called_off

    def _start_timer(self) -> None:
        if self.seconds is not None:
            self._shared.timeouts.set(self, self.seconds, self._shared.loop.time())

    async def _run_in_full(
        self,
        task: asyncio.Task[Any],
        code: Callable[[], Any],
        in_thread: bool,
        observed: AbstractContextManager[object] | None,
    ) -> Any:
        if observed:
            with observed:
                return await self._run_in_full(task, code, in_thread, None)
        self._start_timer()
        value = await self.in_thread(code) if in_thread else code()
        if in_thread and (value is None or not isawaitable(value)):
            return value
        if self.interrupted or self._put_off or (self.cancel and not self.is_shielded):
            self.interrupted = self.interrupted or self._put_off
            getattr(value, "close", lambda: None)()
            raise self.cancel or asyncio.CancelledError
        if not self.is_shielded:
            self._interruptible = task
            return await value
        self._interruptible = own = self._shared.hooks.create_task(task_body(_as_value(value)))
        await outlast_cancels(own, self._was_cancelled)
        result, error = own.result()
        if error is not None:
            raise error
        return result

    def _was_cancelled(self, cancel: asyncio.CancelledError) -> None:
        self.cancel = cancel
        if not self.is_shielded:
            self._call_off()


async def outlast_cancels(
    future: asyncio.Future[Any], on_cancel: Callable[[asyncio.CancelledError], None] = lambda cancel: None
) -> None:
    """Wait for it however often the waiter is cancelled."""
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as cancel:
            on_cancel(cancel)


async def _as_value(awaitable: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    """A task that raises SystemExit would stop the event loop."""
    task = asyncio.current_task()
    assert task is not None
    try:
        return await awaitable, None
    except BaseException as error:
        if _is_collected(error, task):
            raise
        return None, error


def _is_collected(error: BaseException, task: asyncio.Task[Any]) -> bool:
    """Whether it comes from destroying the task's coroutine, which happens outside the task."""
    is_ordinary = isinstance(error, Exception | asyncio.CancelledError | SystemExit)
    return not is_ordinary and asyncio.current_task(task.get_loop()) is not task


def next_attempt(
    retry: Retry, error: BaseException, number: int, first_failure: int | None, now: int
) -> Retrying | None:
    """None if this failure is the last."""
    if is_final(error):
        return None
    first = first_failure or now
    asked_for = error.millis if isinstance(error, RetryAfter) else None
    at = retry.next_try(number, first, now, asked_for)
    return None if at is None else Retrying(number - (asked_for is not None), first, at, describe(error))


def backing_off(retrying: Retrying, step: str | None) -> Suspend:
    attempt = retrying.attempts + 1
    return Suspend("retrying", "backing off after an error", retrying.next_try, (), step, attempt, retrying.error)
