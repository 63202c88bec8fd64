"""The calls that a job makes: steps, sleeps and waits for callbacks.

| Phase     | The call                                        | Next                                         |
| --------- | ----------------------------------------------- | -------------------------------------------- |
| made      | has not been awaited yet                        | held, ready                                  |
| held      | waits for the replay                            | delivered, or ready once the history is over |
| ready     | is about to look at its record                  | any of those below                           |
| waiting   | waits for a time or a signal                    | ready, ending                                |
| blocked   | is a step that may not begin yet, or here       | ready                                        |
| saving    | is a step that begins once a report is durable  | ready                                        |
| executing | is a step whose code runs                       | ending, or ready to be tried again           |
| ending    | has its outcome, and waits for its turn         | delivered                                    |
| delivered | returns or raises in the job's code             |                                              |
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import orjson
import structlog

from inturn.app.context import unique_name
from inturn.app.definitions import StepDefinition
from inturn.app.errors import Fail
from inturn.runner.attempt import Attempt, backing_off, next_attempt
from inturn.runner.cleanup import INTERRUPTED_A_STEP
from inturn.runner.failures import describe, exception_for, failure_of, missing_classes
from inturn.runner.large_results import LARGE_BYTES
from inturn.runner.observer import all_of
from inturn.runner.records import Failure, Record
from inturn.wire.callbacks import Callback, JobWait, Ticket, mailbox_key, read_answer
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Suspend
from inturn.wire.limits import MAX_RESUME_BYTES, MAX_STEP_BYTES
from inturn.wire.times import format_instant

if TYPE_CHECKING:
    from inturn.runner.sequencer import Sequencer
    from inturn.runner.sites import Site
    from inturn.runner.tasks import Branch

log = structlog.get_logger()

Phase = Literal["made", "held", "ready", "waiting", "blocked", "saving", "executing", "ending", "delivered"]

_VANISHED = "its worker vanished while it ran, so it may or may not have taken effect"
_UNREAD: Any = object()


@dataclass(slots=True, eq=False, repr=False)
class Call:
    """A plain one stands for a value, such as `ctx.now()`, and is never awaited."""

    separator: ClassVar[str] = "@"
    is_counted: ClassVar[bool] = True
    """Toward the limit of steps."""

    sequencer: "Sequencer"
    name: str
    branch: "Branch" = field(init=False)
    arguments: str | None = None
    record: Record | None = None
    phase: Phase = "made"
    is_live: bool = False
    """It may act, rather than be answered by a replay."""
    is_cleanup: bool = False
    is_stopped: bool = False
    is_durable: bool = True
    given_up: asyncio.CancelledError | None = None
    """The cancel with which the job's own code gave up on it."""
    wait: Suspend | None = None
    attempt: Attempt | None = None
    task: asyncio.Task[Any] | None = None
    site: "Site | None" = None
    cleanup_id: str | None = None
    """What a cleanup step's idempotency key comes from. Its record's id will not do: a step that a crash has left
    unrecorded may have had that id, and a cancel can keep the replay from coming to that step again."""
    _waiter: asyncio.Future[None] | None = None

    async def perform(self) -> Any:
        sequencer = self.sequencer
        if not sequencer.enter(self):
            await sequencer.refuse()
        try:
            while self.phase != "delivered":
                if sequencer.execution.is_unwinding:
                    raise asyncio.CancelledError
                if self.phase != "ready":
                    self._waiter = sequencer.loop.create_future()
                    try:
                        await self._waiter
                    except asyncio.CancelledError as cancel:
                        self._give_up(cancel)
                elif attempt := self._go_on():
                    await attempt
                    self._attempted()
            return self._conclude()
        finally:
            sequencer.leave(self)

    # What the sequencer does with it.

    @property
    def until(self) -> float:
        return self.wait.until or 0 if self.wait else 0

    @property
    def is_signalled(self) -> bool:
        return bool(self.wait and any(name in self.sequencer.execution.run.signals for name in self.wait.signals))

    @property
    def attempt_id(self) -> str | None:
        """The id that its attempts find in their context."""
        return self.cleanup_id or (self.record.id if self.record else None)

    def go_live(self) -> None:
        self.is_live = True
        if self.phase == "held":
            self._resume("ready")

    def recall(self) -> None:
        """It has been given its record by a replay."""

    def why_not_as_before(self, record: Record) -> str | None:
        """What keeps a replay from giving it the answer that this record once gave."""
        return None

    def wake(self) -> None:
        if self.phase in ("waiting", "blocked", "saving"):
            self.sequencer.stop_waiting(self)
            self._resume("ready")

    def stop(self, *, interrupt: bool) -> None:
        self.is_stopped = True
        if self.attempt and interrupt:
            self.attempt.interrupt("stop")
        elif self.phase != "saving":
            self.wake()

    def is_ready_for_its_ending(self) -> bool:
        assert self.record is not None
        return self.phase == "held" and (self.record.kind != "abandoned" or self.given_up is not None)

    def on_due(self) -> None:
        self.sequencer.stop_waiting(self)
        self._end()

    def on_durable(self) -> None:
        self.is_durable = True
        self.sequencer.became_durable(self)

    def deliver(self) -> None:
        self._resume("delivered")

    def unwind(self) -> None:
        if self._waiter:
            self._waiter.cancel()

    # What each kind of call does.

    def _begin(self, record: Record) -> Awaitable[None] | None:
        """Move on from "ready". An attempt at a step is returned, to be awaited."""
        raise NotImplementedError

    def _has_outcome(self, record: Record) -> bool:
        return record.kind in ("abandoned", "cancelled")

    def _attempted(self) -> None:
        raise NotImplementedError

    def _answer(self, record: Record) -> Any:
        return None

    def _go_on(self) -> Awaitable[None] | None:
        record = self.record
        assert record is not None
        if record.kind != "open" and self._has_outcome(record):
            self._end()
        elif self.given_up or self.is_stopped:
            record.kind, record.at = "cancelled" if self.is_stopped else "abandoned", self.sequencer.clock()
            self._end()
        else:
            return self._begin(record)
        return None

    def _end(self, *, save: bool = False, sends: Sequence[Outgoing] = ()) -> None:
        """With `save` the job hears of the outcome only once that is durable."""
        self.phase, self.is_durable = "ending", not save
        self.sequencer.end(self, sends)

    def _wait_for(self, wait: Suspend) -> None:
        self.phase, self.wait = "waiting", wait
        self.sequencer.start_waiting(self)

    def _give_up(self, cancel: asyncio.CancelledError) -> None:
        if self.sequencer.execution.is_unwinding:
            raise cancel
        self.given_up = cancel
        self.sequencer.gave_up(self)

    def _resume(self, phase: Phase) -> None:
        self.phase = phase
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _conclude(self) -> Any:
        record = self.record
        if record is None or record.kind == "cancelled" or (self.is_stopped and record.kind != "failed"):
            self.sequencer.raise_stop()
        if record.kind == "abandoned" or (self.given_up and not record.swallowed_cancel):
            raise self.given_up or asyncio.CancelledError
        return self._answer(record)


