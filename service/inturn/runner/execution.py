"""One run of a job's code, from the top, with recorded steps answered from their records.

A cancel, or the job's own timeout, is a stop. It is raised in the steps and waits that are open, or
else in the code between them, but never in cleanup code. Where it was raised is recorded, and from
then on only cleanup steps execute, so a replay takes the same way out.
"""

import asyncio
import contextvars
import sys
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog

from inturn.app.codecs import write_job_result
from inturn.app.context import WHOLE_JOB, Attempt, Context, running_job, running_step
from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS, JobDefinition, StepDefinition
from inturn.app.errors import Cancelled, Fail, StepFailed
from inturn.runner import waits
from inturn.runner.cleanup import caller_is_cleaning_up, task_is_cleaning_up
from inturn.runner.failures import describe, trace
from inturn.runner.flow import Call, Flow, moving_on
from inturn.runner.naming import Branch
from inturn.runner.observer import Observer, all_of
from inturn.runner.run import Run
from inturn.runner.steps import StepCall, backing_off, next_attempt, timed_out
from inturn.runner.tally import Tally
from inturn.runner.threads import Attempted, in_thread, outlast_cancels
from inturn.runner.timeouts import Timeouts
from inturn.wire.callbacks import Ticket
from inturn.wire.envelope import Outgoing
from inturn.wire.errors import InvalidRequest
from inturn.wire.internal import Finish, Record, Suspend
from inturn.wire.limits import MAX_STEP_BYTES, MAX_STEPS
from inturn.wire.times import format_instant

log = structlog.get_logger()

_STOP, _SPENT = "stop", "spent"
_STEP_KINDS = ("done", "failed", "retrying", "begun", "outlasted", "expect")
# A replay gets this long to reach the point where the job was, before a stop is raised between steps.
_REPLAY_SECONDS = 1.0


@dataclass(slots=True)
class Workshop:
    """What all the executions of one worker share."""

    app: str
    jobs: Mapping[str, JobDefinition]
    threads: Executor
    clock: Callable[[], int]
    resources: Any = None
    known_elsewhere: Callable[[str], bool] = lambda job: False
    """Whether another live worker may know a job name."""
    observers: list[Observer] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    timeouts: Timeouts = field(default_factory=Timeouts)
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    """What each job's context variables start as, so that none leaks from the job that ran before."""


