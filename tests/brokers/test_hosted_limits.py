"""A broker with the limits of hosted ones: Amazon MQ's message size and policy, and CloudAMQP's channels."""

import asyncio
import json
import secrets

import httpx
import pytest

from inturn import App, Client, Context, SyncClient
from inturn.admin.doctor import examine
from inturn.broker import BrokerRefused, Dialer, declare
from inturn.client.errors import SubmitTimeout
from inturn.dev.broker import EmbeddedBroker
from inturn.http import create_api
from inturn.wire.envelope import Message
from inturn.wire.errors import InvalidRequest
from inturn_topology import TopologyError, partition_of
from tests.support.apps import Workers
from tests.support.commands import isolate, run_beside
from tests.support.management import Management, path
from tests.support.proxy import Proxy
from tests.support.signals import PATIENCE, eventually

pytestmark = [pytest.mark.xdist_group("hosted"), pytest.mark.usefixtures("logs")]

MOST_BYTES, MOST_CHANNELS = 524_288, 16
TOO_LARGE = "x" * 600_000
REFUSAL = r"is 600,\d+ bytes, and this broker takes 524,288 at most"


@pytest.fixture(scope="module")
def hosted():
    config = [f"max_message_size = {MOST_BYTES}", f"channel_max = {MOST_CHANNELS}", "frame_max = 0"]
    with EmbeddedBroker(config=config) as broker, Management(broker.management_url) as broker.api:
        definition = {"max-length": 8_000_000, "overflow": "reject-publish"}
        policy = {"pattern": ".*", "apply-to": "queues", "definition": definition}
        broker.api.put(path("operator-policies", "/", "managed"), policy)
        yield broker


@pytest.fixture
async def workers(hosted):
    started = Workers(hosted.url)
    yield started
    await started.close()


@pytest.fixture
async def app(request, hosted, trail):
    marker = request.node.get_closest_marker("partitions")
    built = App(f"t{secrets.token_hex(5)}", partitions=marker.args[0] if marker else 1)

    @built.job
    async def note(ctx: Context, text: str = "") -> int:
        trail.add((ctx.key, text[:1]))
        return len(text)

    await declare(hosted.url, built.name, built.partitions, settle=0)
    return built


@pytest.fixture
async def client(hosted, app):
    async with Client(app.name, hosted.url, timeout=PATIENCE) as connected:
        yield connected


def note(text, key="k"):
    return {"job": "note", "key": key, "args": {"text": text}}


async def test_a_job_too_large_for_the_broker_is_refused_and_holds_up_no_other(app, workers, client, trail):
    await workers.start(app)
    submits = [client.submit(**note(text)) for text in ("a", TOO_LARGE, "b" * 200_000, "c")]
    _, refusal, large, last = await asyncio.gather(*submits, return_exceptions=True)
    with pytest.raises(InvalidRequest, match=REFUSAL):
        raise refusal
    with pytest.raises(InvalidRequest, match=f'Job "big" of key "k" {REFUSAL}.*None of the batch was sent'):
        await client.submit_many([note("d"), note(TOO_LARGE) | {"id": "big"}, note("e")])
    *_, last = await client.submit_many([note("f" * 200_000), note("g")])

    assert (await large.result(), await last.result()) == (200_000, 1)
    assert "".join(text for _, text in trail) == "abcfg"


async def test_a_large_batch_outlasts_a_short_outage_and_is_not_sent_in_a_long_one(app, hosted):
    batch = [note("a" * 100_000), note("b")]
    with Proxy(hosted.url) as route:
        async with Client(app.name, route.url, timeout=0.5) as client:
            route.refuse()
            with pytest.raises(SubmitTimeout, match="nothing was sent") as raised:
                await client.submit_many(batch)
            assert len(raised.value.unconfirmed) == 2

            client.transport.timeout = PATIENCE
            asyncio.get_running_loop().call_later(0.2, route.restore)
            await client.submit_many(batch)
            assert (await client.backlog()).jobs == 2


async def test_a_wait_is_answered_although_the_broker_deletes_the_reply_queue_in_silence(
    app, hosted, workers, client, monkeypatch
):
    monkeypatch.setattr("inturn.client.connection.CHECK_SECONDS", 0.5)
    waiting = asyncio.create_task((await client.submit(**note("a"))).result(PATIENCE))
    first = await eventually(lambda: client.transport._connection.reply_queue)
    forget = f'rabbit_db_queue:delete(rabbit_misc:r(<<"/">>, queue, <<"{first}">>), normal).'
    await asyncio.to_thread(hosted.ctl, "eval", forget)
    await workers.start(app)
    assert await waiting == 1
    assert client.transport._connection.reply_queue != first