class StepCall(Call):
    separator = "#"

    def __init__(self, sequencer: "Sequencer", step: StepDefinition, code: Callable[[], Any]) -> None:
        Call.__init__(self, sequencer, step.name)
        self._step = step
        self._code = code
        self._result = _UNREAD
        self._cause: BaseException | None = None
        self._has_saved = self._has_announced = False
        self._began = 0.0
        # The fence of its last failed attempt. The next waits until that is durable, or a crash would undo the count.
        self._failed_in: int | None = None

    def _has_outcome(self, record: Record) -> bool:
        if record.kind == "begun" and not self._has_announced:
            record.kind, record.at, record.data = "failed", self.sequencer.clock(), Failure(_VANISHED, None, 1, True)
            self.sequencer.history.decisions += 1
        elif record.kind == "begun" and (self.given_up or self.is_stopped):
            self._take_back_announcement(record)
        return record.kind in ("done", "failed", "abandoned", "cancelled")

    def _begin(self, record: Record) -> Awaitable[None] | None:
        sequencer, step = self.sequencer, self._step
        execution = sequencer.execution
        if record.kind == "retrying" and record.data.next_try > sequencer.clock():
            self._wait_for(backing_off(record.data, step.name))
        elif not sequencer.may_execute():
            self._take_back_announcement(record)
            self.phase = "blocked"
            sequencer.review()
        elif not self._has_saved and (
            step.at_most_once or sequencer.has_unsaved_decisions or self._failed_in == execution.run.fence
        ):
            if step.at_most_once:
                self._has_announced, record.kind = True, "begun"
                sequencer.history.unsaved[record] = None
                execution.run.hold_key(self, step.timeout)
            self.phase, self._has_saved = "saving", True
            sequencer.save_before(self)
        else:
            number, observers = record.data.attempts + 1 if record.kind == "retrying" else 1, execution.shared.observers
            observed = all_of([each.step(execution, step.name, number) for each in observers]) if observers else None
            self.phase, self._began = "executing", sequencer.loop.time() if execution.shared.stats.is_timing else 0
            sequencer.working += 1
            execution.activity_changed()
            self.attempt = Attempt(execution.shared, step.timeout, step.at_most_once, self._warn_overdue)
            return self.attempt.run((self.cleanup_id or record.id, number), self._code, step.in_thread, observed)
        return None

    def on_due(self) -> None:
        self.wake()

    def why_not_as_before(self, record: Record) -> str | None:
        replay = self.sequencer.replay
        try:
            if record.kind == "done":
                self._result = self._step.result.read(record.data)
            elif record.kind == "failed" and replay and replay.code_has_changed:
                exception_for(self.name, record.data)
                return missing_classes(record.data)
        except Exception as error:
            return describe(error)
        return None

    def _attempted(self) -> None:
        sequencer, step, attempt, record = self.sequencer, self._step, self.attempt, self.record
        assert attempt is not None and record is not None
        self.attempt, self.phase = None, "ready"
        sequencer.attempt_ended(self)
        if self._has_announced:
            sequencer.execution.run.release_key(self)
        sequencer.execution.activity_changed()
        if progress := sequencer.execution.progress:
            progress.attempt_ended(
                self.cleanup_id or record.id, is_last=attempt.error is None and not attempt.interrupted
            )
        if self._began:
            sequencer.execution.shared.stats.steps[step.name].add(sequencer.loop.time() - self._began)
        error = attempt.timeout_error if attempt.interrupted == "timeout" else attempt.error
        if attempt.cancel:
            self.given_up = attempt.cancel
            is_cancel = isinstance(attempt.error, asyncio.CancelledError)
            if is_cancel and not step.at_most_once:
                return
            # A thread or an at-most-once step never saw the cancel, which reaches the job now.
            record.swallowed_cancel = not (is_cancel or step.in_thread or step.at_most_once)
        if error is None:
            error = self._keep_result(record, attempt.value)
        elif attempt.interrupted in ("stop", "evict", "force"):
            self._has_announced = False
            return
        if error is not None:
            self._note_failure(record, error)

    def _keep_result(self, record: Record, value: Any) -> Fail | None:
        history = self.sequencer.history
        try:
            text, result = self._step.result.keep(value)
        except Fail as failure:
            return failure
        if history.result_bytes + len(text) > MAX_STEP_BYTES:
            return Fail(f"The results of a job's steps may take {MAX_STEP_BYTES >> 20} MB in all.")
        history.result_bytes += len(text)
        if history.result_bytes >= LARGE_BYTES:
            execution = self.sequencer.execution
            execution.shared.large_results.note(execution.job.name, history.result_bytes, execution.shared.loop.time())
        record.kind, record.at, record.data, self._result = "done", self.sequencer.clock(), text, result
        self._end(save=True)
        return None

    def _note_failure(self, record: Record, error: BaseException) -> None:
        execution, step, now = self.sequencer.execution, self._step, self.sequencer.clock()
        earlier = record.data if record.kind == "retrying" else None
        number, first_failure = (earlier.attempts + 1, earlier.first_failure) if earlier else (1, None)
        again = None if step.at_most_once else next_attempt(step.retry, error, number, first_failure, now)
        fields = execution.log_fields | {"step": step.name, "attempt": number, "error": describe(error)}
        self._cause, record.at = error, now
        if again:
            log.warning("step_retrying", **fields, next_try=format_instant(again.next_try))
            execution.shared.stats.retries[execution.job.name, step.name] += 1
            record.kind, record.data, record.swallowed_cancel = "retrying", again, False
            self._has_saved, self._failed_in = False, execution.run.fence
            self.sequencer.history.unsaved[record] = None
        else:
            log.warning("step_failed", **fields)
            record.kind, record.data = "failed", failure_of(error, number)
            self._end(save=True)

    def _conclude(self) -> Any:
        if self.given_up:
            setattr(self.given_up, INTERRUPTED_A_STEP, True)
        return super()._conclude()

    def _answer(self, record: Record) -> Any:
        if record.kind == "done":
            return self._step.result.read(record.data) if self._result is _UNREAD else self._result
        failure = exception_for(self.name, record.data)
        if self.is_cleanup:
            self.sequencer.cleanup_failed(failure)
        raise failure from self._cause

    def _take_back_announcement(self, record: Record) -> None:
        if self._has_announced:
            self._has_announced = self._has_saved = False
            record.kind = "open"
            self.sequencer.history.unsaved[record] = None
            self.sequencer.execution.run.release_key(self)

    def _warn_overdue(self) -> None:
        remedy = "its key stays held until its thread has returned or been stopped; give its I/O a timeout"
        log.warning("step_overdue", **self.sequencer.execution.log_fields, step=self.name, remedy=remedy)


