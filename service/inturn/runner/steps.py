"""One call of a step: its record if it has one, otherwise attempts until it does.

A record is (kind, time, data), and its kinds are part of the stored format:

    done       data is the result's JSON
    failed     out of attempts; data has the error
    retrying   data has the attempts so far and the time of the next
    begun      an at-most-once step that may or may not have taken effect
    abandoned  the job's own code gave up on it, as with wait_for
    cancelled  a cancel was raised here
    outlasted  a cancel was raised here after the step, which could not be interrupted, had finished
"""

import asyncio
from functools import partial
from typing import Any

import structlog

from inturn.app.context import Attempt, running_step
from inturn.app.definitions import StepDefinition
from inturn.app.errors import Fail, Interrupted, RetryAfter, StepFailed
from inturn.app.retry import Retry
from inturn.runner.calls import Calls
from inturn.runner.failures import TimedOut, describe, is_final, trace
from inturn.runner.flow import Call
from inturn.runner.observer import all_of
from inturn.runner.threads import Attempted, in_thread, outlast_cancels
from inturn.wire.internal import Record, Suspend
from inturn.wire.times import format_duration, format_instant

log = structlog.get_logger()

_UNRECORDED: Record = ("", 0, None)
_VANISHED = "its worker vanished while it ran, so it may or may not have taken effect"