class Execution:
    # Most runs never change these.
    attempt = 1
    stopping: str | None = None
    cancelled = False
    code_has_stopped = False
    _has_stepped = False
    _step_bytes: int | None = None
    _branch: Branch | None = None
    _holds: dict[Call, float] | None = None
    _unawaited: set[Call] | None = None
    _begun = False

    def __init__(self, shop: Workshop, run: Run, on_end: Callable[["Execution", Finish | Suspend], None]) -> None:
        self.run = run
        self.key, self.job, self.fence = run.key, run.job, run.fence
        self.app, self.clock, self.threads = shop.app, shop.clock, shop.threads
        self.resources, self.observers, self.timeouts = shop.resources, shop.observers, shop.timeouts
        self.tally, self.known_elsewhere = shop.tally, shop.known_elsewhere
        self._definition = shop.jobs[run.job.name]
        self._on_end = on_end
        self._resumed = bool(run.records)
        self.task = asyncio.get_running_loop().create_task(self._main(), context=shop.context.copy())
        self.flow = Flow(run, self.task, shop.clock)

    @property
    def log_fields(self) -> dict[str, Any]:
        return {"key": self.key, "job": self.job.name, "id": self.job.id}

    @property
    def current_step(self) -> str | None:
        names = [call.name.rpartition("/")[2].partition("#")[0] for call in self.flow.calls if not call.waiting_for]
        return ", ".join(dict.fromkeys(name for name in names if name != WHOLE_JOB)) or None

    # What a job's code asks for, through its Context.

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
            self.run.note(name, ("now", self.clock(), None))
        return self.run.records[name][1]

    # What steps, waits and inturn's own jobs build on.

    async def wait(self, wait: Suspend) -> None:
        """Wait durably for a time or a signal, keeping no record of it."""
        call = Call("", self.is_cleaning_up())
        self.flow.open(call)
        try:
            await self.wait_in(call, wait)
        finally:
            self.flow.close(call)

    def enter(self, call: Call) -> None:
        if self._unawaited:
            self._unawaited.discard(call)
        if len(self.run.records) >= MAX_STEPS and call.name not in self.run.records and not self.is_cleaning_up():
            raise Fail(f"A job may have {MAX_STEPS:,} steps and sleeps. Split it into several jobs.")
        if not call.name:
            raise Cancelled
        self.flow.open(call)

    async def wait_in(self, call: Call, wait: Suspend) -> None:
        self.stop_if_recorded(call)
        while not self.flow.is_over(wait):
            self.stop_if_asked(call)
            await self.flow.park(call, wait)

    async def get_leave(self, call: Call) -> None:
        """Return only if a step may execute here and now."""
        while True:
            self.stop_if_asked(call)
            if self.stopping and self.run.has_notes:
                await self.run.report()
            elif self.flow.may_begin():
                return
            else:
                await self.flow.park(call, moving_on(), for_good=True)

    def record(self, name: str, record: Record, sends: Sequence[Outgoing] = ()) -> asyncio.Future[None]:
        if record[0] == "outlasted":
            self._mark_stop()
        return self.run.report({name: record}, sends)

    def count_bytes(self, size: int) -> None:
        if self._step_bytes is None:
            self._step_bytes = sum(len(data) for kind, _, data in self.run.records.values() if kind == "done")
        if self._step_bytes + size > MAX_STEP_BYTES:
            raise Fail(f"The results of a job's steps may take {MAX_STEP_BYTES >> 20} MB in all.")
        self._step_bytes += size

    def hold(self, call: Call, seconds: float) -> None:
        self._holds = (self._holds or {}) | {call: self.flow.loop.time() + seconds}
        self.run.held_until = max(self._holds.values())

    def release_hold(self, call: Call) -> None:
        if self._holds:
            del self._holds[call]
            self.run.held_until = max(self._holds.values(), default=0.0)

    def is_cleaning_up(self) -> bool:
        task = asyncio.current_task()
        if task is None or isinstance(sys.exception(), asyncio.CancelledError) or caller_is_cleaning_up(task):
            return True
        return task is not self.task and task_is_cleaning_up(self.task)

    # Stopping.

    def cancel(self, *, at_launch: bool = False) -> None:
        if not self.cancelled:
            self.cancelled = True
            self._resumed |= at_launch
            self._stop("cancel")

    def stop_if_recorded(self, call: Call) -> None:
        if (record := self.run.records.get(call.name)) and record[0] in ("cancelled", "outlasted"):
            raise Cancelled

    def stop_if_asked(self, call: Call) -> None:
        self.stop_if_recorded(call)
        if self.stopping and not call.cleanup:
            if call.name:
                self.run.note(call.name, ("cancelled", self.clock(), None))
            self._mark_stop()
            raise Cancelled

    def _stop(self, reason: str) -> None:
        if not self.stopping:
            self.stopping = reason
            for call in (*self.flow.calls, *(self._unawaited or ())):
                call.cleanup |= call.caller is not None and any(map(task_is_cleaning_up, (call.caller, self.task)))
        for call in self.flow.calls:
            if not call.cleanup:
                call.interrupt("stop")
                call.wake()
        if self._resumed or self.flow.calls or not self._begun:
            self.flow.loop.call_later(_REPLAY_SECONDS, self._stop_between_steps)
        else:
            self._stop_between_steps()

    def _stop_between_steps(self) -> None:
        if self.code_has_stopped or self.flow.halt or _STOP in self.run.records:
            return
        if self.flow.calls or self._unawaited or task_is_cleaning_up(self.task):
            self.flow.loop.call_later(_REPLAY_SECONDS, self._stop_between_steps)
        else:
            self._mark_stop()
            self.task.cancel()

    def _mark_stop(self) -> None:
        if _STOP not in self.run.records:
            self.run.note(_STOP, ("stop", self.clock(), self.stopping))

    # Naming calls.

    def _name_call(self, name: str, arguments: object) -> Call:
        inside = running_step.get()
        task = None if inside else asyncio.current_task()
        if task is None:
            where = "a step" if inside and inside.step != WHOLE_JOB else "a plain `def` job"
            raise Fail(f'"{name}" cannot be awaited in {where}. Await it in the body of an `async def` job.')
        branch, cleanup = self._branch_of(task, name, arguments), bool(self.stopping) and self.is_cleaning_up()
        if _STOP not in self.run.records or branch.peek(name) in self.run.records:
            call = Call(branch.peek(name, take=True), cleanup, caller=task)
        else:
            # A replay may get further than the stop did, so such calls must not shift the cleanup's names.
            call = Call(branch.peek(f"cleanup/{name}", take=True) if cleanup else "", cleanup)
        if self._unawaited is None:
            self._unawaited = set()
        self._unawaited.add(call)
        return call

    def _branch_of(self, task: asyncio.Task[Any], name: str, arguments: object) -> Branch:
        if self._branch is None:
            self._branch = Branch(self.task)
        return self._branch.for_task(task, name, arguments)

    # The job as a whole.

    async def _main(self) -> None:
        self._begun = True
        try:
            ending = await self._run_job()
        except asyncio.CancelledError:
            if self.flow.halt is None:
                # From outside: the event loop is closing. The lease will see to the job.
                raise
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
            self.stopping = records[_STOP][2] if _STOP in records else self.stopping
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
        attempted = await (self._in_thread(code) if definition.in_thread else self._observed(code))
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

    async def _in_thread(self, code: Callable[[], Any]) -> Attempted:
        call = Call(WHOLE_JOB, executing=True)
        self.flow.open(call)
        running_step.set(Attempt(WHOLE_JOB, self.attempt))
        task = asyncio.create_task(self._observed(partial(in_thread, self.threads, code, lambda: None)))
        await outlast_cancels(task)
        self.flow.close(call)
        if self.stopping:
            self._mark_stop()
        return task.result()

    async def _observed(self, code: Callable[[], Awaitable[Any]]) -> Attempted:
        try:
            if not self.observers:
                return Attempted(await code())
            with all_of([observer.run(self.key, self.job) for observer in self.observers]):
                return Attempted(await code())
        except GeneratorExit:
            raise
        except BaseException as error:
            task = asyncio.current_task()
            ours = self.flow.halt or _STOP in self.run.records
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
        stop = self.run.records[_STOP][2] if _STOP in self.run.records else None
        # An error in the cleanup is worse news than the stop, and takes its place.
        if stop and (error is None or not isinstance(error, Exception) or not self._has_stepped):
            if stop == "cancel":
                return Finish("cancelled")
            error = timed_out(self._definition.timeout or DEFAULT_TIMEOUT_SECONDS, error)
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
        resumable = last and last[1][0] == "failed" and isinstance(error, StepFailed) and _STOP not in self.run.records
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