class Sleep(Call):
    separator = "#"

    def __init__(self, sequencer: "Sequencer", ends: Callable[[int], int]) -> None:
        super().__init__(sequencer, "sleep")
        self._ends = ends

    def _begin(self, record: Record) -> None:
        if record.kind != "sleep":
            record.kind, record.data = "sleep", record.data or self._ends(self.sequencer.clock())
            self.sequencer.history.unsaved[record] = None
        self._wait_for(Suspend("waiting", "sleeping", record.data))


class Expect(Call):
    """Opens a mailbox, and returns the ticket."""

    separator = "#"

    def __init__(self, sequencer: "Sequencer", source: str, serial: str | int | None, millis: int, many: bool) -> None:
        super().__init__(sequencer, "expect")
        self._many = many
        self._source, self._serial, self._millis = source, serial, millis

    def recall(self) -> None:
        record = self.record
        assert record is not None
        # A retry that resumes waits anew, under the serial that the vendor may already have.
        if record.kind == "expect" and (wait := JobWait.read(record.data)).signal != self._signal and not wait.answer:
            self.sequencer.save(self._open(record, wait.key))

    @property
    def _signal(self) -> str:
        assert self.record is not None
        # With the due time, so that an id used again after it was forgotten gets a mailbox of its own.
        return unique_name(self.sequencer.execution, f"{self.record.id}@{self.sequencer.execution.job.due}")

    def _has_outcome(self, record: Record) -> bool:
        return True

    def _begin(self, record: Record) -> None:
        key = mailbox_key(self._source, self._signal if self._serial is None else self._serial)
        self._end(save=True, sends=self._open(record, key))

    def _open(self, record: Record, key: str) -> list[Outgoing]:
        execution, now = self.sequencer.execution, self.sequencer.clock()
        wait = JobWait(key, now + self._millis, self._signal)
        record.kind, record.at, record.data = "expect", now, wait.write()
        self.sequencer.history.unsaved[record] = None
        body = orjson.dumps({"op": "expect", "timeout": f"{self._millis}ms"} | ({"many": True} if self._many else {}))
        return [wait.request(execution.key, execution.job.id, body)]

    def _answer(self, record: Record) -> Ticket:
        return _JobTicket(self.sequencer, record, self._many)


