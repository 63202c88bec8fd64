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

from inturn.app.context import running_step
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
_STEP_ERRORS = (Exception, asyncio.CancelledError, SystemExit)
_VANISHED = "its worker vanished while it ran, so it may or may not have taken effect"


class StepCall(Call):
    __slots__ = (
        "_args",
        "_cause",
        "_execution",
        "_is_done",
        "_kwargs",
        "_own_task",
        "_result",
        "_step",
        "_was_cancelled",
    )

    def __init__(self, execution: Calls, step: StepDefinition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        Call.__init__(self)
        self._execution = execution
        self._step = step
        self._args = args
        self._kwargs = kwargs
        self._cause: BaseException | None = None
        self._result: Any = None
        self._own_task: asyncio.Task[Attempted] | None = None
        self._is_done = self._was_cancelled = False

    async def perform(self) -> Any:
        # One coroutine down to the step's own, because each further one is passed through at every await.
        execution, step = self._execution, self._step
        flow, records = execution.flow, execution.run.records
        execution.enter(self)
        try:
            if execution.turnstile and asyncio.current_task() is not execution.task:
                await execution.turnstile.wait_for_turn(self.name)
            while True:
                kind, _, data = records.get(self.name, _UNRECORDED)[:3]
                if kind == "done":
                    return step.result.read(data)
                is_clear = not (kind or execution.stopping or step.at_most_once) and flow.may_begin()
                if not (is_clear or await self._clear_the_way(kind, data)):
                    continue
                number = data["attempts"] + 1 if data else 1
                self.executing, self.interrupted = True, None
                began, token = flow.loop.time(), running_step.set((self.name, number))
                try:
                    if step.at_most_once or step.in_thread:
                        value, error = await self._run_to_its_end(number)
                    else:
                        cancels = self._allow_interruption(began)
                        try:
                            value, error = (
                                await (self._observed(number) if execution.shop.observers else self._code()),
                                None,
                            )
                        except _STEP_ERRORS as raised:
                            value, error = None, raised
                        if error is not None or self.interrupted:
                            self._pass_on_cancel(error, cancels)
                finally:
                    running_step.reset(token)
                    self._end_attempt()
                if execution.shop.tally.is_timing:
                    execution.shop.tally.steps[step.name].add(flow.loop.time() - began)
                if error is not None and self.interrupted in ("stop", "evict"):
                    continue
                if durable := self._settle(value, error, number, data):
                    await durable
                if self._was_cancelled:
                    raise asyncio.CancelledError
                if self._is_done:
                    return self._result
        finally:
            flow.close(self)

    def time_out(self) -> None:
        if self.task:
            self.interrupt("timeout")
            return
        self.interrupted = "timeout"
        if self._own_task:
            self._own_task.cancel()
        else:
            remedy = "a thread cannot be stopped, so its key stays held until it returns; give its I/O a timeout"
            log.warning("step_overdue", **self._execution.log_fields, step=self._step.name, remedy=remedy)

    async def _clear_the_way(self, kind: str, data: Any) -> bool:
        """Wait until an attempt may begin. False if the step's record has to be looked at again."""
        execution, step = self._execution, self._step
        if kind == "failed":
            failure = Interrupted if data["interrupted"] else StepFailed
            raise failure(step.name, data["error"], data["attempts"], data["traceback"]) from self._cause
        if kind == "begun":
            await execution.record(self.name, _failed(execution.clock(), _VANISHED, None, 1, interrupted=True))
            return False
        execution.stop_if_asked(self)
        if kind == "abandoned":
            # Whatever gave up on it, such as wait_for or a TaskGroup, does so again.
            await asyncio.sleep(step.timeout)
        if kind == "retrying":
            await execution.wait_in(self, backing_off(data, step.name))
        await execution.get_leave(self)
        return not step.at_most_once or await self._announce()

    async def _announce(self) -> bool:
        """Make it durable that an at-most-once step is about to begin. False if it may not after all."""
        execution = self._execution
        execution.hold(self, self._step.timeout)
        begins = False
        try:
            await execution.record(self.name, ("begun", execution.clock(), None))
            begins = execution.flow.may_begin() and (self.cleanup or not execution.stopping)
        finally:
            if not begins:
                execution.release_hold(self)
                execution.run.forget([self.name])
        return begins

    def _allow_interruption(self, now: float) -> int:
        """Returns how many cancels the task has pending that are not this step's business."""
        self.task = task = asyncio.current_task(self._execution.run.loop)
        assert task is not None
        self._execution.shop.timeouts.set(self, self._step.timeout, now)
        return task.cancelling()

    def _pass_on_cancel(self, error: BaseException | None, cancels: int) -> None:
        """Take back the runner's own cancel. One from the job's code, as with wait_for, abandons the step."""
        assert self.task is not None
        if self.interrupted:
            self.task.uncancel()
        if self.task.cancelling() > cancels and isinstance(error, asyncio.CancelledError):
            self._execution.run.note(self.name, ("abandoned", self._execution.clock(), None))
            raise error

    async def _run_to_its_end(self, number: int) -> Attempted:
        async def attempt() -> Attempted:
            try:
                return Attempted(await self._observed(number))
            except _STEP_ERRORS as error:
                return Attempted(error=error)

        task = asyncio.create_task(attempt())
        if not self._step.in_thread:
            self._own_task = task
            self._start_timer()
        self._was_cancelled = await outlast_cancels(task)
        return Attempted(error=asyncio.CancelledError()) if task.cancelled() else task.result()

    async def _observed(self, number: int) -> Any:
        execution, name = self._execution, self._step.name
        with all_of([each.step(execution.key, execution.job, name, number) for each in execution.shop.observers]):
            return await self._code()

    def _code(self) -> Any:
        if self._step.in_thread:
            function = partial(self._step.function, *self._args, **self._kwargs)
            return in_thread(self._execution.shop.threads, function, self._start_timer)
        return self._step.function(*self._args, **self._kwargs)

    def _start_timer(self) -> None:
        shop = self._execution.shop
        shop.timeouts.set(self, self._step.timeout, shop.loop.time())

    def _end_attempt(self) -> None:
        execution = self._execution
        self.executing = False
        self.task = self._own_task = None
        execution.shop.timeouts.clear(self)
        if self._step.at_most_once:
            execution.release_hold(self)
        if execution.flow.evicted:
            execution.flow.review()

    def _settle(
        self, value: Any, error: BaseException | None, number: int, retrying: dict[str, Any] | None
    ) -> asyncio.Future[None] | None:
        """Record how an attempt went. The future, if it matters, says when that is durable."""
        execution, step = self._execution, self._step
        now = execution.clock()
        if self.interrupted == "timeout":
            error = timed_out(step.timeout, error)
        if error is None:
            try:
                result = step.result.write(value)
                self._result = step.result.read(result)
                execution.count_bytes(len(result))
            except Fail as failure:
                error = failure
            else:
                outlasted = execution.stopping and not self.cleanup and (step.in_thread or step.at_most_once)
                self._is_done = not outlasted
                return execution.record(self.name, ("outlasted", now, None) if outlasted else ("done", now, result))
        self._cause = error
        again = None if step.at_most_once else next_attempt(step.retry, error, number, retrying, now)
        fields = execution.log_fields | {"step": step.name, "attempt": number, "error": describe(error)}
        if not again:
            log.warning("step_failed", **fields)
            return execution.record(self.name, _failed(now, describe(error), trace(error), number))
        log.warning("step_retrying", **fields, next_try=format_instant(again["next"]))
        execution.shop.tally.retries[execution.job.name, step.name] += 1
        execution.run.note(self.name, ("retrying", now, again))
        return None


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
