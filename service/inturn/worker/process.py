"""Running a worker as the main business of a process."""

import asyncio
import gc
import signal
import sys
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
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


async def serve(worker: "Worker") -> None:
    """Run until SIGTERM or Ctrl-C, then shut down gracefully. A second signal ends the grace early."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, worker.stop)
    tune_gc()
    await worker.run()
