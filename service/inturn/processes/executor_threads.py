"""The threads that `async` code starts itself, as with `asyncio.to_thread`.

asyncio forgets such a thread when its waiter is cancelled, so it could overlap the key's next run. Where inturn is the
one that cancels, the waiter gets the cancel only once the thread has ended, as with a plain `def` step.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from math import inf
from threading import Lock
from typing import Any

from inturn.app.context import running_job
from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS
from inturn.runner import Execution, RunnerContext
from inturn.runner.attempt import Attempt, running_attempt


def keep_track_of_executor_threads(shared: RunnerContext) -> None:
    plain = shared.loop.run_in_executor

    def run_in_executor(executor: Executor | None, func: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        job = running_job.get()
        if not (job and isinstance(job._run, Execution) and isinstance(executor, ThreadPoolExecutor | None)):
            return plain(executor, func, *args)
        call = ThreadCall(shared, job._run, running_attempt.get())
        try:
            work = plain(executor, call.work, func, args)
        except RuntimeError:
            # An executor that the system refuses a thread raises, yet keeps the work.
            call.call_off()
            raise
        call.follow(work)
        return call

    vars(shared.loop)["run_in_executor"] = run_in_executor


class ThreadCall(asyncio.Future[Any]):
    """While a cancel waits for its thread, it stands in `in_threads` as an attempt does."""

    has_thread = True
    overdue_since = inf

    def __init__(self, shared: RunnerContext, execution: Execution, attempt: Attempt | None) -> None:
        super().__init__(loop=shared.loop)
        self._shared, self._execution, self._attempt = shared, execution, attempt
        self._claim = Lock()

    def work(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return function(*args) if self._claim.acquire(blocking=False) else None

    def call_off(self) -> bool:
        """Whether its code had not begun, and now never will."""
        return self._claim.acquire(blocking=False)

    def follow(self, work: asyncio.Future[Any]) -> None:
        self._work = work
        work.add_done_callback(self._work_ended, context=self._shared.empty_variables)

    def cancel(self, msg: Any = None) -> bool:
        if self.done():
            return False
        seconds = self._time_to_end_in()
        if seconds is None or self._work.done() or self.call_off():
            self._work.cancel()
            return super().cancel(msg)
        self.overdue_since = min(self.overdue_since, self._shared.loop.time() + seconds)
        self._shared.in_threads[self] = self._execution
        return True

    def abandon_thread(self) -> None:
        self._work.cancel()

    def _time_to_end_in(self) -> float | None:
        """None if it is the job's own code that gives up on the thread."""
        execution, attempt = self._execution, self._attempt
        if not execution.has_run:
            return None
        reason: str | None
        if attempt:
            reason, timeout = attempt.interrupted, attempt.seconds
        else:
            reason, timeout = execution.stop_reason if execution.may_go_on else "evict", execution.definition.timeout
        if reason is None:
            return None
        return 0 if reason in ("timeout", "force") else timeout or DEFAULT_TIMEOUT_SECONDS

    def _work_ended(self, work: asyncio.Future[Any]) -> None:
        error = None if work.cancelled() else work.exception()
        if self._shared.in_threads.pop(self, None) or work.cancelled() or self.done():
            super().cancel()
        elif error:
            self.set_exception(error)
        else:
            self.set_result(work.result())
