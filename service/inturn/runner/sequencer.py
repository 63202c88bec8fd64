"""The order of one job's events.

Whatever ends, a step, a sleep, a wait or a timer, takes the next position in the history and joins a queue. Endings are
handed to the job's code one at a time, each once the code has settled: none of its callbacks is ready to run. A replay
hands them over in the same order in the same way, so every race, pool and lock goes as it did.
"""

import asyncio
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import replace
from functools import cached_property, partial
from math import ceil, inf
from typing import TYPE_CHECKING, Any, NoReturn

from inturn.app.errors import Cancelled, Fail
from inturn.runner import format1, mismatch
from inturn.runner.calls import Call, StepCall
from inturn.runner.cleanup import is_cleaning_up
from inturn.runner.digests import Digester, Seen, short_hash
from inturn.runner.history import History
from inturn.runner.playback import Playback
from inturn.runner.records import STOP, Kind, Label, Record, Stop
from inturn.runner.replay import Asked, Replay
from inturn.runner.stops import MOST_IGNORED, Stopping
from inturn.runner.tasks import Branch, JobTask, Tasks, arguments_of, error_of
from inturn.runner.timers import Timer, Timers
from inturn.runner.waiting import Waiting
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Suspend
from inturn.wire.limits import MAX_STEPS
from inturn.wire.received import Taken

if TYPE_CHECKING:
    from inturn.runner.execution import Execution

# Code that polls with sleep(0) never settles, so it gets its endings after this many passes of the event loop.
_MOST_PASSES = 100
# A job is not suspended for a plain timer that is nearer than this.
_LINGER_MS = 1_000
# A lock may be shared with other jobs, and after a crash nothing would tell of its release.
# So a job that waits for one is started again now and then: the shortest and the longest interval.
_LOOK_AGAIN_MS = (5_000, 3_600_000)
_PERFORM = Call.perform.__code__