class _JobTicket(Ticket):
    def __init__(self, sequencer: "Sequencer", opened: Record, many: bool) -> None:
        wait, execution = JobWait.read(opened.data), sequencer.execution
        source, _, serial = wait.key.partition("/")
        answer = partial(execution.await_callback, opened, many)
        super().__init__(execution.app, source, serial, wait.deadline, answer, many)
        self._execution = execution

    @property
    def url(self) -> str:
        return self._execution.varies(super().url)


class Answer(Call):
    """Awaits a ticket."""

    def __init__(self, sequencer: "Sequencer", opened: Record) -> None:
        super().__init__(sequencer, "callback")
        self._opened = opened

    def is_ready_for_its_ending(self) -> bool:
        assert self.record is not None
        wait = JobWait.read(self._opened.data)
        has_answer = bool(wait.answer) or wait.signal in self.sequencer.execution.run.signals
        return super().is_ready_for_its_ending() and (has_answer or self.record.kind != "open")

    def _begin(self, record: Record) -> None:
        wait = JobWait.read(self._opened.data)
        if wait.answer:
            self._end()
            return
        # The mailbox alone says when time is up, so a callback that beat the deadline is never missed.
        reason = f'waiting for the callback "{wait.key}" until {format_instant(wait.deadline)}'
        self._wait_for(Suspend("waiting", reason, signals=(wait.signal,)))

    def _answer(self, record: Record) -> Callback:
        wait = JobWait.read(self._opened.data)
        answer = wait.answer or self.sequencer.execution.run.signals[wait.signal]
        # A dead letter could not carry a longer one.
        if not wait.answer and len(answer) <= MAX_RESUME_BYTES:
            self._opened.data = wait._replace(answer=answer).write()
            self.sequencer.history.unsaved[self._opened] = None
        return read_answer(orjson.loads(answer))
