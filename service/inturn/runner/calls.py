"""The steps and waits of one run: their names, their leave to execute, and how a stop reaches them.

A cancel, or the job's own timeout, is a stop. It is raised in the steps and waits that are open, or
else in the code between them, but never in cleanup code. Where it was raised is recorded, and from
then on only cleanup steps execute, so a replay takes the same way out.
"""

import asyncio
import sys
from collections.abc import Sequence
from typing import Any, NoReturn
from weakref import WeakSet

from inturn.app.context import WHOLE_JOB, running_step
from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS
from inturn.app.errors import Cancelled, Fail
from inturn.runner.cleanup import caller_is_cleaning_up, task_is_cleaning_up
from inturn.runner.flow import Call, Flow, moving_on
from inturn.runner.naming import Branch
from inturn.runner.run import Run
from inturn.runner.turnstile import Turnstile
from inturn.runner.workshop import Workshop
from inturn.wire.envelope import Outgoing
from inturn.wire.internal import Record, Suspend
from inturn.wire.limits import MAX_STEP_BYTES, MAX_STEPS

# The name of the record that says a stop has been raised, and why.
STOP = "stop"
# A replay gets this long to reach the point where the job was, before a stop is raised between steps.
_REPLAY_SECONDS = 1.0


class Calls:
    # Most runs never look at these.
    _holds: dict[Call, float] | None = None
    _helpers: set[asyncio.Task[Any]] | None = None
    _older_than_stop: WeakSet[asyncio.Task[Any]] | None = None

    def __init__(self, shop: Workshop, run: Run, task: asyncio.Task[None]) -> None:
        self.shop, self.run, self.task = shop, run, task
        self.key, self.job, self.fence = run.key, run.job, run.fence
        self.clock = shop.clock
        self.flow = Flow(run, task, shop.clock)
        self.stopping: str | None = None
        """Why: "cancel", "timeout", or the error that ended the job while its helpers were still at work."""
        self.cancelled = self.code_has_stopped = self._begun = self._resumed = False
        self.turnstile: Turnstile | None = None
        self._step_bytes: int | None = None
        self._branch: Branch | None = None
        self._unawaited: dict[Call, None] = {}
        self._unreplayed: set[str] | None = None
        if run.records:
            self._resumed = True
            self.turnstile = Turnstile(run.records)
            self._unreplayed = {name for name in run.records if "#" in name and "cleanup/" not in name}

    @property
    def app(self) -> str:
        return self.shop.app

    @property
    def resources(self) -> Any:
        return self.shop.resources

    @property
    def log_fields(self) -> dict[str, Any]:
        return {"key": self.key, "job": self.job.name, "id": self.job.id}

    @property
    def current_step(self) -> str | None:
        names = [call.name.rpartition("/")[2].partition("#")[0] for call in self.flow.calls if not call.waiting_for]
        return ", ".join(dict.fromkeys(name for name in names if name != WHOLE_JOB)) or None

    async def wait(self, wait: Suspend) -> None:
        """Wait durably for a time or a signal, keeping no record of it."""
        call = Call("", self.is_cleaning_up())
        self.flow.open(call)
        try:
            await self.wait_in(call, wait)
        finally:
            self.flow.close(call)

    def enter(self, call: Call) -> None:
        self._unawaited.pop(call, None)
        if self._unreplayed:
            self._unreplayed.discard(call.name)
        if len(self.run.records) >= MAX_STEPS and call.name not in self.run.records and not self.is_cleaning_up():
            raise Fail(f"A job may have {MAX_STEPS:,} steps and sleeps. Split it into several jobs.")
        if not call.name:
            self._raise_stop()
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
            elif self.stopping and any(other.executing and not other.cleanup for other in self.flow.calls):
                # Cleanup must not overlap a step that could not be interrupted.
                await asyncio.sleep(0.05)
            elif self.flow.may_begin():
                return
            else:
                await self.flow.park(call, moving_on(), for_good=True)

    def record(self, name: str, record: Record, sends: Sequence[Outgoing] = ()) -> asyncio.Future[None]:
        if record[0] == "outlasted":
            self._mark_stop()
        self.run.note(name, record)
        return self.run.report(None, sends)

    def count_bytes(self, size: int) -> None:
        if self._step_bytes is None:
            records = self.run.records
            self._step_bytes = sum(len(each[2]) for each in records.values() if each[0] == "done") if records else 0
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
        return task is not self.task and task not in (self._older_than_stop or ()) and task_is_cleaning_up(self.task)

    # Stopping.

    def cancel(self, *, at_launch: bool = False) -> None:
        if not self.cancelled:
            self.cancelled = True
            self._resumed |= at_launch
            self._stop("cancel")

    def stop_if_recorded(self, call: Call) -> None:
        if (record := self.run.records.get(call.name)) and record[0] in ("cancelled", "outlasted"):
            self._raise_stop()

    def stop_if_asked(self, call: Call) -> None:
        self.stop_if_recorded(call)
        if self.stopping and not call.cleanup:
            if call.name:
                self.run.note(call.name, ("cancelled", self.clock(), None))
            self._mark_stop()
            self._raise_stop()

    def _raise_stop(self) -> NoReturn:
        if self._helpers and self._older_than_stop is None:
            # These are no part of the cleanup that the job's own task is about to begin.
            self._older_than_stop = WeakSet(asyncio.all_tasks())
        raise Cancelled

    def _stop(self, reason: str, *, interrupt: bool = True) -> None:
        if not self.stopping:
            self.stopping = reason
            for call in (*self.flow.calls, *self._unawaited):
                call.cleanup |= call.caller is not None and any(map(task_is_cleaning_up, (call.caller, self.task)))
        for call in self.flow.calls:
            if not call.cleanup:
                call.wake()
                if interrupt:
                    call.interrupt("stop")
        if self._resumed or self.flow.calls or not self._begun:
            self.flow.loop.call_later(_REPLAY_SECONDS, self._stop_between_steps)
        else:
            self._stop_between_steps()

    def _stop_between_steps(self) -> None:
        flow = self.flow
        if self.code_has_stopped or flow.halt:
            return
        flow.loop.call_later(_REPLAY_SECONDS, self._stop_between_steps)
        tasks = (self.task, *(self._helpers or ()))
        spared = self._unawaited or self._unreplayed or any(map(task_is_cleaning_up, tasks))
        patience = DEFAULT_TIMEOUT_SECONDS if spared else _REPLAY_SECONDS if STOP in self.run.records else 0
        if not flow.calls and flow.loop.time() - flow.idle_since >= patience:
            flow.idle_since = flow.loop.time()
            self._mark_stop()
            self.task.cancel()

    def _mark_stop(self) -> None:
        if STOP not in self.run.records:
            self.run.note(STOP, ("stop", self.clock(), self.stopping))

    # Naming calls.

    def _name_call(self, call: Call, name: str, arguments: object) -> Call:
        if inside := running_step.get():
            where = "a plain `def` job" if inside[0] == WHOLE_JOB else "a step"
            raise Fail(f'"{name}" cannot be awaited in {where}. Await it in the body of an `async def` job.')
        task, branch = self._branch_of_caller(name, arguments)
        call.cleanup = self.stopping is not None and self.is_cleaning_up()
        if STOP not in self.run.records or branch.peek(name) in self.run.records:
            call.name, call.caller = branch.take(name), task
        elif call.cleanup:
            # A replay may get further than the stop did, so such calls must not shift the cleanup's names.
            call.name = branch.take(f"cleanup/{name}")
        self._unawaited[call] = None
        return call

    def _branch_of_caller(self, name: str, arguments: object) -> tuple[asyncio.Task[Any], Branch]:
        if self._branch is None:
            self._branch = Branch(self.task)
        task = self.shop.current_task()
        if task is self.task:
            return self.task, self._branch
        if task is None:
            raise Fail(f'"{name}" was called in a callback or a thread. Await it in the body of an `async def` job.')
        if self._helpers is None:
            self._helpers = set()
        self._helpers.add(task)
        return task, self._branch.for_task(task, name, arguments)