class StepCall:
    __slots__ = ("_args", "_call", "_cause", "_execution", "_kwargs", "_result", "_step", "_was_cancelled")

    def __init__(
        self,
        execution: Calls,
        step: StepDefinition,
        call: Call,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        self._execution = execution
        self._step = step
        self._call = call
        self._args = args
        self._kwargs = kwargs
        self._cause: BaseException | None = None
        self._result: tuple[Any] | None = None
        self._was_cancelled = False

    async def perform(self) -> Any:
        execution, call = self._execution, self._call
        execution.enter(call)
        try:
            if execution.turnstile and asyncio.current_task() is not execution.task:
                await execution.turnstile.wait_for_turn(call.name)
            while True:
                kind, _, data = execution.run.records.get(call.name, _UNRECORDED)
                if kind == "done":
                    return self._result[0] if self._result else self._step.result.read(data)
                if kind == "failed":
                    failure = Interrupted if data["interrupted"] else StepFailed
                    raise failure(self._step.name, data["error"], data["attempts"], data["traceback"]) from self._cause
                if kind == "begun":
                    await execution.record(call.name, _failed(execution.clock(), _VANISHED, None, 1, interrupted=True))
                    continue
                execution.stop_if_asked(call)
                if kind == "abandoned":
                    # Whatever gave up on it, such as wait_for or a TaskGroup, does so again.
                    await asyncio.sleep(self._step.timeout)
                if kind == "retrying":
                    await execution.wait_in(call, backing_off(data, self._step.name))
                if execution.stopping or not execution.flow.may_begin():
                    await execution.get_leave(call)
                await self._attempt(data)
        finally:
            execution.flow.close(call)

    async def _attempt(self, retrying: dict[str, Any] | None) -> None:
        execution, call, step = self._execution, self._call, self._step
        number = retrying["attempts"] + 1 if retrying else 1
        if step.at_most_once and not await self._announce():
            return
        call.executing, call.interrupted = True, None
        began, token = execution.flow.loop.time(), running_step.set(Attempt(call.name, number))
        try:
            if step.at_most_once or step.in_thread:
                attempted = await self._run_to_its_end(number)
            else:
                attempted = await self._run_inline(number)
        finally:
            running_step.reset(token)
            call.executing, call.task = False, None
            execution.timeouts.clear(self)
            if step.at_most_once:
                execution.release_hold(call)
            if execution.flow.evicted:
                execution.flow.review()
        execution.tally.steps[step.name].add(execution.flow.loop.time() - began)
        if attempted.error and call.interrupted in ("stop", "evict"):
            return
        await self._settle(attempted, number, retrying)
        if self._was_cancelled:
            raise asyncio.CancelledError

    async def _announce(self) -> bool:
        """Make it durable that an at-most-once step is about to begin. False if it may not after all."""
        execution, call = self._execution, self._call
        execution.hold(call, self._step.timeout)
        begins = False
        try:
            await execution.record(call.name, ("begun", execution.clock(), None))
            begins = execution.flow.may_begin() and (call.cleanup or not execution.stopping)
        finally:
            if not begins:
                execution.release_hold(call)
                execution.run.forget([call.name])
        return begins

    async def _run_inline(self, number: int) -> Attempted:
        call = self._call
        call.task = task = asyncio.current_task()
        assert task is not None
        cancels = task.cancelling()
        self._start_timer()
        attempted = await self._invoke(number)
        if call.interrupted:
            task.uncancel()
        if task.cancelling() > cancels and isinstance(attempted.error, asyncio.CancelledError):
            self._execution.run.note(call.name, ("abandoned", self._execution.clock(), None))
            raise attempted.error
        return attempted

    async def _run_to_its_end(self, number: int) -> Attempted:
        task = asyncio.create_task(self._invoke(number))
        if not self._step.in_thread:
            self._start_timer(task)
        self._was_cancelled = await outlast_cancels(task)
        return Attempted(error=asyncio.CancelledError()) if task.cancelled() else task.result()

    async def _invoke(self, number: int) -> Attempted:
        execution, step = self._execution, self._step
        try:
            if not execution.observers:
                return Attempted(await self._code())
            with all_of([each.step(execution.key, execution.job, step.name, number) for each in execution.observers]):
                return Attempted(await self._code())
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            return Attempted(error=error)

    def _code(self) -> Any:
        if self._step.in_thread:
            function = partial(self._step.function, *self._args, **self._kwargs)
            return in_thread(self._execution.threads, function, self._start_timer)
        return self._step.function(*self._args, **self._kwargs)

    def _start_timer(self, task: asyncio.Task[Any] | None = None) -> None:
        self._execution.timeouts.set(self, self._step.timeout, partial(self._time_out, task))

    def _time_out(self, task: asyncio.Task[Any] | None) -> None:
        call, execution = self._call, self._execution
        if call.task:
            call.interrupt("timeout")
            return
        call.interrupted = "timeout"
        if task:
            task.cancel()
        else:
            remedy = "a thread cannot be stopped, so its key stays held until it returns; give its I/O a timeout"
            log.warning("step_overdue", **execution.log_fields, step=self._step.name, remedy=remedy)

    async def _settle(self, attempted: Attempted, number: int, retrying: dict[str, Any] | None) -> None:
        execution, call, step = self._execution, self._call, self._step
        now, error = execution.clock(), attempted.error
        if call.interrupted == "timeout":
            error = timed_out(step.timeout, error)
        if error is None:
            try:
                result = step.result.write(attempted.value)
                self._result = (step.result.read(result),)
                execution.count_bytes(len(result))
            except Fail as failure:
                error = failure
            else:
                outlasted = execution.stopping and not call.cleanup and (step.in_thread or step.at_most_once)
                await execution.record(call.name, ("outlasted", now, None) if outlasted else ("done", now, result))
                return
        self._cause = error
        again = None if step.at_most_once else next_attempt(step.retry, error, number, retrying, now)
        fields = execution.log_fields | {"step": step.name, "attempt": number, "error": describe(error)}
        if again:
            log.warning("step_retrying", **fields, next_try=format_instant(again["next"]))
            execution.tally.retries[execution.job.name, step.name] += 1
            execution.run.note(call.name, ("retrying", now, again))
        else:
            log.warning("step_failed", **fields)
            await execution.record(call.name, _failed(now, describe(error), trace(error), number))


def next_attempt(
    retry: Retry, error: BaseException, number: int, earlier: dict[str, Any] | None, now: int
) -> dict[str, Any] | None:
    """The data of a `retrying` record, or None if this failure is the last."""
    if is_final(error):
        return None
    first = earlier["first"] if earlier else now
    asked_for = error.millis if isinstance(error, RetryAfter) else None
    at = retry.next_try(number, first, now, asked_for)
    spent = number - (asked_for is not None)
    return None if at is None else {"attempts": spent, "first": first, "next": at, "error": describe(error)}


def backing_off(retrying: dict[str, Any], step: str | None) -> Suspend:
    attempt, error = retrying["attempts"] + 1, retrying["error"]
    return Suspend("retrying", "backing off after an error", retrying["next"], (), step, attempt, error)


def timed_out(seconds: float, cause: BaseException | None) -> TimedOut:
    error = TimedOut(f"It timed out after {format_duration(round(seconds * 1000))}.")
    # The cancel's traceback shows where the code was stuck.
    return error.with_traceback(cause.__traceback__ if cause else None)


def _failed(now: int, error: str, traceback: str | None, attempts: int, *, interrupted: bool = False) -> Record:
    return (
        "failed",
        now,
        {"error": error, "traceback": traceback, "attempts": attempts, "interrupted": interrupted},
    )
