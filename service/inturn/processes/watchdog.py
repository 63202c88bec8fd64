"""A thread that watches a runner's event loop, which cannot notice that it is blocked."""

import asyncio
import inspect
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import structlog

from inturn.app.app import App
from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS, JobDefinition, StepDefinition
from inturn.runner import Execution, Runner
from inturn.runner.threads import Threads

log = structlog.get_logger()

BLOCKED_SECONDS = 1.0
_INTERVAL_SECONDS = 0.25
# If this thread wakes later than this, other threads compete for the GIL, and the loop may only be starved.
_LATE_SECONDS = 0.1
# Programs hardly use it, and a process that does not handle it ignores it.
_INTERRUPT = signal.SIGURG


class Watchdog:
    """Names a step that blocks the loop, and raises TimeoutError in it once it has done so for its whole timeout."""

    def __init__(self, app: App, runner: Runner) -> None:
        self._runner = runner
        definitions: list[JobDefinition | StepDefinition] = [*app.jobs.values(), *app.steps]
        # One function can be several steps, as when a factory makes them.
        self._definitions: dict[CodeType, list[JobDefinition | StepDefinition]] = {}
        for each in definitions:
            if code := getattr(inspect.unwrap(each.function), "__code__", None):
                self._definitions.setdefault(code, []).append(each)
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._is_asking = self._has_warned = False
        self._task: asyncio.Task[Any] | None = None
        self._blocked_since = 0.0
        self._stopped = threading.Event()

    def start(self) -> Callable[[], None]:
        """Returns the function that stops it."""
        signal.signal(_INTERRUPT, self._interrupt)
        try:
            threading.Thread(target=self._watch, name="inturn-watchdog", daemon=True).start()
        except RuntimeError as error:
            # No promise rests on it, so a process at the system's limit on threads does without.
            log.warning("watchdog_not_started", error=str(error))
        return self._stopped.set

    def _watch(self) -> None:
        before = time.monotonic()
        while not self._stopped.wait(_INTERVAL_SECONDS):
            now, task = time.monotonic(), asyncio.current_task(self._loop)
            is_late, before = now - before > _INTERVAL_SECONDS + _LATE_SECONDS, now
            if not self._is_asking or task is not self._task or (is_late and not self._has_warned):
                self._task, self._blocked_since, self._has_warned = task, now, False
            if not self._is_asking and self._runner.executions:
                self._is_asking = True
                self._loop.call_soon_threadsafe(self._answer)
            elif now - self._blocked_since >= BLOCKED_SECONDS:
                self._on_blocked(now - self._blocked_since)

    def _answer(self) -> None:
        self._is_asking = False

    def _on_blocked(self, seconds: float) -> None:
        frame = self._users_frame(sys._current_frames().get(self._loop_thread))
        if frame is None:
            return
        execution = self._execution_of(self._task)
        definition = self._definition_of(frame, execution)
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "event_loop_blocked",
                **(execution.log_fields if execution else {}),
                step=definition.name,
                at=f"{frame.f_code.co_filename}:{frame.f_lineno}",
                remedy="make it a plain `def` step, which runs in a thread, or await a non-blocking call",
            )
        if seconds > _timeout_of(definition):
            signal.pthread_kill(self._loop_thread, _INTERRUPT)

    def _interrupt(self, _number: int, frame: FrameType | None) -> None:
        """It runs in the loop's thread, which may have moved on since the signal was sent."""
        frame = self._users_frame(frame)
        if frame and self._has_warned and self._is_asking and asyncio.current_task(self._loop) is self._task:
            self._blocked_since = time.monotonic()
            name = self._definition_of(frame, self._execution_of(self._task)).name
            raise TimeoutError(f'"{name}" blocked the event loop for longer than its timeout.')

    def _users_frame(self, frame: FrameType | None) -> FrameType | None:
        """That of the innermost job or step. None while the runner starts a thread, which busy threads can delay."""
        while frame and frame.f_code not in self._definitions:
            if frame.f_code is Threads.run.__code__:
                return None
            frame = frame.f_back
        return frame

    def _definition_of(self, frame: FrameType, execution: Execution | None) -> JobDefinition | StepDefinition:
        """If it is not known which of the function's is running, the one with the longest timeout."""
        names = {execution.job.name, *(call.name for call in execution.calls if call.attempt)} if execution else set()
        return max(self._definitions[frame.f_code], key=lambda each: (each.name in names, _timeout_of(each)))

    def _execution_of(self, task: asyncio.Task[Any] | None) -> Execution | None:
        for execution in list(self._runner.executions.values()):
            if task is execution.task or any(call.task is task for call in execution.calls):
                return execution
        return None


def _timeout_of(definition: JobDefinition | StepDefinition) -> float:
    return definition.timeout or DEFAULT_TIMEOUT_SECONDS
