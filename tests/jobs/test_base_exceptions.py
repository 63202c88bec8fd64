import asyncio
from contextvars import Context
from types import SimpleNamespace

import pytest

from inturn import App, JobFailed, Page, Retry
from inturn.processes.executor_threads import ThreadCall
from inturn.testing import TestApp

ONCE = Retry(attempts=1)


class Abort(BaseException):
    pass


def raising(kind, in_thread):
    def plain() -> None:
        raise kind

    async def awaited() -> None:
        raise kind

    return plain if in_thread else awaited


@pytest.mark.parametrize("kind", [KeyboardInterrupt, GeneratorExit, Abort])
@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize("name", ["direct", "stepped"])
def test_any_exception_fails_its_job_and_frees_the_key(kind, in_thread, name):
    app = App("odd")
    step = app.step(name="step", retry=Retry(attempts=2))(raising(kind, in_thread))
    app.job(name="direct", retry=ONCE)(raising(kind, in_thread))

    @app.job(retry=ONCE)
    async def stepped() -> None:
        await step()

    with TestApp(app) as test:
        for _ in range(2):
            with pytest.raises(JobFailed, match=kind.__name__):
                test.wait(test.wait(test.client.submit(name, key="k")).result())


@pytest.mark.parametrize("kind", [KeyboardInterrupt, GeneratorExit, Abort])
@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize("part", ["handler", "source"])
def test_any_exception_fails_a_campaigns_item_or_source(kind, in_thread, part):
    app = App("odd")

    def wrapped(function):
        async def awaited(cursor, size, firing):
            return function(cursor, size, firing)

        return function if in_thread else awaited

    def rows(cursor, size, firing):
        if part == "source":
            raise kind
        return Page([1])

    def plain(item: int) -> None:
        raise kind

    async def awaited(item: int) -> None:
        raise kind

    app.campaign(name="send", source=wrapped(rows), retry=ONCE, source_retry=ONCE)(plain if in_thread else awaited)
    with TestApp(app) as test:
        run = test.run_campaign("send")
        assert kind.__name__ in (run.error if part == "source" else test.failures("send").to_csv())


async def test_a_generator_exit_in_a_jobs_own_thread_reaches_its_waiter_as_an_error():
    loop = asyncio.get_running_loop()
    call = ThreadCall(SimpleNamespace(loop=loop, empty_variables=Context(), in_threads={}), None, None)
    call.follow(loop.run_in_executor(None, raising(GeneratorExit, in_thread=True)))
    with pytest.raises(RuntimeError, match="GeneratorExit"):
        await call