async def test_every_interface_says_that_the_broker_takes_no_such_size(app, hosted, client, tmp_path, monkeypatch):
    isolate(monkeypatch, tmp_path)
    with pytest.raises(InvalidRequest, match=REFUSAL):
        await client.deliver("vendor", "1", TOO_LARGE)

    def submit_without_a_loop():
        with SyncClient(app.name, hosted.url) as plain, pytest.raises(InvalidRequest, match=REFUSAL):
            plain.submit(**note(TOO_LARGE))

    await asyncio.to_thread(submit_without_a_loop)

    api = create_api(app, hosted.url, token="token-of-the-test")
    options = {"base_url": "http://127.0.0.1", "headers": {"authorization": "Bearer token-of-the-test"}}
    async with (
        api.router.lifespan_context(api),
        httpx.AsyncClient(transport=httpx.ASGITransport(api), **options) as http,
    ):
        for route, body in [
            ("/v1/jobs", note(TOO_LARGE)),
            ("/v1/jobs", [note("a"), note(TOO_LARGE)]),
            ("/v1/callbacks/vendor/1", TOO_LARGE),
        ]:
            response = await http.post(route, json=body)
            assert (response.status_code, "max_message_size" in response.json()["detail"]) == (413, True)

    (tmp_path / "jobs.json").write_text(json.dumps([note("a"), note(TOO_LARGE)]))
    for words in (["note", "k", f"text={TOO_LARGE}"], ["--file", tmp_path / "jobs.json"]):
        ran = await run_beside("submit", *words, "--app", app.name, "--url", hosted.url)
        assert (ran.code, "max_message_size" in ran.err) == (2, True), ran.err
    assert (await client.backlog()).jobs == 0


@pytest.mark.partitions(5)
async def test_a_worker_opens_more_connections_for_its_channels_and_loses_them_together(
    app, hosted, workers, client, logs
):
    keys = {partition_of(key, 5): key for key in map(str, range(100))}.values()
    worker = await workers.start(app)
    await asyncio.gather(*(job.result() for job in await client.submit_many(note("a", key) for key in keys)))
    assert len(await asyncio.gather(*(client.backlog() for _ in range(2 * MOST_CHANNELS)))) == 2 * MOST_CHANNELS
    report = await examine(client, hosted.management_url)
    assert {each.level for each in report.findings if each.check != "version"} == {"ok"}, (
        "nor is the host's policy a fault"
    )
    assert not [line for line in logs if line["log_level"] in ("warning", "error")]

    def second_connection():
        found = hosted.api.get("connections")
        return [each["name"] for each in found if each.get("user_provided_name", "").endswith(f"{worker.id} (2)")]

    (name,) = await eventually(second_connection)
    hosted.api.http.delete(path("connections", name), headers={"X-Reason": "maintenance"}).raise_for_status()
    await eventually(lambda: any("maintenance" in line.get("error", "") for line in logs))
    await asyncio.gather(*(job.result() for job in await client.submit_many(note("b", key) for key in keys)))


async def test_the_brokers_own_reason_for_a_refusal_reaches_the_log_and_the_doctor(app, workers, client, logs):
    worker = await workers.start(app)
    channel = await (await worker.session.link()).channel(lambda _: None)
    channel.publish(Message(app.names.dead, "k", TOO_LARGE.encode()))

    reason = "message size 600000 is larger than configured max size 524288"
    await eventually(lambda: any(line["log_level"] == "error" and reason in line["problem"] for line in logs))
    assert any(each.level == "fault" and reason in each.message for each in (await examine(client)).findings)


@pytest.mark.parametrize(("limit", "reason"), [("max-queues", "queue limit"), ("max-connections", "connection limit")])
async def test_a_plan_that_is_too_small_is_named_as_the_broker_names_it(hosted, limit, reason):
    hosted.api.put(path("vhosts", limit), {})
    hosted.api.put(path("vhost-limits", limit, limit), {"value": 1})
    refusals = []
    link = await Dialer(hosted.url + limit, "inturn tests", refusals.append)()
    try:
        with pytest.raises((TopologyError, ConnectionError), match=reason) as raised:
            if limit == "max-queues":
                await link.declare(App("small").names, 1, settle=0)
            for _ in range(MOST_CHANNELS):
                await link.channel(lambda _: None)
    finally:
        await link.close()
    assert "other settings" not in str(raised.value)
    assert len(refusals) == (limit == "max-connections")


async def test_a_new_client_is_told_that_a_queue_is_full(hosted, app, client):
    await client.submit(**note("a"))
    definition = {"max-length": 1, "overflow": "reject-publish"}
    policy = {"pattern": f"^{app.name}", "apply-to": "queues", "definition": definition}
    hosted.api.put(path("policies", "/", app.name), policy)

    async def is_full():
        try:
            await client.submit(**note("a"))
        except BrokerRefused:
            return True

    await eventually(is_full)
    async with Client(app.name, hosted.url, timeout=PATIENCE) as newcomer:
        with pytest.raises(BrokerRefused, match=rf'"{app.name}.jobs.\d+" is full') as raised:
            await newcomer.submit_many([note("a") | {"id": "1"}, note("a") | {"id": "2"}])
    assert raised.value.unconfirmed == [("k", "1"), ("k", "2")]
