"""Jobs that make the mistakes that real ones do. The chaos app runs them beside its load."""

import asyncio
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from unittest.mock import patch

from inturn import Context, Retry, current

ONCE = Retry(attempts=1)
LEAK_MB = 50


def add_to(app, record, lease):
    @app.step
    def keep_the_gil():
        ctypes.PyDLL(None).usleep(int(1.2e6 * lease))

    @app.step
    async def block_the_loop():
        time.sleep(1.2 * lease)

    @app.step(timeout="200ms", retry=ONCE)
    def hang_a_thread():
        while True:
            record("mistake_runs", current().key)
            time.sleep(0.05)

    @app.step
    async def leak():
        kept = []
        while len(kept) < LEAK_MB:
            kept.append(b"x" * 2**20)
            await asyncio.sleep(0.005)
        # As the kernel does at a memory limit.
        record("killing", f"{os.getppid()}-{os.getpid()}")
        os.kill(os.getpid(), signal.SIGKILL)

    @app.step
    def end_a_pool():
        with multiprocessing.get_context("fork").Pool(1) as pool, suppress(multiprocessing.TimeoutError):
            pool.apply_async(time.sleep, (3600,)).get(timeout=0.1)

    @app.step(retry=ONCE)
    async def exit_in_a_task():
        async def leave():
            sys.exit(0)

        await asyncio.create_task(leave())

    @app.step
    async def refuse_threads():
        """As under `ulimit -u`, for the threads of steps."""
        start = threading.Thread.start

        def start_or_refuse(thread):
            if thread.name == "inturn-step":
                raise RuntimeError("can't start new thread")
            start(thread)

        if start.__name__ == "start":
            with patch.object(threading.Thread, "start", start_or_refuse):
                await asyncio.sleep(1)

    @app.step(retry=ONCE)
    def take_a_thread(number: int):
        time.sleep(0.05)

    async def run_out_of_threads():
        await asyncio.gather(refuse_threads(), *map(take_a_thread, range(30)))

    mistakes = (keep_the_gil, block_the_loop, hang_a_thread, leak, end_a_pool, exit_in_a_task, run_out_of_threads)

    @app.job
    async def mistake(kind: str) -> None:
        await next(each for each in mistakes if each.__name__ == kind)()

    @app.job
    async def after_a_mistake(ctx: Context) -> None:
        record("mistake_followed", ctx.key)
