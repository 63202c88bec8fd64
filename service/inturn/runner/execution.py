"""One run of a job's code, from the top, and the verdict on how it ended."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import structlog

from inturn.app.codecs import write_job_result
from inturn.app.context import WHOLE_JOB, Attempt, Context, running_job, running_step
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
    attempt = 1
    _has_stepped = False

    def __init__(
        self, shop: Workshop, run: Run, on_end: Callable[["Execution", Finish | Suspend | None], None]
    ) -> None:
        super().__init__(shop, run, asyncio.get_running_loop().create_task(self._main(), context=shop.context.copy()))
        self._definition = shop.jobs[run.job.name]
        self._on_end = on_end

    def step(self, definition: StepDefinition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        call = self._name_call(definition.name, (args, kwargs))
        self._has_stepped = True
        return StepCall(self, definition, call, args, kwargs).perform()

    def sleep(self, millis: int) -> Coroutine[Any, Any, None]:
        return waits.sleep(self, self._name_call("sleep", millis), millis)

    def expect(self, source: str, serial: str | int | None, millis: int) -> Coroutine[Any, Any, Ticket]:
        self._has_stepped = True
        return waits.expect(self, self._name_call("expect", (source, serial)), source, serial, millis)

    def now(self) -> int:
        task = None if running_step.get() else asyncio.current_task()
        if task is None or self.code_has_stopped:
            return self.clock()
        name = self._branch_of(task, "now", None).peek("now", take=True).replace("#", "@")
        if name not in self.run.records:
            if len(self.run.records) >= MAX_STEPS:
                return self.clock()
            self.run.note(name, ("now", self.clock(), None))
        return self.run.records[name][1]

    async def _main(self) -> None:
        self._begun = True
        try:
            ending: Finish | Suspend | None = await self._run_job()
        except asyncio.CancelledError:
            # With no halt it came from outside, perhaps from a closing event loop. That counts as a crash.
            self.timeouts.clear(self)
            ending = self.flow.halt
        except Exception as error:
            log.exception("run_crashed", **self.log_fields)
            ending = Finish("failed", error=describe(error), traceback=trace(error))
        self.code_has_stopped = True
        if isinstance(ending, Suspend):
            ending.knew_of_cancel = self.cancelled
        self._on_end(self, ending)

    async def _run_job(self) -> Finish | Suspend:
        definition, flow, records = self._definition, self.flow, self.run.records
        try:
            arguments = definition.arguments.read(self.job.body)
        except InvalidRequest as error:
            return Finish("failed", error=describe(error), invalid=True)
        retrying, spent = None, 0.0
        if records:
            retrying = records[WHOLE_JOB][2] if WHOLE_JOB in records else None
            self.attempt = retrying["attempts"] + 1 if retrying else 1
            spent = records[_SPENT][2] if _SPENT in records else 0.0
            if STOP in records:
                self._stop(records[STOP][2])
        if self.cancelled and (
            not self._resumed or (retrying and len(records) == 1 and retrying["next"] > self.clock())
        ):
            return Finish("cancelled")
        if not flow.may_begin():
            return moving_on()

        if not records:
            self.tally.start_delays[self.job.name].add(max(self.clock() - self.job.due, 0) / 1000)
        began = flow.idle_since = flow.loop.time()
        self.timeouts.set(self, (definition.timeout or DEFAULT_TIMEOUT_SECONDS) - spent, self._time_out)
        context = Context(self)
        running_job.set(context)
        leading = (context,) if definition.arguments.takes_context else ()
        code = partial(definition.function, *leading, **arguments)
        attempted = await (self._in_thread(code) if definition.in_thread else self._attempted(code))
        if attempted.error and not flow.halt:
            await self._wind_up_helpers(attempted.error)
        self.timeouts.clear(self)
        self.tally.runs[self.job.name].add(flow.loop.time() - began)
        # Or the task's context would lead back here, and leave every job to the garbage collector.
        running_job.set(None)
        halt, flow.halt = flow.halt, flow.halt or _OVER
        if flow.calls:
            await flow.wind_down()
        if halt:
            if definition.timeout:
                self.run.note(_SPENT, ("spent", self.clock(), spent + flow.loop.time() - began))
            return halt
        return self._judge(attempted, retrying)

    async def _wind_up_helpers(self, error: BaseException) -> None:
        """gather gives up at the first exception, but the other helpers still owe their `finally` steps."""
        if unfinished := [helper for helper in self._helpers or () if not helper.done()]:
            self._stop(describe(error), interrupt=False)
            await self._attempted(partial(asyncio.gather, *unfinished, return_exceptions=True), observed=False)

    async def _in_thread(self, code: Callable[[], Any]) -> Attempted:
        call = Call(WHOLE_JOB, executing=True)
        self.flow.open(call)
        running_step.set(Attempt(WHOLE_JOB, self.attempt))
        task = asyncio.create_task(self._attempted(partial(in_thread, self.threads, code, lambda: None)))
        await outlast_cancels(task)
        self.flow.close(call)
        if self.stopping:
            self._mark_stop()
        return task.result()

    async def _attempted(self, code: Callable[[], Awaitable[Any]], *, observed: bool = True) -> Attempted:
        try:
            if not (self.observers and observed):
                return Attempted(await code())
            with all_of([observer.run(self.key, self.job) for observer in self.observers]):
                return Attempted(await code())
        except GeneratorExit:
            raise
        except BaseException as error:
            task = asyncio.current_task()
            ours = self.flow.halt or STOP in self.run.records
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling() and not ours:
                raise
            return Attempted(error=error)

    def _time_out(self) -> None:
        flow = self.flow
        left = DEFAULT_TIMEOUT_SECONDS - (0 if flow.calls else flow.loop.time() - flow.idle_since)
        if self._definition.timeout is None and not self._definition.in_thread and left > 0.001:
            self.timeouts.set(self, left, self._time_out)
        else:
            self._stop("timeout")

    def _judge(self, attempted: Attempted, retrying: dict[str, Any] | None) -> Finish | Suspend:
        error = attempted.error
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
                return Finish("succeeded", write_job_result(attempted.value))
            except Fail as failure:
                error = failure
        return self._retry_whole_job(error, retrying) or self._fail(error)

    def _retry_whole_job(self, error: BaseException, retrying: dict[str, Any] | None) -> Finish | Suspend | None:
        records = self.run.records
        if self._has_stepped or any(name != WHOLE_JOB and record[0] in _STEP_KINDS for name, record in records.items()):
            return None
        again = next_attempt(self._definition.retry, error, self.attempt, retrying, self.clock())
        if again is None:
            return None
        if self.cancelled:
            return Finish("cancelled")
        next_try = format_instant(again["next"])
        log.warning("job_retrying", **self.log_fields, attempt=self.attempt, error=again["error"], next_try=next_try)
        self.tally.retries[self.job.name, ""] += 1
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


def execution_of(context: Context) -> Execution:
    """For inturn's own jobs, which need more than a Context offers."""
    execution = context._run
    assert isinstance(execution, Execution)
    return execution
