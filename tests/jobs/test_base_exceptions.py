import pytest

from inturn import App, Client, JobFailed, Page, Retry
from inturn.testing import TestApp
from tests.jobs import exiting_app
from tests.support.processes import processes  # noqa: F401
from tests.support.signals import PATIENCE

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


@pytest.mark.parametrize("way", exiting_app.WAYS)
def test_a_generator_exit_from_a_future_fails_whatever_awaits_it(way):
    with TestApp(exiting_app.build("odd")) as test:
        for name in exiting_app.JOBS:
            outcome = test.submit(name, key="k", args={"way": way}).outcome(timeout="1m")
            exiting_app.assert_failed(name, outcome)
        assert "GeneratorExit" in test.run_campaign("send", {"way": way, "in_source": True}).error
        assert test.run_campaign("send", {"way": way}).failed == 1
        assert "GeneratorExit" in test.failures("send").to_csv()


@pytest.mark.parametrize("is_embedded", [True, False])
async def test_that_also_holds_in_a_real_worker(broker, app, workers, processes, is_embedded):  # noqa: F811
    if is_embedded:
        await workers.start(exiting_app.build(app.name))
    else:
        processes.worker("tests.jobs.exiting_app:app", broker.url, env={"EXITING_APP": app.name})
    async with Client(app.name, broker.url) as client:
        for way in exiting_app.WAYS:
            for name in exiting_app.JOBS:
                job = await client.submit(name, key="k", args={"way": way})
                exiting_app.assert_failed(name, await job.outcome(PATIENCE))
