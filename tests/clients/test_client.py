import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from pydantic import BaseModel
from yarl import URL

from inturn import (
    AppNotFound,
    BrokerRefused,
    BrokerUnavailable,
    Client,
    Context,
    InvalidRequest,
    JobCancelled,
    NoWorker,
    ResultForgotten,
    ResultTimeout,
    SubmitTimeout,
    SyncClient,
)
from inturn.broker.urls import parse_urls
from tests.support.short_waits import short_waits  # noqa: F401
from tests.support.signals import PATIENCE, eventually


class Image(BaseModel):
    version: str
    built: datetime


@pytest.fixture
def echo(app, trail):
    @app.job
    async def echo(value=None):
        trail.add(value)
        return value

    @app.job
    async def nap(ctx: Context, seconds: float = 3600) -> str:
        await ctx.sleep(seconds)
        return "rested"


async def test_submitting_before_any_worker_has_run_is_a_clear_error(broker, app_name):
    async with Client(app_name, broker.url) as client:
        for call in (client.submit("upgrade", key="k"), client.status("k")):
            with pytest.raises(AppNotFound, match="start a worker"):
                await call


@pytest.mark.usefixtures("short_waits")
async def test_jobs_wait_for_a_worker_and_questions_say_there_is_none(broker, app, workers, client, echo):
    job = await client.submit("echo", key="k", args={"value": 1})
    assert await client.workers() == []
    with pytest.raises(ResultTimeout):
        await job.result(timeout="2s")
    impatient = Client(app.name, broker.url, timeout="2s")
    with pytest.raises(NoWorker, match="Is one running"):
        await impatient.status("k")
    await impatient.close()

    worker = await workers.start(app)
    assert await job.result() == 1
    assert [each.worker for each in await client.workers()] == [worker.id]


async def test_bad_input_is_refused_before_anything_is_sent(app, workers, client, trail, echo):
    deep = []
    for _ in range(70):
        deep = [deep]
    bad = [
        ({"key": ""}, "key is empty"),
        ({"key": "é" * 128}, "256 bytes"),
        ({"key": None}, "A key is text"),
        ({"id": "x" * 300}, "255 bytes"),
        ({"args": {"value": object()}}, "cannot be serialised"),
        ({"args": {"value": "x" * 1_100_000}}, "limit"),
        ({"args": {"value": deep}}, "nested"),
        ({"args": [1]}, '"args"'),
        ({"delay": "-1s"}, '"delay"'),
        ({"delay": "400d"}, "366 days"),
        ({"at": datetime(2030, 1, 1)}, "UTC offset"),  # noqa: DTZ001
        ({"delay": 1, "at": "2027-01-01T00:00:00Z"}, "not both"),
        ({"expires": "P1M"}, "months"),
        ({"replace": True}, "needs the id"),
    ]
    await workers.start(app)
    for options, message in bad:
        with pytest.raises(InvalidRequest, match=message):
            await client.submit("echo", **{"key": "k"} | options)
    with pytest.raises(InvalidRequest, match=r'Job 1 of the list: Unknown field "dely"\. Did you mean "delay"'):
        await client.submit_many([{"job": "echo", "key": "k"}, {"job": "echo", "key": "k", "dely": 1}])

    for key in ("k", "é" * 127 + "x", " ", "a\0b", "*.#"):
        assert await (await client.submit("echo", key=key, args={"value": key})).result() == key
    assert len(trail) == 5


async def test_arguments_are_validated_into_their_annotations(app, workers, client):
    @app.job
    async def flash(image: Image, device_id: str, tries: int = 2) -> list:
        return [image.built.year, device_id, tries]

    await workers.start(app)
    image = Image(version="2", built="2030-01-01T00:00:00Z")
    assert await (await client.submit("flash", key=7, args={"image": image, "device_id": 17})).result() == [
        2030,
        "17",
        2,
    ]


async def test_a_process_has_one_temporary_reply_queue(broker, app, workers, client, management, echo):
    await workers.start(app)
    async with Client(app.name, broker.url) as second:
        jobs = [await each.submit("echo", key=n, args={"value": n}) for n, each in enumerate([client, second] * 5)]
        assert await asyncio.gather(*(job.result() for job in jobs)) == list(range(10))
        (name,) = {each.transport._connection.reply_queue for each in (client, second)}
        assert management.queue(name)["exclusive"]
    await client.close()
    await eventually(lambda: not management.queues(name))


