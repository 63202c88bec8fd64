"""Closing the async generators that a job's code leaves unfinished, so that the steps in their `finally` blocks run.

Python closes one as soon as nothing refers to it. That is the same moment on every replay, unless it takes the garbage
collector, so those are closed when the job's function has ended.
"""

import asyncio
import contextlib
import gc
import sys
import traceback
from collections.abc import AsyncGenerator, Callable, Iterator
from contextvars import Context, copy_context
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

import structlog

from inturn.runner.cleanup import has_handlers

if TYPE_CHECKING:
    from inturn.runner.execution import Execution

Generator = AsyncGenerator[Any, Any]

log = structlog.get_logger()

_MAX_CAUSES = 20


class _Started(NamedTuple):
    generator: ref[Any]
    variables: Context


# By the generator's id, since a weak reference to it is dead by the time that the finalizer is called.
_owners: dict[int, ref["Generators"]] = {}


class Generators:
    """Those of one job."""

    def __init__(self, execution: "Execution") -> None:
        self._execution = execution
        self._started: dict[int, _Started] = {}
        self._collected: dict[int, Generator] = {}
        self._has_searched = False

    def add(self, generator: Generator) -> None:
        self._started.pop(id(generator), None)
        self._started[id(generator)] = _Started(ref(generator), copy_context())
        _owners[id(generator)] = ref(self)

    def dropped(self, generator: Generator) -> None:
        execution = self._execution
        # The collector marks an object before it calls the finalizer, which may be in any thread.
        is_untimely = gc.is_finalized(generator) or execution.is_parked or not _runs(execution.shared.loop)
        if is_untimely and not execution.is_done:
            self._collected[id(generator)] = generator
        else:
            self._close(generator)

    def close_the_rest(self, error: BaseException | None) -> bool:
        """For a job whose code has ended with this error. Says whether there may be more for it to do."""
        if not self._has_searched:
            self._has_searched = True
            self._let_go(error)
            return True
        # In the order of their start, which unlike the collector's is the same on a replay.
        first = next((key for key in self._started if key in self._collected), None)
        if first is not None:
            self._close(self._collected.pop(first))
        return first is not None

    def finish(self, error: BaseException | None) -> None:
        """The execution is over, so whatever is closed now runs no step."""
        while self.close_the_rest(error):
            pass
        for key, started in list(self._started.items()):
            if not getattr(started.generator(), "ag_frame", None):
                del self._started[key]
                if key in _owners and _owners[key]() is self:
                    del _owners[key]

    def _close(self, generator: Generator) -> None:
        execution, variables = self._execution, self._started.pop(id(generator)).variables
        loop = execution.shared.loop
        if execution.is_tracked:
            execution.sequencer.watch()
            loop.call_soon(loop.create_task, generator.aclose(), context=variables)
        elif not loop.is_closed():
            loop.call_soon_threadsafe(loop.create_task, generator.aclose(), context=variables)

    def _let_go(self, error: BaseException | None) -> None:
        """The variables of a function live on in a traceback. A generator that other jobs can reach stays open."""
        for _ in range(_MAX_CAUSES if self._unfinished() else 0):
            if error:
                for frame, _ in traceback.walk_tb(error.__traceback__):
                    _clear(frame)
                error = error.__cause__ or error.__context__
        if self._unfinished():
            for holder in [each for each in gc.get_referrers(*self._unfinished()) if isinstance(each, FrameType)]:
                _clear(holder)
        if self._unfinished():
            gc.collect()

    def _unfinished(self) -> list[Generator]:
        """Those that have something to clean up."""
        alive = (each.generator() for key, each in list(self._started.items()) if key not in self._collected)
        return [each for each in alive if each and each.ag_frame and has_handlers(each.ag_code)]


@contextlib.contextmanager
def watched(execution_of_plain_code: "Callable[[], Execution | None]") -> Iterator[None]:
    """Put hooks in front of the event loop's."""
    loops = sys.get_asyncgen_hooks()

    def first_iteration(generator: Any) -> None:
        _owners.pop(id(generator), None)
        execution = execution_of_plain_code()
        is_the_apps = execution and execution.shared.code.owns(generator.ag_code.co_filename)
        # An `async with` closes its own.
        if execution and is_the_apps and sys._getframe(1).f_code.co_filename != contextlib.__file__:
            execution.generators = execution.generators or Generators(execution)
            execution.generators.add(generator)
        if loops.firstiter:
            loops.firstiter(generator)

    def finalize(generator: Any) -> None:
        if (reference := _owners.pop(id(generator), None)) is None:
            if loops.finalizer:
                loops.finalizer(generator)
        elif owner := reference():
            owner.dropped(generator)
        elif has_handlers(generator.ag_code):
            # The event loop would close it as part of whichever job is running now.
            remedy = "it outlived the job that started it; close it with contextlib.aclosing"
            log.warning("generator_not_closed", generator=generator.__qualname__, remedy=remedy)

    sys.set_asyncgen_hooks(first_iteration, finalize)
    try:
        yield
    finally:
        if sys.get_asyncgen_hooks().finalizer is finalize:
            sys.set_asyncgen_hooks(*loops)


def _clear(frame: FrameType) -> None:
    """One that is still running is left as it is."""
    with contextlib.suppress(RuntimeError):
        frame.clear()
        # Up to Python 3.12 a frame keeps a copy of its variables once they have been read. Reading renews the copy.
        _ = frame.f_locals


def _runs(loop: asyncio.AbstractEventLoop) -> bool:
    return asyncio._get_running_loop() is loop
