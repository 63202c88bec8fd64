"""A thread that keeps watch for what the event loop cannot notice about itself."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from types import CodeType, FrameType

import structlog

from inturn.runner.runner import Runner

log = structlog.get_logger()

# EX_TEMPFAIL: whatever supervises the worker should start it again.
LEASE_EXIT_CODE = 75
BLOCKED_SECONDS = 1.0
_INTERVAL_SECONDS = 0.25


class Watchdog:
    """Names a step that blocks the loop, and ends the process rather than let code outlive its lease."""

    def __init__(self, runner: Runner, code_names: Mapping[CodeType, str]) -> None:
        self._runner = runner
        self._code_names = code_names
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        # uvloop's clock and time.monotonic() need not share a zero.
        self._offset = self._loop.time() - time.monotonic()
        self._asked_at: float | None = None
        self._reported = False
        self._stopped = threading.Event()

    def start(self) -> Callable[[], None]:
        """Returns the function that stops it."""
        threading.Thread(target=self._watch, name="inturn-watchdog", daemon=True).start()
        return self._stopped.set

    def _watch(self) -> None:
        lenient_until = 0.0
        while True:
            before = time.monotonic() + self._offset
            if self._stopped.wait(min(_INTERVAL_SECONDS, max(self._runner.must_stop_by - before, 0.01))):
                return
            now = time.monotonic() + self._offset
            if now - before > 2 * _INTERVAL_SECONDS and now > lenient_until + BLOCKED_SECONDS:
                # The whole process was frozen. The loop gets a moment to stop its runs properly.
                lenient_until, self._asked_at = now + BLOCKED_SECONDS, None
            if now > self._runner.must_stop_by and now > lenient_until:
                self._exit()
            self._check_loop(now)

    def _check_loop(self, now: float) -> None:
        if self._asked_at is None:
            if self._runner.executions and not self._loop.is_closed():
                self._asked_at, self._reported = now, False
                self._loop.call_soon_threadsafe(self._answer)
        elif now - self._asked_at > BLOCKED_SECONDS and not self._reported and (blocking := self._blocking_step()):
            self._reported = True
            log.warning(
                "event_loop_blocked",
                **blocking,
                remedy="make it a plain `def` step, which runs in a thread, or await a non-blocking call",
            )

    def _answer(self) -> None:
        self._asked_at = None

    def _blocking_step(self) -> dict[str, object]:
        frame: FrameType | None = sys._current_frames().get(self._loop_thread)
        while frame and frame.f_code not in self._code_names:
            frame = frame.f_back
        if frame is None:
            return {}
        found: dict[str, object] = {
            "step": self._code_names[frame.f_code],
            "at": f"{frame.f_code.co_filename}:{frame.f_lineno}",
        }
        task = asyncio.current_task(self._loop)
        for execution in list(self._runner.executions.values()):
            if task is execution.task or any(call.task is task for call in execution.calls):
                return execution.log_fields | found
        return found

    def _exit(self) -> None:
        try:
            running = list(self._runner.executions.values())
            log.critical(
                "exiting_to_keep_order",
                reason="code that cannot be interrupted is still running, and its lease is about to end",
                runs=[each.log_fields | {"step": each.current_step} for each in running[:10]],
                **self._blocking_step(),
            )
        finally:
            os._exit(LEASE_EXIT_CODE)
