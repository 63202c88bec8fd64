"""One run of a job's code, from the top, and the verdict on how it ended."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import structlog

from inturn.app.codecs import write_job_result
from inturn.app.context import WHOLE_JOB, Context, running_job, running_step
from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS, StepDefinition
from inturn.app.errors import Fail, StepFailed
from inturn.runner import waits
from inturn.runner.calls import STOP, Calls
from inturn.runner.failures import describe, trace
from inturn.runner.flow import Call, moving_on
from inturn.runner.observer import all_of
from inturn.runner.run import Run
from inturn.runner.steps import StepCall, backing_off, next_attempt, timed_out
from inturn.runner.threads import Attempted, in_thread, outlast_cancels
from inturn.runner.workshop import Workshop
from inturn.wire.callbacks import Ticket
from inturn.wire.errors import InvalidRequest
from inturn.wire.internal import Finish, Suspend
from inturn.wire.limits import MAX_STEPS
from inturn.wire.times import format_instant

log = structlog.get_logger()

_SPENT = "spent"
_STEP_KINDS = ("done", "failed", "retrying", "begun", "outlasted", "expect")


class Execution(Calls):
    def __init__(
        self, shop: Workshop, run: Run, on_end: Callable[["Execution", Finish | Suspend | None], None]
    ) -> None:
        Calls.__init__(self, shop, run, run.loop.create_task(self._main(on_end), context=shop.context.copy()))
        self.attempt = 1
        self._definition = shop.jobs[run.job.name]
        self._has_stepped = False
        self._began = 0.0

    def step(self, definition: StepDefinition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        call = StepCall(self, definition, args, kwargs)
        self._name_call(call, definition.name, (args, kwargs))
        self._has_stepped = True
        return call.perform()

    def sleep(self, millis: int) -> Coroutine[Any, Any, None]:
        return waits.sleep(self, self._name_call(Call(), "sleep", millis), millis)

    def expect(self, source: str, serial: str | int | None, millis: int) -> Coroutine[Any, Any, Ticket]:
        self._has_stepped = True
        return waits.expect(self, self._name_call(Call(), "expect", (source, serial)), source, serial, millis)

    def now(self) -> int:
        if running_step.get() or self.code_has_stopped or self.shop.current_task() is None:
            return self.clock()
        name = self._branch_of_caller("now", None)[1].take("now").replace("#", "@")
        if name not in self.run.records:
            if len(self.run.records) >= MAX_STEPS:
                return self.clock()
            self.run.note(name, ("now", self.clock(), None))
        return self.run.records[name][1]

    def time_out(self) -> None:
        flow, now = self.flow, self.run.loop.time()
        left = DEFAULT_TIMEOUT_SECONDS - (0 if flow.calls else now - flow.idle_since)
        if self._definition.timeout is None and not self._definition.in_thread and left > 0.001:
            self.shop.timeouts.set(self, left, now)
        else:
            self._stop("timeout")

    async def _main(self, on_end: Callable[["Execution", Finish | Suspend | None], None]) -> None:
        # One coroutine down to the job's own, because each further one is passed through at every await.
        self._begun = True
        flow = self.flow
        ending: Finish | Suspend | None
        try:
            arguments = self._begin()
            if isinstance(arguments, dict):
                value, error = None, None
                try:
                    value = await self._code(arguments)
                except BaseException as raised:
                    if not self._is_the_jobs(raised):
                        raise
                    error = raised
                if error is not None and not flow.halt:
                    await self._wind_up_helpers(error)
                halt = self._stop_the_clock()
                if flow.calls:
                    await flow.wind_down()
                ending = self._halted(halt) if halt else self._judge(value, error)
                # Its traceback leads back to this frame.
                del error
            else:
                ending = arguments
        except asyncio.CancelledError:
            # With no halt it came from outside, perhaps from a closing event loop. That counts as a crash.
            self.shop.timeouts.clear(self)
            ending = flow.halt
        except Exception as crash:
            log.exception("run_crashed", **self.log_fields)
            ending = Finish("failed", error=describe(crash), traceback=trace(crash))
        self.code_has_stopped = True
        if isinstance(ending, Suspend):
            ending.knew_of_cancel = self.cancelled
        on_end(self, ending)

    def _begin(self) -> dict[str, Any] | Finish | Suspend:
        """The arguments for the job's code, or how the run ends without it."""
        definition, flow, job, records = self._definition, self.flow, self.job, self.run.records
        try:
            arguments = definition.arguments.read(job.body)
        except InvalidRequest as error:
            return Finish("failed", error=describe(error), invalid=True)
        seconds, backs_off = definition.timeout or DEFAULT_TIMEOUT_SECONDS, False
        if records:
            if WHOLE_JOB in records:
                self.attempt = records[WHOLE_JOB][2]["attempts"] + 1
                backs_off = len(records) == 1 and records[WHOLE_JOB][2]["next"] > self.clock()
            seconds -= self._spent()
            if STOP in records:
                self._stop(records[STOP][2])
        if self.cancelled and (backs_off or not self._resumed):
            return Finish("cancelled")
        if not flow.may_begin():
            return moving_on()
        if self.shop.tally.is_timing and not records:
            self.shop.tally.start_delays[job.name].add(max(self.clock() - job.due, 0) / 1000)
        self._began = flow.idle_since = flow.loop.time()
        self.shop.timeouts.set(self, seconds, self._began)
        return arguments

    def _code(self, arguments: dict[str, Any]) -> Any:
        definition, context = self._definition, Context(self)
        running_job.set(context)
        leading = (context,) if definition.arguments.takes_context else ()
        if definition.in_thread:
            return self._in_thread(partial(definition.function, *leading, **arguments))
        if self.shop.observers:
            return self._observed(partial(definition.function, *leading, **arguments))
        return definition.function(*leading, **arguments)

    async def _observed(self, code: Callable[[], Awaitable[Any]]) -> Any:
        with all_of([observer.run(self.key, self.job) for observer in self.shop.observers]):
            return await code()

    async def _in_thread(self, code: Callable[[], Any]) -> Any:
        call = Call(WHOLE_JOB, executing=True)
        self.flow.open(call)
        running_step.set((WHOLE_JOB, self.attempt))
        threaded = partial(in_thread, self.shop.threads, code, lambda: None)
        task = asyncio.create_task(self._attempted(partial(self._observed, threaded)))
        await outlast_cancels(task)
        self.flow.close(call)
        if self.stopping:
            self._mark_stop()
        value, error = task.result()
        if error is not None:
            raise error
        return value

    async def _wind_up_helpers(self, error: BaseException) -> None:
        """gather gives up at the first exception, but the other helpers still owe their `finally` steps."""
        if unfinished := [helper for helper in self._helpers or () if not helper.done()]:
            self._stop(describe(error), interrupt=False)
            await self._attempted(partial(asyncio.gather, *unfinished, return_exceptions=True))

    async def _attempted(self, code: Callable[[], Awaitable[Any]]) -> Attempted:
        try:
            return Attempted(await code())
        except BaseException as error:
            if not self._is_the_jobs(error):
                raise
            return Attempted(error=error)

    def _is_the_jobs(self, error: BaseException) -> bool:
        """As against one that tears the run down from outside."""
        if isinstance(error, asyncio.CancelledError) and not (self.flow.halt or STOP in self.run.records):
            task = asyncio.current_task()
            return not (task and task.cancelling())
        return not isinstance(error, GeneratorExit)

    def _stop_the_clock(self) -> Suspend | None:
        """The job's function has returned. The result is the halt that made it, if one did."""
        flow = self.flow
        self.shop.timeouts.clear(self)
        if self.shop.tally.is_timing:
            self.shop.tally.runs[self.job.name].add(flow.loop.time() - self._began)
        # Or the task's context would lead back here, and leave every job to the garbage collector.
        running_job.set(None)
        halt, flow.halt = flow.halt, flow.halt or _OVER
        return halt

    def _spent(self) -> float:
        """The seconds for which earlier runs ran."""
        return float(self.run.records[_SPENT][2]) if _SPENT in self.run.records else 0.0

    def _halted(self, halt: Suspend) -> Suspend:
        if self._definition.timeout:
            self.run.note(_SPENT, ("spent", self.clock(), self._spent() + self.run.loop.time() - self._began))
        return halt

    def _judge(self, value: Any, error: BaseException | None) -> Finish | Suspend:
        stop = self.run.records[STOP][2] if STOP in self.run.records else None
        # An error in the cleanup is worse news than the stop, and takes its place.
        if stop and (error is None or not isinstance(error, Exception) or not self._has_stepped):
            if stop == "cancel":
                return Finish("cancelled")
            if stop == "timeout":
                error = timed_out(self._definition.timeout or DEFAULT_TIMEOUT_SECONDS, error)
            elif not isinstance(error, Exception):
                error = Fail(stop)
        if error is None:
            try:
                if self._unawaited:
                    step = min(call.name for call in self._unawaited).rpartition("/")[2].partition("#")[0]
                    raise Fail(f'The job called "{step}" but did not await it, so it never ran.')
                return _SUCCEEDED if value is None else Finish("succeeded", write_job_result(value))
            except Fail as failure:
                error = failure
        return self._retry_whole_job(error) or self._fail(error)

    def _retry_whole_job(self, error: BaseException) -> Finish | Suspend | None:
        records = self.run.records
        if self._has_stepped or any(name != WHOLE_JOB and record[0] in _STEP_KINDS for name, record in records.items()):
            return None
        retrying = records[WHOLE_JOB][2] if WHOLE_JOB in records else None
        again = next_attempt(self._definition.retry, error, self.attempt, retrying, self.clock())
        if again is None:
            return None
        if self.cancelled:
            return Finish("cancelled")
        next_try = format_instant(again["next"])
        log.warning("job_retrying", **self.log_fields, attempt=self.attempt, error=again["error"], next_try=next_try)
        self.shop.tally.retries[self.job.name, ""] += 1
        self.run.forget(list(records))
        self.run.note(WHOLE_JOB, ("retrying", self.clock(), again))
        return backing_off(again, None)

    def _fail(self, error: BaseException) -> Finish:
        steps = [(name, record) for name, record in self.run.records.items() if record[0] in _STEP_KINDS]
        last = max(reversed(steps), key=lambda step: step[1][1], default=None)
        # A retry may resume only at the step whose failure this is, and only if none ran after it.
        resumable = last and last[1][0] == "failed" and isinstance(error, StepFailed) and STOP not in self.run.records
        failed = [name for name, record in steps if record[0] == "failed"]
        failed_step = last[0] if last and resumable and len(failed) == 1 else None
        return Finish("failed", error=describe(error), traceback=trace(error), failed_step=failed_step)


# Stands in for a halt once the job's function has returned, so that no step begins after it.
_OVER = moving_on()
_SUCCEEDED = Finish("succeeded")


def execution_of(context: Context) -> Execution:
    """For inturn's own jobs, which need more than a Context offers."""
    execution = context._run
    assert isinstance(execution, Execution)
    return execution
