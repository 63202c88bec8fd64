"""Where the runner steps into the event loop, to learn of the tasks and timers that a job's own code creates.

Four of the loop's methods are replaced on the instance. What a step, a library or the worker itself does passes
straight through. This file and `tasks.py` are all that lean on how asyncio works inside.
"""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import Context
from types import FrameType
from typing import TYPE_CHECKING, Any

from inturn.app.context import running_job, running_step
from inturn.runner import generators

if TYPE_CHECKING:
    from inturn.runner.execution import Execution

_TIMER_FILES = (asyncio.tasks.__file__, asyncio.timeouts.__file__, contextlib.__file__)


class Hooks:
    """Its `create_task`, `call_soon`, `call_later` and `call_at` are the loop's originals, which bypass the hooks."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self.create_task: Callable[..., asyncio.Task[Any]] = loop.create_task
        self.call_soon: Callable[..., asyncio.Handle] = loop.call_soon
        self.call_later: Callable[..., asyncio.TimerHandle] = loop.call_later
        self.call_at: Callable[..., asyncio.TimerHandle] = loop.call_at
        self._users = self._watchers = 0

    @classmethod
    def of(cls, loop: asyncio.AbstractEventLoop) -> "Hooks":
        """The workers of one loop share them."""
        if "inturn_hooks" not in vars(loop):
            vars(loop)["inturn_hooks"] = cls(loop)
        hooks: Hooks = vars(loop)["inturn_hooks"]
        return hooks

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        self._users += 1
        vars(self._loop).update(create_task=self._create_task, call_later=self._call_later, call_at=self._call_at)
        try:
            with generators.watched(_execution_of_plain_code):
                yield
        finally:
            self._users -= 1
            if not self._users:
                vars(self._loop).update(create_task=self.create_task, call_later=self.call_later, call_at=self.call_at)

    @property
    def are_installed(self) -> bool:
        return self._users > 0

    def watch(self, change: int) -> None:
        """Every callback of the process goes through `call_soon`, so it is replaced only while a job needs that."""
        self._watchers += change
        vars(self._loop)["call_soon"] = self._call_soon if self._watchers else self.call_soon

    def _create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        if execution := _execution_of_plain_code():
            return execution.sequencer.tasks.create(coro, options, sys._getframe(1))
        return self.create_task(coro, **options)

    def _call_later(
        self, delay: float, callback: Callable[..., Any], *args: Any, context: Context | None = None
    ) -> Any:
        if (execution := _execution_of_plain_code()) and (kind := _timer_kind(execution, sys._getframe(1))):
            return execution.sequencer.timers.add(kind, delay, callback, args, context)
        return self.call_later(delay, callback, *args, context=context)

    def _call_at(self, when: float, callback: Callable[..., Any], *args: Any, context: Context | None = None) -> Any:
        if (execution := _execution_of_plain_code()) and (kind := _timer_kind(execution, sys._getframe(1))):
            return execution.sequencer.timers.add(kind, when - self._loop.time(), callback, args, context)
        return self.call_at(when, callback, *args, context=context)

    def _call_soon(self, callback: Callable[..., Any], *args: Any, context: Context | None = None) -> Any:
        execution: Any = None
        if context is not None:
            job = context.get(running_job)
            execution = job._run if job is not None and not context.get(running_step) else None
        elif isinstance(getattr(callback, "__self__", None), asyncio.Timeout):
            # One that is over already. Any other callback with no context may be the worker's own.
            execution = _execution_of_plain_code()
        if execution is None or not execution.is_watched:
            return self.call_soon(callback, *args, context=context)
        return execution.sequencer.schedule(callback, args, context)


def _execution_of_plain_code() -> "Execution | None":
    job = running_job.get()
    if job is None or running_step.get():
        return None
    execution: Any = job._run
    return execution if execution.is_tracked else None


def _timer_kind(execution: "Execution", frame: FrameType) -> str | None:
    """None unless the app's own code asked for the timer, itself or through asyncio."""
    code, owns = frame.f_code, execution.shared.code.owns
    task = execution.shared.current_task()
    if task is None or not (code.co_filename in _TIMER_FILES or owns(code.co_filename)):
        return None
    top = getattr(task.get_coro(), "cr_frame", None)
    while frame.f_code.co_filename in _TIMER_FILES and frame is not top and frame.f_back:
        frame = frame.f_back
    if not (frame is top or owns(frame.f_code.co_filename)) or not execution.sequencer.tasks.owns(task):
        return None
    return "limit" if code.co_filename in _TIMER_FILES and code.co_name != "sleep" else "sleep"
