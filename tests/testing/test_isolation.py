"""Nothing under a TestApp reaches a real broker, and it prints nothing outside pytest."""

import asyncio
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest
import structlog

from inturn import App, BrokerRefused, Client, Context, Retry, SyncClient
from inturn.broker import declare
from inturn.testing import TestApp

MONDAY = datetime(2030, 1, 7, tzinfo=UTC)
ONCE = Retry(attempts=1)


@pytest.fixture(autouse=True)
def url(monkeypatch):
    """Of a port that nobody may connect to."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"amqp://guest:guest@127.0.0.1:{server.getsockname()[1]}/"
        monkeypatch.setenv("INTURN_URL", url)
        yield url
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def chain(lifespan=None):
    app = App("chain", lifespan=lifespan)

    @app.job
    async def second(ctx: Context):
        return ctx.now().isoformat()

    return app


def blocking(url=None):
    with SyncClient("chain", url, timeout="3s") as client:
        client.submit("second", key="other", id="next", delay="1h")


async def awaiting(url=None):
    async with Client("chain", url, timeout="3s") as client:
        await client.submit("second", key="other", id="next", delay="1h")


def in_own_loop(url=None):
    asyncio.run(awaiting(url))


def in_own_thread(function):
    def call(url=None):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(function, url).result()

    return call


def as_async(function):
    async def call(url=None):
        function(url)

    return call


CALLS = {
    "SyncClient": blocking,
    "asyncio.run": in_own_loop,
    "SyncClient in a thread": in_own_thread(blocking),
    "asyncio.run in a thread": in_own_thread(in_own_loop),
    "async, Client": awaiting,
    "async, SyncClient": as_async(blocking),
    "async, SyncClient in a thread": as_async(in_own_thread(blocking)),
}


def add_first(app, place, call):
    if place == "job":
        app.job(name="first", retry=ONCE)(call)
        return
    step = app.step(name="call", retry=ONCE)(call)

    @app.job
    async def first(url=None):
        await step(url)


def assert_second_runs_in_an_hour(test):
    ran = datetime.fromisoformat(test.job("other", "next").result())
    assert timedelta(hours=1) <= ran - MONDAY < timedelta(hours=1, seconds=2)


@pytest.mark.parametrize("place", ["step", "job"])
@pytest.mark.parametrize("call", CALLS)
def test_a_client_with_no_url_uses_the_broker_in_memory_and_one_with_a_url_is_refused(place, call, url):
    app = chain()
    add_first(app, place, CALLS[call])
    with TestApp(app, now=MONDAY) as test:
        test.submit("first", key="k").result()
        assert_second_runs_in_an_hour(test)
        with pytest.raises(BrokerRefused, match="was given a URL"):
            test.submit("first", key="k", args={"url": url}).result()


async def test_the_lifespan_may_use_a_sync_client():
    @asynccontextmanager
    async def lifespan():
        blocking()
        yield

    with TestApp(chain(lifespan), now=MONDAY) as test:
        assert_second_runs_in_an_hour(test)


def test_clients_made_beforehand_follow_each_test_app_and_each_worker():
    app, client, sync_client = chain(), Client("chain"), SyncClient("chain")

    @app.job
    def threaded():
        return sync_client.submit("second", key="other").result()

    @app.job
    async def inline():
        return await (await client.submit("second", key="other")).result()

    for day in (MONDAY, MONDAY + timedelta(days=1)):
        with TestApp(app, now=day) as test:
            for job in (threaded, inline, threaded, inline):
                assert test.submit(job, key="k").result().startswith(day.date().isoformat())
                test.crash()


def test_a_client_that_is_connected_already_leaves_its_broker_alone_until_the_test_ends(app, broker, monkeypatch):
    monkeypatch.setenv("INTURN_URL", broker.url)
    asyncio.run(declare(broker.url, app.name, app.partitions))

    @app.job
    async def note(): ...

    with SyncClient(app.name) as client:
        with TestApp(app) as test:
            assert test.job("k", client.submit("note", key="k").id).outcome().state == "succeeded"
        assert client.backlog().jobs == 0


def test_a_call_that_no_worker_could_answer_is_refused():
    app, client = chain(), SyncClient("chain")

    @app.job(retry=ONCE)
    async def first():
        client.submit("second", key="other").result()

    with TestApp(app) as test:
        with pytest.raises(BrokerRefused, match="blocks the worker's event loop"):
            test.submit(first, key="k").result()
        with pytest.raises(BrokerRefused, match=r"test\.wait"):
            client.status("k")
        assert test.wait(Client("chain").status("k")).state == "idle"


def test_a_forked_process_is_refused_rather_than_given_a_copy_of_the_broker():
    script = """
import os
from inturn import App, BrokerRefused, SyncClient
from inturn.testing import TestApp

with TestApp(App("chain")):
    if os.fork() == 0:
        try:
            SyncClient("chain").submit("second", key="k")
        except BrokerRefused as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()
"""
    assert "A forked process" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_a_thread_that_outlives_the_test_finds_no_broker():
    app, closed, calls = chain(), threading.Event(), []

    def late():
        closed.wait(10)
        blocking()

    with ThreadPoolExecutor(1) as thread:

        @app.job
        async def first():
            calls.append(thread.submit(late))

        with TestApp(app) as test:
            test.submit(first, key="k").result()
        closed.set()
        with pytest.raises(BrokerRefused, match="has closed"):
            calls[0].result()


SCRIPT = """
import logging, structlog
from inturn import App
from inturn.testing import TestApp
{setup}
app = App("quiet")

@app.step
def fail():
    raise OSError("no route")

@app.job
async def probe():
    structlog.get_logger().info("my_own_line")
    await fail()

with TestApp(app) as test:
    assert test.submit(probe, key="k").outcome().state == "failed"
    test.crash()
"""


def printed_by(setup):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(setup=setup)], capture_output=True, text=True, check=True
    )
    return (done.stdout + done.stderr).splitlines()


def test_a_script_prints_only_its_own_log():
    lines = printed_by("")
    assert lines
    assert [line for line in lines if "my_own_line" not in line] == []


@pytest.mark.parametrize("setup", ["logging.basicConfig()", "structlog.configure()"])
def test_a_script_that_configures_logging_gets_inturns_lines(setup):
    assert any("no route" in line for line in printed_by(setup))


def test_pytest_captures_the_log(capsys):
    structlog.reset_defaults()
    exec(SCRIPT.format(setup=""), {"__name__": "script"})
    assert "no route" in capsys.readouterr().out
