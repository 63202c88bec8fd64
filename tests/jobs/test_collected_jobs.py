"""The garbage collector may close what is left of one job while another is running."""

import asyncio
from contextlib import suppress

from inturn import App, Retry, current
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
