"""One pass through a job's function from the top, and the verdict on how it ended.

While the job waits its coroutine can stay in memory, so one execution may span several runs.

| State     | Has a run | Meaning                                                        | Next                       |
| --------- | --------- | -------------------------------------------------------------- | -------------------------- |
| active    | yes       | Code runs and steps begin                                      | any                        |
| leaving   | yes       | No step begins: the worker is shutting down                    | halting, unwinding, done   |
| halting   | yes       | Nor is any ending handed over: no lease, a mismatch, or force  | unwinding, done            |
| parked    | no        | It waits in the cache, and none of its code runs               | active, unwinding          |
| unwinding | perhaps   | Its tasks have been cancelled, and every call raises           | done                       |
| done      | no        |                                                                |                            |
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isawaitable
from threading import Lock
from typing import Any, Literal, NoReturn, Protocol

import structlog

from inturn.app.codecs import write_job_result
from inturn.app.context import WHOLE_JOB, Context, running_job, running_step
from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS, JobDefinition, StepDefinition
from inturn.app.errors import Cancelled, Fail, StepFailed
from inturn.app.secret_values import hiding, note_arguments
from inturn.runner import children, key_state, limited_calls, values
from inturn.runner.attempt import Attempt, backing_off, next_attempt, running_attempt
from inturn.runner.calls import Answer, Call, Expect, Sleep, StepCall
from inturn.runner.context import RunnerContext
from inturn.runner.digests import BUILT_IN
from inturn.runner.failures import describe, timed_out, trace
from inturn.runner.generators import Generators
from inturn.runner.history import History
from inturn.runner.mismatch import Mismatch
from inturn.runner.observer import all_of
from inturn.runner.permits import RunPermits
from inturn.runner.progress import Progress, read_checkpoint, record_name
from inturn.runner.records import SPENT, Record, Retrying
from inturn.runner.run import Run, handover
from inturn.runner.sequencer import Sequencer
from inturn.runner.signals import SignalWait, StreamRead
from inturn.runner.task_body import task_body
from inturn.runner.tasks import forget_task
from inturn.wire.callbacks import Callback, Ticket, mailbox_key
from inturn.wire.errors import InvalidRequest
from inturn.wire.internal import Activity, Finish, Suspend
from inturn.wire.limits import MAX_DELAY_MS, MAX_ERROR_CHARS
from inturn.wire.submission import INTERNAL, Job
from inturn.wire.times import format_instant

log = structlog.get_logger()

State = Literal["active", "leaving", "halting", "parked", "unwinding", "done"]

REPLAY_AGAIN_MS = 60_000
# After a crash, plain code gets this long to come back to the step that it was in, before a cancel is raised in it.
_RETURN_SECONDS = 1.0
_CANCEL_AGAIN_SECONDS = 5.0
_SUCCEEDED = Finish("succeeded")

# Tasks that swallow every cancel. If they were collected, their code would run once more, outside of any job.
_abandoned: list[object] = []
# Two threads of one job may tell of progress at once.
_first_progress = Lock()


class Owner(Protocol):
    def run_ended(self, execution: "Execution", ending: Finish | Suspend | None) -> None:
        """With no ending nothing is reported, and the lease runs out."""

    def keep(self, execution: "Execution") -> bool:
        """Take a waiting execution into the cache, if it may stay there."""

    def discarded(self, execution: "Execution") -> None:
        """One that was in the cache has been unwound."""


@dataclass(slots=True, eq=False, repr=False)
class Execution:
    shared: RunnerContext
    run: Run
    _owner: Owner
    key: str = field(init=False)
    job: Job = field(init=False)
    definition: JobDefinition = field(init=False)
    task: asyncio.Task[None] = field(init=False)
    _has_history: bool = field(init=False)

    state: State = "active"
    # These follow from `state`, and are read at every call.
    is_active: bool = True
    may_go_on: bool = True
    is_parked: bool = False
    is_unwinding: bool = False
    is_done: bool = False
    is_tracked: bool = field(init=False)
    """Whether its calls, tasks and timers are kept track of. inturn's own jobs keep their records themselves."""

    attempt: int = 1
    began: float = 0.0
    cancelled: bool = False
    code_has_stopped: bool = False
    is_watched: bool = False
    is_in_thread: bool = False
    is_in_long_run: bool = False
    is_abandoned: bool = False
    is_shadow: bool = False
    """It is replayed only to check it, and no call may go live."""
    uses_holds: bool = False
    mismatch: Mismatch | None = None
    suspension: Suspend | None = None
    """Why it is unwinding, unless its task was cancelled from outside."""
    progress: Progress | None = None
    generators: Generators | None = None

    _thread: Attempt | None = None
    """Of a plain `def` job."""
    _on_news: Callable[[], None] | None = None
    _sequencer: Sequencer | None = None
    _permits: RunPermits | None = None
    _cancel_again: asyncio.TimerHandle | None = None
    _outcome: tuple[Any, BaseException | None] = (None, None)
    _has_run: bool = True
    _has_begun: bool = False
    _has_stepped: bool = False
    _was_under_way: bool = False
    _was_woken: bool = False
    _spent: float = 0.0
    _clock_started: float | None = None
    _secrets: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        shared, run = self.shared, self.run
        self.key, self.job = run.key, run.job
        self.definition = shared.jobs[run.job.name]
        self.is_tracked = self._has_history = not run.job.name.startswith(INTERNAL)
        self.task = shared.hooks.create_task(task_body(self._main()), context=shared.variables.copy())

    @property
    def sequencer(self) -> Sequencer:
        if self._sequencer is None:
            stored = self.run.records if self._has_history else {}
            self._sequencer = Sequencer(self, History(stored, self.shared.code.fingerprint))
        return self._sequencer

    @property
    def permits(self) -> RunPermits:
        self._permits = self._permits or RunPermits(self)
        return self._permits

    @property
    def has_run(self) -> bool:
        return self._has_run

    @property
    def history(self) -> History | None:
        return self._sequencer.history if self._sequencer else None

    @property
    def calls(self) -> list[Call]:
        return list(self._sequencer.calls) if self._sequencer else []

    @property
    def stop_reason(self) -> str | None:
        stopping = self._sequencer and self._sequencer.stopping
        return stopping.reason if stopping else None

    @property
    def log_fields(self) -> dict[str, Any]:
        return {"key": self.key, "job": self.job.name, "id": self.job.id}

    @property
    def current_step(self) -> str | None:
        steps = (call for call in self.calls if isinstance(call, StepCall))
        return ", ".join(dict.fromkeys(c.name for c in steps if c.phase in ("saving", "executing", "ending"))) or None

    @property
    def activity(self) -> Activity:
        return Activity(self.current_step, self.progress.text if self.progress else None)

    def activity_changed(self) -> None:
        if self.shared.changed is not None:
            self.shared.changed[self] = None

    # What a Context asks for.

    @property
    def app(self) -> str:
        return self.shared.app

    @property
    def resources(self) -> Any:
        return self.shared.resources

    @property
    def fence(self) -> int:
        return self.run.fence

    def varies(self, text: str) -> str:
        """Note a value that a replay will not be given, so that it is not compared."""
        if self.is_tracked and not running_step.get() and text not in self.sequencer.varying:
            self.sequencer.varying.append(text)
        return text

    def step(self, step: StepDefinition, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Awaitable[Any]:
        sequencer, self._has_stepped = self.sequencer_for(step.name), True
        if self.is_tracked and (step.limits or self.uses_holds or self.definition.limits):
            call: StepCall = limited_calls.LimitedStep(sequencer, step, args, kwargs)
        else:
            call = StepCall(sequencer, step, partial(step.function, *args, **kwargs))
        if self.is_tracked:
            sequencer.make(call, sequencer.digester.of_call(step.parameters, args, kwargs), (args, kwargs))
        return call.perform()

    def sleep(self, millis: int) -> Coroutine[Any, Any, None]:
        # The clock is rounded down, and a sleep must not end early.
        return self.built_in(
            Sleep(self.sequencer_for("sleep"), lambda now: now + millis + bool(millis)), millis, duration=millis
        )

    def sleep_until(self, at: int) -> Coroutine[Any, Any, None]:
        return self.built_in(Sleep(self.sequencer_for("sleep"), lambda _: at), at, duration=f"until {at}")

    def expect(self, source: str, serial: str | int | None, millis: int, many: bool) -> Coroutine[Any, Any, Ticket]:
        self._has_stepped = True
        key = mailbox_key(source, "made up" if serial is None else serial)
        if millis > MAX_DELAY_MS:
            raise InvalidRequest("The longest wait for a callback is 366 days.", "timeout")
        call = Expect(self.sequencer_for("expect"), source, serial, millis, many)
        return self.built_in(call, (source, serial), source=source, serial=serial and key.partition("/")[2], many=many)

    def await_callback(self, opened: Record, many: bool) -> Coroutine[Any, Any, Callback]:
        call = (StreamRead if many else Answer)(self.sequencer_for("a ticket"), opened)
        return self.built_in(call, None, ticket=opened.id)

    def await_signal(self, name: str, millis: int | None) -> Coroutine[Any, Any, Any]:
        return self.built_in(SignalWait(self.sequencer_for("signal", is_step=True), name, millis), None, name=name)

    submit, submit_many = children.submit, children.submit_many
    get_value, set_value, delete_value = key_state.get, key_state.set, key_state.delete

    hold_limits = limited_calls.hold

    def value(self, name: Literal["now", "uuid", "random"]) -> Any:
        return values.recorded(self, name)

    def patched(self, name: str) -> bool:
        return values.patched(self.sequencer_for("patched"), name)

    def timeout(self, millis: int) -> AbstractAsyncContextManager[object]:
        return values.timeout(self, millis)

    def should_stop(self) -> bool:
        if attempt := running_attempt.get():
            return attempt.should_stop()
        # Between steps the answer has to be the same on a replay.
        stopping = self._sequencer and self._sequencer.stopping
        return bool(stopping and stopping.was_raised and stopping.reason in ("cancel", "timeout"))

    def read_checkpoint(self) -> Any:
        step = running_step.get()
        return read_checkpoint(self.run, step[0] if step else WHOLE_JOB)

    def tell_progress(self, text: str | None, checkpoint: Any) -> None:
        step = running_step.get()
        if checkpoint is not None and not (self._has_history and (step or not self._has_stepped)):
            raise Fail("A checkpoint can be saved in a step, or in a job that has no steps.")
        if self._has_run and not self.is_shadow:
            with _first_progress:
                progress = self.progress = self.progress or Progress(self.shared, lambda: self.run, self._save)
            progress.update(step[0] if step else WHOLE_JOB, text, checkpoint, self.activity_changed)

    def _save(self, on_durable: Callable[[], None]) -> None:
        if self._has_run and self.may_go_on:
            self.sequencer.save((), on_durable)

    def built_in(self, call: Call, old_arguments: object, /, **arguments: object) -> Coroutine[Any, Any, Any]:
        if self.is_tracked:
            call.sequencer.make(call, BUILT_IN + call.sequencer.digester.of_values(arguments.items()), old_arguments)
        return call.perform()

    def sequencer_for(self, name: str, *, is_step: bool = False) -> Sequencer:
        """After a call that `is_step`, the job is no longer retried as a whole."""
        if inside := running_step.get():
            where = "a plain `def` job" if inside[0] == WHOLE_JOB else "a step"
            raise Fail(f'"{name}" cannot be awaited in {where}. Await it in the body of an `async def` job.')
        self._has_stepped |= is_step
        return self._sequencer or self.sequencer

    # What the runner does with it.

    def cancel(self, *, at_launch: bool = False) -> None:
        if not self.cancelled:
            self.cancelled = True
            # An earlier run may have been in its first step, and so owe a cleanup though nothing is recorded.
            self._was_under_way |= (at_launch or not self.run.is_first) and not self._has_begun
            if self._has_begun:
                self._request_stop("cancel")
            self.tell_of_news()

    def set_long_run(self, on_news: Callable[[], None] | None) -> None:
        """Begin `SystemJob.long_run`, in which the job sees to cancels and timeouts itself. None ends it."""
        self._on_news, self.is_in_long_run = on_news, on_news is not None
        self.sequencer.pending_stop, self.sequencer.idle_since = None, self.shared.loop.time()

    def tell_of_news(self) -> None:
        if self._on_news:
            self._on_news()
        if self._sequencer:
            self._sequencer.look_for_due()

    def leave(self) -> None:
        """Let the steps that are running finish, and begin no other."""
        if self.state == "active":
            self._enter("leaving")
            self.tell_of_news()

    def evict(self, *, force: bool = False) -> None:
        """Interrupt whatever can be interrupted."""
        if self.state in ("active", "leaving", "halting"):
            self._enter("halting")
            for attempt in (self._thread, *(call.attempt for call in self.calls)):
                if attempt:
                    attempt.interrupt("force" if force else "evict")
            self.sequencer.review()

    def resume(self, run: Run) -> None:
        self.run, self._has_run, self._was_woken = run, True, False
        self._enter("active")
        self.began = self.shared.loop.time()
        self.start_clock()
        for observer in self.shared.observers:
            observer.resumed(self)
        self.sequencer.resume()

    def unwind(self, suspension: Suspend | None) -> None:
        """End this pass through the job's code. No step runs on the way out."""
        self.suspension, sequencer = suspension, self._sequencer
        self._enter("unwinding")
        self._stop_clock()
        if sequencer:
            sequencer.resume()
            if sequencer.is_tangled:
                sequencer.timers.cancel_all()
        self._cancel_tasks()

    # What the sequencer does with it.

    def may_begin(self) -> bool:
        # Checked here too, as the process may have been frozen since the engine last looked.
        if self.is_active and not self.run.engine.has_lease(self.key, self.run.fence):
            self.evict()
        return self.is_active

    def diverge(self, mismatch: Mismatch) -> None:
        if self.mismatch is None:
            self.mismatch = mismatch
            self._enter("halting")
            self.sequencer.review()

    def wake(self) -> None:
        """Something that is no call would let the parked code go on."""
        if not self._was_woken:
            self._was_woken = True
            self.run.wake()

    def came_to_rest(self, wait: Suspend | None) -> None:
        """The job's code has settled. `wait` is what it waits for, if nothing else is under way."""
        sequencer = self.sequencer
        if self.is_unwinding:
            if self.code_has_stopped and not self._has_work_left():
                self._finish(self.suspension)
        elif self.state == "halting":
            if not (self.is_in_thread or any(call.attempt for call in sequencer.calls)):
                self._suspend(self._diverged(self.mismatch) if self.mismatch else handover(), keep=False)
        elif self.code_has_stopped and not self._has_work_left():
            self._conclude()
        elif wait or (sequencer.calls and not self.is_active):
            self._suspend(wait or handover(), keep=self.is_active)
        elif sequencer.is_waiting:
            self._stop_clock()

    def close_generators(self) -> bool:
        """Once all else of the job has ended. Says whether there may be more for it to do."""
        if not (self.generators and self.code_has_stopped) or self.sequencer.calls or self._tasks_to_stop():
            return False
        return self.generators.close_the_rest(self._outcome[1])

    @property
    def how_its_code_ended(self) -> str | None:
        if not self.code_has_stopped:
            return None
        error = self._outcome[1]
        return "the job returned" if error is None else f"the job raised {describe(error)[:500].rstrip('.')}"

    async def abandon_task(self) -> NoReturn:
        """Leave the current task waiting for ever."""
        task = asyncio.current_task()
        assert task is not None
        if not self.is_abandoned:
            remedy = "let asyncio.CancelledError through: catch Exception, not BaseException"
            log.error("job_ignores_cancels", **self.log_fields, remedy=remedy)
        self.is_abandoned = True
        for each in {task, self.task}:
            forget_task(each)
        _abandoned.append((task, self.task))
        if not self.code_has_stopped:
            self._code_ended(None, Cancelled())
        self.sequencer.review()
        while True:
            try:
                await self.shared.loop.create_future()
            except asyncio.CancelledError:
                continue

    # The job's timeout, which counts while it runs, and not while it waits or is replayed.

    def start_clock(self) -> None:
        if self._clock_started is None and self._has_run and not (self.is_unwinding or self.is_done):
            limit, sequencer, seconds = self.definition.timeout, self._sequencer, DEFAULT_TIMEOUT_SECONDS
            if limit and not (sequencer and sequencer.stopping):
                if sequencer and sequencer.playback:
                    return
                seconds = limit - self._spent
            self._clock_started = now = self.shared.loop.time()
            self.shared.timeouts.set(self, seconds, now)

    def restart_clock(self) -> None:
        self._stop_clock()
        self.start_clock()

    def time_out(self) -> None:
        sequencer, now = self.sequencer, self.shared.loop.time()
        if thread := self._thread:
            if thread.extend_timeout(self):
                return
            thread.interrupt("timeout")
        left = DEFAULT_TIMEOUT_SECONDS - (0 if sequencer.calls or self.is_in_long_run else now - sequencer.idle_since)
        if not sequencer.stopping and (self.definition.timeout or self.is_in_thread or left <= 0.001):
            self._request_stop("timeout")
            return
        if sequencer.stopping and left <= 0.001 and not self.is_in_thread:
            sequencer.stopping.interrupt_plain_code(even_cleanup=True)
        self.shared.timeouts.set(self, left if left > 0.001 else DEFAULT_TIMEOUT_SECONDS, now)

    def _stop_clock(self) -> None:
        if self._clock_started is not None:
            stalled = self.shared.timeouts.clear(self)
            self._spent += max(self.shared.loop.time() - self._clock_started - stalled, 0.0)
            self._clock_started = None

    def _request_stop(self, reason: str) -> None:
        if self._thread:
            self._thread.interrupt("stop")
        if not self.is_in_long_run:
            self.sequencer.request_stop(reason, _RETURN_SECONDS if self._was_under_way and reason == "cancel" else 0)

    # From the top to the verdict.

    def _enter(self, state: State) -> None:
        self.state = state
        self.is_active, self.may_go_on = state == "active", state in ("active", "leaving")
        self.is_parked, self.is_unwinding, self.is_done = state == "parked", state == "unwinding", state == "done"
        self.is_tracked = self._has_history and not (self.is_unwinding or self.is_done)

    async def _main(self) -> None:
        # One coroutine down to the job's own, because each further one is passed through at every await.
        try:
            arguments = self._begin()
            if not isinstance(arguments, dict):
                self.code_has_stopped = True
                self._finish(arguments)
                return
            try:
                value = await self._code(arguments)
            except BaseException as error:
                # Within its own task, this coroutine is not being destroyed: the job's code raised that.
                if isinstance(error, GeneratorExit) and asyncio.current_task(self.shared.loop) is not self.task:
                    raise
                if isinstance(error, MemoryError):
                    self.shared.on_memory_error(error)
                self._code_ended(None, error)
            else:
                self._code_ended(value, None)
        except Exception as crash:
            if isinstance(crash, MemoryError):
                self.shared.on_memory_error(crash)
            log.exception("run_crashed", **self.log_fields)
            self.code_has_stopped = True
            if not self.is_done:
                self._finish(Finish("failed", error=describe(crash), traceback=trace(crash)))

    def _begin(self) -> dict[str, Any] | Finish | Suspend:
        """The arguments for the job's code, or how the run ends without it."""
        shared, job, records = self.shared, self.job, self.run.records
        try:
            arguments = self.definition.arguments.read(str(job.body))
        except InvalidRequest as error:
            return Finish("failed", error=describe(error), invalid=True)
        if records:
            self._was_under_way = True
            self._spent = float(records[SPENT][2]) if SPENT in records else 0.0
            if WHOLE_JOB in records:
                retrying = Retrying.read(records[WHOLE_JOB][2])
                self.attempt = retrying.attempts + 1
                self._was_under_way = retrying.next_try <= shared.clock()
        if self.cancelled and not self._was_under_way:
            return Finish("cancelled")
        if not self.may_begin():
            return handover()
        if shared.stats.is_timing and not records:
            shared.stats.start_delays[job.name].add(max(shared.clock() - job.due, 0) / 1000)
        self._has_begun, self.began = True, shared.loop.time()
        if records and self._has_history:
            self.sequencer.review()
        self.start_clock()
        if self.cancelled:
            self._request_stop("cancel")
        return arguments

    def _code(self, arguments: dict[str, Any]) -> Any:
        definition, context = self.definition, Context(self)
        running_job.set(context)
        if definition.arguments.secrets:
            self._secrets = note_arguments(arguments)
        leading = (context,) if definition.arguments.takes_context else ()
        if definition.in_thread or (self.shared.observers and not self.is_shadow):
            return self._code_in_full(partial(definition.function, *leading, **arguments))
        return definition.function(*leading, **arguments)

    async def _code_in_full(self, code: Callable[[], Any]) -> Any:
        with all_of([] if self.is_shadow else [observer.run(self) for observer in self.shared.observers]):
            if not self.definition.in_thread:
                return await code()
            if self.cancelled and not (self.history and self.history.records):
                raise Cancelled
            self._thread = thread = Attempt(self.shared, None)
            self.is_in_thread, token = True, running_step.set((WHOLE_JOB, self.attempt))
            try:
                value = await thread.in_thread(code)
            except asyncio.CancelledError:
                if thread.interrupted == "timeout":
                    raise timed_out(self.definition.timeout or DEFAULT_TIMEOUT_SECONDS, None) from None
                if thread.interrupted == "stop":
                    raise Cancelled from None
                if thread.interrupted:
                    self.unwind(handover())
                raise
            finally:
                self.is_in_thread, self._thread = False, None
                running_step.reset(token)
            if not isawaitable(value):
                return value
            self.sequencer.review()
            return await value

    def _code_ended(self, value: Any, error: BaseException | None) -> None:
        if self.code_has_stopped:
            return
        # The task's context refers to this execution, and that cycle would leave every job to the garbage collector.
        # When the collector closes a job's coroutine, the context is that of whatever is running then.
        if (context := running_job.get()) and context._run is self:
            running_job.set(None)
        self.code_has_stopped, self._outcome, sequencer = True, (value, error), self._sequencer
        stopping = sequencer and sequencer.stopping
        is_from_outside = isinstance(error, asyncio.CancelledError) and self.task.cancelling() > 0
        if is_from_outside and not (self.is_unwinding or (stopping and stopping.was_raised)):
            # Perhaps the event loop is closing. That counts as a crash.
            self.unwind(None)
        if self.is_unwinding:
            self.came_to_rest(None)
        elif self.generators:
            self._stop_other_tasks(self.sequencer, error)
        elif sequencer is None or not (sequencer.is_tangled or sequencer.calls or (error and self._has_stepped)):
            self._conclude()
        else:
            self._stop_other_tasks(sequencer, error)

    def _stop_other_tasks(self, sequencer: Sequencer, error: BaseException | None) -> None:
        """Its other tasks may still owe their `finally` steps, and a running step holds the key until it is done."""
        if error is None and (failure := self._unawaited(sequencer)):
            self._outcome = None, (error := failure)
        if not sequencer.stopping:
            is_failure = error is not None and sequencer.history.calls
            sequencer.begin_stop(describe(error) if error and is_failure else None, interrupt=False)
        if sequencer.replay:
            sequencer.replay.task_ended("", error)
        sequencer.review()

    def _unawaited(self, sequencer: Sequencer) -> Fail | None:
        for call in sequencer.unawaited:
            if not (call.is_stopped or (call.task and (call.task.cancelling() or call.task.done()))):
                return Fail(f'The job called "{call.name}" but did not await it, so it never ran.')
        return None

    def _has_work_left(self) -> bool:
        sequencer = self.sequencer
        if sequencer.calls or (sequencer.playback and not self.is_unwinding):
            return True
        return not self.is_abandoned and any(task is not self.task for task in self._tasks_to_stop())

    def _tasks_to_stop(self) -> list[asyncio.Task[Any]]:
        """A job that has succeeded, or has ended with no steps, may leave tasks of plain code behind."""
        sequencer = self._sequencer
        if sequencer is None or not sequencer.is_tangled:
            return [] if self.code_has_stopped else [self.task]
        is_cut_short = self.is_unwinding or (sequencer.history.calls and self.stop_reason)
        owned = (each for each in sequencer.tasks.owned() if is_cut_short or each.has_called or each.is_cleanup)
        return [each.task for each in owned if not (each.task is self.task and self.code_has_stopped)]

    def _cancel_tasks(self) -> None:
        if self.is_unwinding:
            running = self.shared.current_task()
            for task in self._tasks_to_stop():
                if task is not running:
                    task.cancel()
            for call in self.calls:
                call.unwind()
            self._cancel_again = self.sequencer.call_later(_CANCEL_AGAIN_SECONDS, self._cancel_tasks)
            self.sequencer.review()

    def _diverged(self, mismatch: Mismatch) -> Suspend:
        reason, until = "diverged: its replay does not match its history", self.shared.clock() + REPLAY_AGAIN_MS
        error = str(mismatch)[:MAX_ERROR_CHARS]
        return Suspend("retrying", reason, until, (mismatch.signal,), error=error, diverged=True)

    def _suspend(self, wait: Suspend, *, keep: bool) -> None:
        sequencer = self.sequencer
        self._stop_clock()
        if not wait.diverged:
            if sequencer.is_tangled and sequencer.is_waiting:
                sequencer.timers.keep_deadlines()
            if self._has_history and any(record.kind != "timer" for record in sequencer.history.records.values()):
                sequencer.history.note(self.run)
            if self.definition.timeout:
                self.run.note(SPENT, ("spent", self.shared.clock(), self._spent))
        if keep and self._owner.keep(self):
            self._enter("parked")
            for observer in self.shared.observers:
                observer.parked(self, wait)
            self._end_run(replace(wait, fence=self.run.fence))
        else:
            self.unwind(wait)

    def _conclude(self) -> None:
        if self.mismatch:
            self._suspend(self._diverged(self.mismatch), keep=False)
            return
        value, error = self._outcome
        self._finish(self._judge(value, error))

    def _finish(self, ending: Finish | Suspend | None) -> None:
        self._enter("done")
        if self._cancel_again:
            # The timer would keep the job's results in memory.
            self._cancel_again.cancel()
        self._stop_clock()
        if self.generators:
            self.generators.finish(self._outcome[1])
        # The error's traceback refers to this execution, which would make a cycle.
        self._outcome = (None, None)
        if sequencer := self._sequencer:
            if sequencer.history.unsaved and sequencer.history.calls and isinstance(ending, Finish):
                sequencer.history.note(self.run)
            sequencer.close()
        if not self._has_run:
            self._owner.discarded(self)
            return
        self._end_run(ending)
        if self.shared.observers and not self.is_shadow:
            for observer in self.shared.observers:
                observer.ended(self, ending)
        self._permits = None
        if sequencer and not sequencer.is_tangled:
            self._sequencer = None

    def _end_run(self, ending: Finish | Suspend | None) -> None:
        self._has_run = False
        if self.shared.stats.is_timing and self._has_begun:
            self.shared.stats.runs[self.job.name].add(self.shared.loop.time() - self.began)
        if isinstance(ending, Suspend):
            ending.knew_of_cancel = self.cancelled
            if self._permits and not ending.diverged:
                self._permits.note_awaited()
        self._owner.run_ended(self, ending)

    def _judge(self, value: Any, error: BaseException | None) -> Finish | Suspend:
        sequencer = self._sequencer
        stopping = sequencer and sequencer.stopping
        reason = stopping.reason if stopping and stopping.was_raised else None
        if stopping and stopping.cleanup_failure and not isinstance(error, Exception):
            error = stopping.cleanup_failure
        # An error in the cleanup is worse news than the stop, and takes its place.
        if reason and not (isinstance(error, Exception) and self._has_stepped):
            if reason == "cancel":
                return Finish("cancelled")
            if reason == "timeout":
                error = timed_out(self.definition.timeout or DEFAULT_TIMEOUT_SECONDS, error)
            elif not isinstance(error, Exception):
                error = Fail(reason)
        if isinstance(error, Cancelled) and self.cancelled:
            return Finish("cancelled")
        if error is None and sequencer and sequencer.unawaited:
            error = self._unawaited(sequencer)
        if error is None:
            try:
                return _SUCCEEDED if value is None else Finish("succeeded", write_job_result(value))
            except Fail as failure:
                error = failure
        if self.definition.limits and not self.is_shadow:
            self.permits.slow(error, self.permits.of_job)
        with hiding(self._secrets):
            return self._retry_whole_job(error) or self._fail(error)

    def _retry_whole_job(self, error: BaseException) -> Finish | Suspend | None:
        records, now = self.run.records, self.shared.clock()
        if self._has_stepped or self.is_shadow or (self.history and self.history.has_steps):
            return None
        first_failure = Retrying.read(records[WHOLE_JOB][2]).first_failure if WHOLE_JOB in records else None
        again = next_attempt(self.definition.retry, error, self.attempt, first_failure, now)
        if again is None:
            return None
        if self.cancelled:
            return Finish("cancelled")
        next_try = format_instant(again.next_try)
        log.warning("job_retrying", **self.log_fields, attempt=self.attempt, error=again.error, next_try=next_try)
        self.shared.stats.retries[self.job.name, ""] += 1
        self.run.forget([name for name in records if name != record_name(WHOLE_JOB)])
        self.run.note(WHOLE_JOB, ("retrying", now, again.write()))
        return backing_off(again, None)

    def _fail(self, error: BaseException) -> Finish:
        resume = self.history.write_for_resume() if self.history and isinstance(error, StepFailed) else None
        return Finish("failed", error=describe(error), traceback=trace(error), resume=resume)


def execution_of(context: Context) -> Execution:
    execution = context._run
    assert isinstance(execution, Execution)
    return execution
