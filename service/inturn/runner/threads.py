"""Code that cannot be interrupted, and so is always waited for."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from contextvars import copy_context
from typing import Any, NamedTuple


class Attempted(NamedTuple):
    value: Any = None
    error: BaseException | None = None


async def in_thread(pool: Executor, function: Callable[[], Any], on_start: Callable[[], None]) -> Any:
    loop, context = asyncio.get_running_loop(), copy_context()

    def work() -> Attempted:
        loop.call_soon_threadsafe(on_start)
        try:
            return Attempted(context.run(function))
        except BaseException as error:
            # As a value, since a future cannot carry StopIteration.
            return Attempted(error=error)

    value, error = await loop.run_in_executor(pool, work)
    if error is not None:
        raise error
    # A lambda or a plain wrapper around a coroutine function looks like any other `def`.
    return await value if isinstance(value, Awaitable) else value


async def outlast_cancels(task: asyncio.Task[Attempted]) -> bool:
    """Wait for a task however often the waiter is cancelled, and say whether it was."""
    cancelled = False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            cancelled = True
    return cancelled
