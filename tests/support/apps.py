"""Fixtures that run an app on the shared broker, with workers in the test's own event loop."""

import asyncio

import pytest
from structlog.testing import capture_logs

from inturn import App, Client
from inturn.broker import declare
from inturn.worker import Settings, Worker
from tests.support.signals import PATIENCE, Trail, eventually


class Workers:
    def __init__(self, url):
        self._url = url
        self._tasks = {}

    async def start(self, app, url=None, *, wait=True, **settings):
        """Start a worker, and by default wait until it owns its share of the partitions."""
        worker = Worker(app, url or self._url, Settings(**settings))
        self._tasks[worker] = running = asyncio.create_task(worker.run())
        if wait:
            balanced = asyncio.create_task(worker.balanced())
            await asyncio.wait([running, balanced], timeout=PATIENCE, return_when=asyncio.FIRST_COMPLETED)
            balanced.cancel()
            if running.done():
                del self._tasks[worker]
                running.result()
            assert balanced.done(), "the worker never got its partitions"
        return worker

    async def stop(self, worker, *, at_once=False):
        """Stop a worker as SIGTERM does. `at_once` leaves its steps no grace."""
        worker.stop()
        if at_once:
            worker.stop()
        await self._tasks.pop(worker)

    async def close(self):
        await asyncio.gather(*(self.stop(worker, at_once=True) for worker in list(self._tasks)))


@pytest.fixture
async def app(request, broker, app_name):
    """An app with no jobs yet, already declared. It has 2 partitions, or those of `@pytest.mark.partitions(n)`."""
    marker = request.node.get_closest_marker("partitions")
    partitions = marker.args[0] if marker else 2
    await declare(broker.url, app_name, partitions, settle=0)
    return App(app_name, partitions=partitions)


@pytest.fixture
async def workers(broker, app_name):
    started = Workers(broker.url)
    yield started
    await started.close()


@pytest.fixture
async def client(broker, app):
    async with Client(app.name, broker.url, timeout=PATIENCE) as connected:
        yield connected


@pytest.fixture
def certain_answers(monkeypatch):
    """In this process, a question waits for the jobs that it overtook and for every partition, however slow."""
    monkeypatch.setattr("inturn.machine.inquiries.PROBE_WAIT_MS", PATIENCE * 1000)
    monkeypatch.setattr("inturn.machine.bulk.PROBE_WAIT_MS", PATIENCE * 1000)
    monkeypatch.setattr("inturn.client.base._ASIDE_SECONDS", PATIENCE)


@pytest.fixture
async def trail():
    return Trail()


@pytest.fixture
def logs():
    """The log lines of this process, as dicts."""
    with capture_logs() as lines:
        yield lines


@pytest.fixture
def dead_letters(management, app_name):
    """`await dead_letters(n)` takes that many from the app's dead queue, as the management API shows them."""

    async def take(count=1):
        taken = []

        async def enough():
            taken.extend(await asyncio.to_thread(management.take, f"{app_name}.dead", count - len(taken)))
            return len(taken) >= count

        await eventually(enough)
        return taken

    return take