async def test_a_client_resends_in_order_and_without_duplicates(app, workers, proxy, trail, echo):
    await workers.start(app)
    async with Client(app.name, proxy.url) as client:
        napping = await client.submit("nap", key="other", args={"seconds": 1})
        waiting = asyncio.create_task(napping.result())
        await (await client.submit("echo", key="k", args={"value": -1})).result()

        proxy.blackhole(replies_only=True)
        sending = asyncio.create_task(
            client.submit_many({"job": "echo", "key": "k", "args": {"value": n}} for n in range(50))
        )
        await trail.reaches(51)
        proxy.refuse()
        late = asyncio.create_task(client.submit("echo", key="k", args={"value": 50}))
        proxy.restore()

        await sending
        await (await late).result()
        assert await waiting == "rested"
    assert trail == list(range(-1, 51))


async def test_a_submit_that_times_out_names_the_cause_and_the_id(app, proxy):
    async with Client(app.name, proxy.url, timeout="1s") as client:
        proxy.refuse()
        with pytest.raises(SubmitTimeout, match=r"Cannot reach the broker|was lost") as raised:
            await client.submit("echo", key="k", id="j1")
    assert raised.value.unconfirmed == [("k", "j1")]


async def test_connection_errors_name_the_cause_but_no_password(broker, app, proxy):
    proxy.refuse()
    wrong = str(URL(broker.url).with_password("hunter2"))
    for url, error, message in [
        (wrong, BrokerRefused, "refused the login"),
        (proxy.url, BrokerUnavailable, "Cannot reach"),
    ]:
        with pytest.raises(error, match=message) as raised:
            async with Client(app.name, url):
                pass
        assert URL(url).password not in str(raised.value)
    async with Client(app.name, f"{proxy.url}, {broker.url}") as client:
        await client.submit("echo", key="k")


def test_urls_split_on_commas_but_not_inside_passwords():
    urls = parse_urls("amqp://u:a,b@one/v, amqps://u:p@two?no_verify_ssl=false")
    assert [(url.host, url.port, url.password) for url in urls] == [("one", 5672, "a,b"), ("two", 5671, "p")]
    assert urls[1].query["no_verify_ssl"] == "0"
    with pytest.raises(InvalidRequest, match="not an AMQP URL"):
        parse_urls("http://u:secret@host")


@pytest.mark.partitions(1)
async def test_an_id_still_dedupes_after_its_result_is_dropped(app, workers, client, trail):
    @app.job
    async def big(ctx: Context) -> str:
        trail.add(ctx.id)
        return "x" * 500_000

    await workers.start(app)
    jobs = await client.submit_many({"job": "big", "key": "k", "id": n} for n in range(10))
    assert len(await jobs[-1].result()) == 500_000
    with pytest.raises(ResultForgotten, match="no longer kept"):
        await (await client.submit("big", key="k", id=0)).result()
    assert len(trail) == 10


async def test_threads_share_a_sync_client(broker, app, workers, echo):
    def use():
        with SyncClient(app.name, broker.url) as client, ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda n: client.submit("echo", key=n, args={"value": n}).result("1m"), range(20)))
            first, second = client.submit_many([{"job": "nap", "key": "k"}] * 2)
            while (status := client.status("k")).unread:
                pass
            client.job("k", second.id).cancel()
            with pytest.raises(JobCancelled):
                second.result()
            return results, status.running.id == first.id

    await workers.start(app)
    assert await asyncio.to_thread(use) == (list(range(20)), True)


async def test_a_short_wait_blames_the_broker_only_if_it_is_away(app, proxy):
    async with Client(app.name, proxy.url, timeout=PATIENCE) as client:
        job = await client.submit("echo", key="k")
        await asyncio.to_thread(proxy.blackhole, replies_only=True)
        connecting = Client(app.name, proxy.url)
        with pytest.raises(ResultTimeout):
            await connecting.job("k", job.id).result(timeout="10ms")
        await connecting.close()
        with pytest.raises(ResultTimeout):
            await job.result(timeout="10ms")
        await asyncio.to_thread(proxy.refuse)
        await eventually(lambda: client.transport.session.obstacle)
        with pytest.raises(BrokerUnavailable):
            await job.result(timeout="10ms")
