"""Running a worker as the main business of a process."""

import asyncio
import gc
import inspect
import os
import signal
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

from inturn.runner import Watchdog
from inturn.worker.worker import Worker

T = TypeVar("T")

# The default of 700 has the collector walk the jobs in flight again and again, for a third of all the work.
_GC_THRESHOLDS = (250_000, 4, 10)


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    if sys.platform == "win32":
        return asyncio.run(main)
    import uvloop

    return uvloop.run(main)


def tune_gc() -> None:
    """Call it once the program is loaded, so that the collector leaves all of that alone."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)


async def serve(worker: Worker) -> None:
    """Run until SIGTERM or Ctrl-C, then shut down gracefully. A second signal ends the grace early."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, worker.stop)
    tune_gc()

    app = worker.app
    functions = [(each.function, each.name) for each in app.jobs.values()] + [
        (each.function, each.name) for each in app.steps
    ]
    code_names = {
        code: name for function, name in functions if (code := getattr(inspect.unwrap(function), "__code__", None))
    }
    stop_watching = Watchdog(worker.runner, code_names).start()
    try:
        await worker.run()
    finally:
        if worker.runner.executions:
            # A thread or a step that ignores its cancel would keep the process alive past its lease.
            sys.stdout.flush()
            os._exit(0)
        stop_watching()