class Sequencer:
    # What most jobs never change.
    playback: Playback | None = None
    replay: Replay | None = None
    stopping: Stopping | None = None
    pending_stop: str | None = None
    is_tangled = main_is_in_call = False
    """`is_tangled`: the job has had other tasks or timers, or has been replayed."""
    working = 0
    """The calls that are executing or saving."""
    children = child_waits = 0
    _is_checking = _has_new_callback = _has_due = _has_new_wait = False
    _passes = _refusals = _saved_decisions = 0
    _stop_not_before = 0.0
    _alarm: asyncio.TimerHandle | None = None
    _alarm_at = _earliest = inf

    def __init__(self, execution: "Execution", history: History) -> None:
        self.execution, self.history = execution, history
        self.loop, self.clock = execution.shared.loop, execution.shared.clock
        self.root = Branch("")
        self.calls: dict[Call, None] = {}
        self.unawaited: dict[Call, None] = {}
        self.idle_since = execution.began
        self.varying: list[str] = []
        self.digester = Digester(execution.shared.resources, self.varying, self._digest_coroutine)
        self._queue: deque[Call | Timer] = deque()
        if history.records:
            self.replay = Replay(history, execution.shared.code.fingerprint, execution.run.signals)
            self.playback = Playback(self, self.replay)
            self.watch()
            self.review()
        else:
            history.code = execution.shared.code.fingerprint

    @cached_property
    def tasks(self) -> Tasks:
        return Tasks(self)

    @cached_property
    def timers(self) -> Timers:
        return Timers(self)

    @cached_property
    def taken(self) -> Taken:
        return Taken(record.data for record in self.history.records.values() if record.kind == "received")

    @cached_property
    def _waiting(self) -> Waiting:
        return Waiting()

    @cached_property
    def _deferred(self) -> list[Callable[[], object]]:
        """The wake-ups that came while the job had no lease."""
        return []

    # Making calls.

    def make(self, call: Call, arguments: str | None, old_arguments: object = None, *, at_once: bool = False) -> None:
        """Give a new call its record. `old_arguments` are those from which format 1 made a label."""
        execution, branch = self.execution, self.root
        task = execution.shared.current_task()
        if task is None:
            raise Fail(
                f'"{call.name}" was called in a callback or a thread. Await it in the body of an `async def` job.'
            )
        if not execution.is_tracked:
            return
        if task is not execution.task:
            job_task = self.tasks.current()
            job_task.is_owned = job_task.has_called = True
            branch, call.is_cleanup = self._branch_for(job_task, call, arguments, old_arguments), job_task.is_cleanup
        call.is_cleanup = call.is_cleanup or is_cleaning_up(sys._getframe(3), task)
        if not at_once:
            self.unawaited[call] = None
            if self.stopping and not call.is_cleanup:
                call.is_stopped = True
                return
        branch.calls += 1
        branch.latest_call = call
        if call.is_cleanup and not self.history.follows_format_1:
            name = f"{branch.label}{call.name}#cleanup."
            call.cleanup_id = f"{name}{branch.count(name)}"
        if branch.timers:
            branch.timers = {}
        call.branch, call.arguments = branch, arguments
        if self.replay is None and not self.history.follows_format_1:
            self.admit(call, branch.label or "")
            return
        # A duration may come from a clock, and a site from a file that was replaced, so they count only after a deploy.
        is_loose = call.site or (call.name in ("sleep", "timeout") and not isinstance(call, StepCall))
        compared = None if is_loose and not (self.replay and self.replay.code_has_changed) else arguments
        asked = Asked(self.label_for(branch.label or "", call.name), call.name, compared, branch.calls, call.site)
        if self.replay is None:
            self.admit(call, asked.label)
        elif not execution.mismatch:
            (self.playback or Playback(self, self.replay)).take(call, asked, at_once=at_once)

    def admit(self, call: Call, label: str) -> None:
        """Add a call that has no record to the history."""
        history, branch = self.history, call.branch
        if call.separator == "#":
            if history.calls - history.uncounted >= MAX_STEPS and call.is_counted and not call.is_cleanup:
                self.unawaited.pop(call, None)
                raise Fail(f"A job may have {MAX_STEPS:,} steps and sleeps. Split it into several jobs.")
            history.calls += 1
            history.uncounted += not call.is_counted
        if self.execution.is_shadow:
            if call.separator == "#":
                self.execution.diverge(mismatch.after_the_end(call.name))
            return
        name = f"{label}{call.name}{call.separator}"
        while (record_id := f"{name}{branch.count(name)}") in history.records:
            pass
        call.record = self.add_record(branch, record_id, "open", None, call.arguments)
        call.go_live()

    def add_record(self, branch: Branch, record_id: str, kind: Kind, data: Any, arguments: str | None) -> Record:
        history, each = self.history, branch
        while each.started_with and each.label and each.parent and each.label not in (history.labels or ()):
            history.add_label(each.label, each.started_with)
            each = each.parent
        self._make_room()
        return history.add(record_id, kind, self.clock(), data, arguments)

    def label_for(self, label: str, name: str) -> str:
        is_after_stop = self.history.follows_format_1 and self.stopping and self.stopping.was_raised
        if is_after_stop and not label.endswith(format1.AFTER_STOP):
            return label if self.replay and self.replay.has_record(label, name) else label + format1.AFTER_STOP
        return label

    def call_of(self, coro: object) -> Call | None:
        frame = getattr(coro, "cr_frame", None) if getattr(coro, "cr_code", None) is _PERFORM else None
        return frame.f_locals["self"] if frame else None

    def started_with(self, coro: object, seen: Seen | None = None) -> Label:
        function, arguments = arguments_of(coro)
        digester = Digester(
            self.execution.shared.resources, self.varying, partial(self._digest_coroutine, seen=seen), seen
        )
        return Label(function, digester.of_values(arguments))

    def _digest_coroutine(self, coro: object, seen: Seen | None = None) -> str:
        call = self.call_of(coro)
        text = f"{call.name} {call.arguments}" if call else " ".join(self.started_with(coro, seen))
        return short_hash(text.encode())

    def _branch_for(self, job_task: JobTask, call: Call, arguments: str | None, old_arguments: object) -> Branch:
        branch, replay = job_task.branch, self.replay
        if self.history.follows_format_1:
            if call.name == "callback" and type(call) is not StepCall:
                return self.root
            if branch.label is None and branch.parent:
                digest = format1.label_of(job_task.task, call.name, old_arguments)
                branch.label = f"{branch.parent.label}{digest}.{branch.parent.count(digest)}/"
        elif replay and self.playback and branch.started_with and branch.label and not branch.calls:
            signal = mismatch.signal_for(branch.started_with.function)
            if branch.is_ambiguous and not branch.is_unknown and signal not in self.execution.run.signals:
                self.execution.diverge(mismatch.alike_tasks(signal, branch.started_with.function))
            if branch.is_unknown:
                asked = Asked(branch.label, call.name, arguments, 1)
                branch.label = replay.claim_renamed(asked, branch.started_with) or branch.label
        return branch

    # A call's way through.

    def enter(self, call: Call) -> bool:
        """False if it is to be refused."""
        execution = self.execution
        self.unawaited.pop(call, None)
        if not execution.is_tracked or (call.is_stopped and call.record is None):
            return False
        call.task = task = asyncio.current_task(self.loop)
        assert task is not None
        self.calls[call] = None
        if task is execution.task:
            self.main_is_in_call = True
        else:
            job_task = self.tasks.current()
            job_task.is_owned = job_task.has_called = True
            self.tasks.outside_calls.pop(task, None)
        call.phase = "ready" if call.is_live else "held"
        if not call.is_live:
            if self.playback and self._has_only_one_call and not self._queue and not execution.mismatch:
                self.playback.advance_to(call)
            self.review()
        if execution.is_parked:
            execution.wake()
        return True

    def leave(self, call: Call) -> None:
        del self.calls[call]
        self.idle_since = self.loop.time()
        if call.task is self.execution.task:
            self.main_is_in_call = False
        elif call.task in self.tasks.helpers:
            self.tasks.outside_calls[call.task] = self.tasks.helpers[call.task]
        if self.execution.is_unwinding:
            self.review()

    @property
    def _has_only_one_call(self) -> bool:
        return len(self.calls) == 1 and not (self.is_tangled and (self.tasks.helpers or self.timers.pending))

    @property
    def has_unsaved_decisions(self) -> bool:
        return self.history.decisions > self._saved_decisions

    def may_execute(self) -> bool:
        if self.pending_stop and not (self.playback and self.playback.replay.has_endings):
            return False
        # Cleanup must not overlap a step that could not be interrupted.
        if self.stopping and any(call.attempt and call.is_stopped for call in self.calls):
            return False
        return self.execution.may_begin()

    def save(self, sends: Sequence[Outgoing] = (), on_durable: Callable[[], None] = lambda: None) -> None:
        self._has_new_wait = False
        self.history.note(self.execution.run)
        self.execution.run.report(on_durable, sends)

    def save_before(self, call: Call) -> None:
        def saved(decisions: int) -> None:
            self.working -= 1
            self._saved_decisions = max(self._saved_decisions, decisions)
            call.wake()

        self.working += 1
        self.save((), partial(saved, self.history.decisions))

    def attempt_ended(self, call: Call) -> None:
        self.working -= 1
        if call.is_stopped:
            self._wake_blocked()
        if not self.execution.is_active:
            self.review()

    def start_waiting(self, call: Call) -> None:
        assert call.wait is not None
        self._waiting.add(call, call.wait, self.execution.run.signals)
        self._has_new_wait = True
        self._earliest = min(self._earliest, inf if call.wait.until is None else call.wait.until)
        self._has_due |= self.execution.run.is_over(call.wait, self.clock())
        self.review()

    def stop_waiting(self, call: Call) -> None:
        self._waiting.remove(call)
        self.execution.start_clock()

    def gave_up(self, call: Call) -> None:
        if call.phase != "saving":
            call.wake()
        record = call.record
        if call.phase == "held" and record and record.ended is None and self.replay and self.replay.code_has_changed:
            call.go_live()
        if self.execution.is_parked:
            self.execution.wake()
        self.review()

    def end(self, ending: Call | Timer, sends: Sequence[Outgoing] = ()) -> None:
        """Give an ending its place in the history and in the queue."""
        if ending.record:
            self._make_room()
            self.history.end(ending.record)
        self._queue.append(ending)
        if isinstance(ending, Call) and not ending.is_durable:
            self.save(sends, ending.on_durable)
            return
        # If a crash undid the end of a wait, a cancel would be raised there, and skip the cleanup of a later step.
        is_plain = isinstance(ending, Call) and not (ending.wait or ending.given_up or ending.is_stopped)
        if not (is_plain and self._has_only_one_call):
            self.history.decisions += 1
        self.review()

    def became_durable(self, call: Call) -> None:
        # While a check is due, a timer or task that has just ended may still have callbacks to run. They come first.
        is_settled = self._has_only_one_call and not self._is_checking
        if is_settled and self.replay is None and self.execution.is_active and not self.pending_stop:
            self._queue.popleft().deliver()
        else:
            self.review()

    def task_ended(self, job_task: JobTask) -> None:
        if self.replay and job_task.owns_branch and job_task.branch.label:
            self.replay.task_ended(job_task.branch.label, error_of(job_task.task))
        failure = job_task.cleanup_failure
        if failure and self.stopping and not job_task.task.cancelled() and job_task.task.exception() is not None:
            self.stopping.cleanup_failure = self.stopping.cleanup_failure or failure
        self.review()

    def caught_up(self) -> None:
        self.playback = None
        if not self.execution.mismatch:
            self.history.code = self.execution.shared.code.fingerprint
        self.execution.start_clock()
        self.look_for_due()

    def _make_room(self) -> None:
        if self.playback:
            self.playback.replay.make_room()

    # Stops.

    def request_stop(self, reason: str, grace_seconds: float = 0) -> None:
        """`grace_seconds` is how long plain code gets to reach a call first."""
        if not (self.stopping or self.pending_stop):
            self.pending_stop, self._stop_not_before = reason, self.loop.time() + grace_seconds
            if grace_seconds:
                self.call_later(grace_seconds + 0.001, self.review)
            self.review()

    def begin_stop(self, reason: str | None, recorded: Record | None = None, *, interrupt: bool = True) -> Stopping:
        self.watch()
        self.stopping = stopping = self.stopping or Stopping(reason, self.tasks)
        self.pending_stop = None
        for call in (*self.calls, *self.unawaited):
            if not call.is_cleanup and call.phase != "delivered":
                call.stop(interrupt=interrupt)
                if call.record is None and self.playback:
                    asked = self.playback.drop(call)
                    if asked and STOP not in self.history.records and not self.execution.is_shadow:
                        # The end of the job's function has no record, so only the call's own tells a replay of it.
                        self.admit(call, asked.label)
                    elif call.phase == "held":
                        call.deliver()
        if recorded and recorded.data.places:
            stopping.was_raised = True
        self._wake_blocked()
        self.execution.restart_clock()
        return stopping

    def raise_stop(self) -> NoReturn:
        if self.stopping:
            self.stopping.was_raised = True
        raise Cancelled

    async def refuse(self) -> NoReturn:
        """It yields first, so that code which catches everything cannot keep the event loop to itself."""
        self._refusals += 1
        if self._refusals > MOST_IGNORED and self._ignores_stops():
            await self.execution.abandon_task()
        await asyncio.sleep(0)
        if self.execution.is_unwinding:
            raise asyncio.CancelledError
        self.raise_stop()

    def _ignores_stops(self) -> bool:
        task: Any = asyncio.current_task()
        task.inturn_refusals = getattr(task, "inturn_refusals", 0) + 1
        return bool(task.inturn_refusals > MOST_IGNORED)

    def cleanup_failed(self, failure: BaseException) -> None:
        if self.stopping:
            self.tasks.current().cleanup_failure = failure

    def _deliver_stop(self) -> bool:
        reason, execution = self.pending_stop, self.execution
        if reason is None or (not self.calls and self.loop.time() < self._stop_not_before):
            return False
        # The calls that are still to be replayed may lead into a `try` whose `finally` is owed.
        if self.playback and (self.playback.replay.has_endings or not any(call.is_live for call in self.calls)):
            return False
        record = self.add_record(self.root, STOP, "stop", Stop(reason, {}), None)
        self.history.decisions += 1
        stopping = self.begin_stop(reason)
        stopping.was_raised |= execution.is_in_thread
        record.data = Stop(reason, {} if execution.is_in_thread else stopping.interrupt_plain_code())
        return True

    def _wake_blocked(self) -> None:
        for call in self.calls:
            if call.phase == "blocked":
                call.wake()

    # Settling.

    def watch(self) -> None:
        if not self.is_tangled:
            self.is_tangled = self.execution.is_watched = True
            self.execution.shared.hooks.watch(1)

    def schedule(self, callback: Callable[..., Any], args: tuple[Any, ...], context: Context | None) -> Any:
        """The event loop's `call_soon`, for a callback of this job's."""
        execution, tasks, handle = self.execution, self.tasks, None
        if tasks.held_back is not None:
            tasks.held_back.append(partial(self.schedule, callback, args, context))
        elif execution.is_parked and tasks.owns(getattr(callback, "__self__", None)):
            self._deferred.append(partial(self.schedule, callback, args, context))
            execution.wake()
        else:
            handle = execution.shared.hooks.call_soon(callback, *args, context=context)
        self._has_new_callback = self._is_checking or handle is None
        self.review()
        return handle

    def call_later(self, seconds: float, callback: Callable[..., None], *args: object) -> asyncio.TimerHandle:
        shared = self.execution.shared
        return shared.hooks.call_later(seconds, callback, *args, context=shared.empty_variables)

    def look_for_due(self) -> None:
        self._has_due = True
        self.review()

    def review(self) -> None:
        """Decide what comes next, once the job's code has settled."""
        if not self._is_checking and not self.execution.is_parked and not self.execution.is_done:
            self._is_checking, shared = True, self.execution.shared
            shared.hooks.call_soon(self._check, context=shared.empty_variables)

    def resume(self) -> None:
        self._saved_decisions = self.history.decisions
        while self._deferred:
            self._deferred.pop(0)()
        self.look_for_due()

    def close(self) -> None:
        self._set_alarm(inf)
        if self.playback:
            self.playback.stop_waiting()
        if self.is_tangled:
            self.execution.is_watched = False
            self.execution.shared.hooks.watch(-1)
            is_alone = not (self.tasks.helpers or self.timers.pending or self.calls or self.unawaited)
            self.tasks.close()
            self.timers.release()
            if is_alone and not (self.stopping and self.stopping.reason):
                # Nothing of the job is left that could need these, and they too refer to this object.
                del self.tasks, self.timers
                self.stopping, self.is_tangled = None, False
        # These refer to this object, and such cycles would leave every job to the garbage collector.
        self.root.latest_call = self.playback = None
        self.digester = None  # type: ignore[assignment]

    def _check(self) -> None:
        # The loop runs callbacks in order. If none has been added since this one was, then none is left.
        is_settled = not self._has_new_callback or self._passes >= _MOST_PASSES
        self._is_checking = self._has_new_callback = False
        self._passes = 0 if is_settled else self._passes + 1
        execution = self.execution
        if execution.is_parked or execution.is_done:
            return
        if not is_settled:
            self.review()
        elif not execution.may_go_on:
            execution.came_to_rest(None)
        elif self._take_next():
            self.review()
        else:
            self._rest()

    def _take_next(self) -> bool:
        queue = self._queue
        if self.stopping and not self.execution.is_in_thread and self.stopping.interrupt_plain_code():
            return True
        if queue:
            if not queue[0].is_durable:
                return False
            if self.replay and not self.playback:
                self.replay.forget_passed()
            self.execution.start_clock()
            queue.popleft().deliver()
            return True
        if self.execution.close_generators():
            return True
        return bool(self.playback and self.playback.advance()) or self._deliver_stop() or self._end_what_is_due()

    def _end_what_is_due(self) -> bool:
        if not self._has_due:
            return False
        run, now, self._has_due = self.execution.run, self.clock(), False
        due: list[Call | Timer] = [*self._waiting.due(run.signals, now)]
        if self.is_tangled:
            due += self.timers.due()
        # Signals come first: one that came while no worker ran may have beaten the clock.
        for each in sorted(due, key=lambda each: 0 if isinstance(each, Call) and each.is_signalled else each.until):
            each.on_due()
        self._earliest = self._waiting.earliest
        return bool(due)

    def _rest(self) -> None:
        """Nothing can be handed to the job's code now."""
        execution, is_busy = self.execution, bool(self.working or self._queue)
        if self.playback and not is_busy and not any(call.is_live for call in self.calls):
            if execution.is_active or not self.calls:
                self.playback.cannot_advance()
                return
        elif self.playback:
            self.playback.stop_waiting()
        if not is_busy:
            execution.came_to_rest(self._overall_wait() if self._waiting else None)
        if execution.is_parked or not execution.is_tracked:
            self._set_alarm(inf)
            return
        self._set_alarm(self._earliest if self._waiting else inf)
        if self._waiting and self._has_new_wait:
            self.save()

    def _overall_wait(self) -> Suspend | None:
        """What the job as a whole waits for. None if some of its code may be at work."""
        first = self._waiting.as_one(self.execution.run.signals)
        until, now = inf if first.until is None else first.until, self.clock()
        if self.is_tangled:
            plain, timer = self.tasks.plain_waits(), self.timers.earliest()
            if "other" in plain or timer < now + _LINGER_MS:
                return None
            until = min(until, timer)
            if "lock" in plain:
                idle = (self.loop.time() - self.idle_since) * 1000
                until = min(until, now + min(max(idle, _LOOK_AGAIN_MS[0]), _LOOK_AGAIN_MS[1]))
        if any(call.phase == "blocked" for call in self.calls) if not self.execution.is_active else False:
            return None
        return replace(first, until=None if until == inf else ceil(until))

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def _set_alarm(self, at: float) -> None:
        if at != self._alarm_at:
            if self._alarm:
                self._alarm.cancel()
            self._alarm_at = at
            self._alarm = None if at == inf else self.call_later(max(at - self.clock(), 1) / 1000, self._on_alarm)

    def _on_alarm(self) -> None:
        self._alarm, self._alarm_at = None, inf
        self.look_for_due()
