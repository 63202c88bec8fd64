"""The garbage collector may close what is left of one job while another is running."""

import asyncio
import gc
import weakref
from contextlib import suppress

from inturn import App, Context, Retry, current
from inturn.runner import execution_of
from inturn.testing import TestApp


def test_closing_a_job_that_was_left_behind_does_not_take_the_running_jobs_context():
    app, tasks = App("site", partitions=1), []

    @app.job(retry=Retry(attempts=1))
    async def left_behind() -> None:
        tasks.append(asyncio.current_task())
        try:
            await asyncio.Event().wait()
        finally:
            raise ValueError("its cleanup fails")

    @app.job(retry=Retry(attempts=1))
    async def running() -> str:
        while not tasks:
            await asyncio.sleep(0)
        # As the collector does.
        tasks[0].get_coro().close()
        key = current().key
        tasks[0].cancel()
        with suppress(RuntimeError):
            await tasks[0]
        return key

    with TestApp(app, check_replay=False) as test:
        test.submit("left_behind", key="a")
        assert test.submit("running", key="b").result() == "b"


def test_a_job_that_has_used_a_timer_is_freed_without_the_collector():
    app, executions = App("site", partitions=1), []

    @app.job
    async def pause(ctx: Context) -> None:
        executions.append(weakref.ref(execution_of(ctx).sequencer))
        await asyncio.sleep(0.01)

    gc.disable()
    try:
        with TestApp(app, check_replay=False) as test:
            for _ in range(2):
                test.submit("pause", key="a").result()
            assert executions[0]() is None
    finally:
        gc.enable()
