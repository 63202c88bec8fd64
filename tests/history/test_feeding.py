"""From a real worker, through a real broker and a writer process, to each interface."""

import asyncio
import getpass

import httpx
import pytest

from inturn import Fail
from inturn.admin.history import check_history
from inturn.broker.admin import QueueReader
from inturn.http import create_api
from inturn.wire.envelope import Message
from inturn.worker.metrics import WorkerMetrics
from tests.support.archive import archived
from tests.support.commands import isolate, run_beside
from tests.support.signals import eventually


@pytest.fixture(autouse=True)
def _quick(monkeypatch, tmp_path, app):
    isolate(monkeypatch, tmp_path)
    monkeypatch.setattr("inturn_topology.declare.SETTLE_SECONDS", 0)
    monkeypatch.setattr("inturn.worker.archiver.RETRY_SECONDS", 0.1)
    monkeypatch.setattr("inturn.worker.archiver.GATHER_SECONDS", 0.01)
    monkeypatch.setattr("inturn.partition.archive_feed._RETRY_SECONDS", 0.1)

    @app.job
    async def echo(text: str = "") -> str:
        if text == "fail":
            raise Fail("It was told to.")
        return text


async def run_jobs(client, ids, **args):
    jobs = await client.submit_many({"job": "echo", "key": n % 7, "id": n, "args": args} for n in ids)
    await asyncio.gather(*(job.result() for job in jobs))


async def findings(client):
    found = await check_history(await client.transport.admin(), client.names, await client.workers())
    return [(each.level, each.message) for each in found]


async def test_a_database_that_is_away_stalls_no_job_and_gets_each_once_through_a_handover(
    app, workers, client, postgres, monkeypatch
):
    monkeypatch.setenv("INTURN_HISTORY_URL", postgres.new_database())
    first = await workers.start(app)
    await run_jobs(client, range(50))
    await archived(client.history, 50)
    await asyncio.to_thread(postgres.stop)
    try:
        await run_jobs(client, range(50, 100))
        await workers.stop(first)
        second = await workers.start(app)
        await run_jobs(client, range(100, 150))
        await eventually(lambda: second.status().history.problem)
        [(level, message)] = await findings(client)
        assert level == "fault" and "cannot be written" in message
        assert postgres.url.split(":")[2].partition("@")[0] not in message
    finally:
        await asyncio.to_thread(postgres.start)
    assert sorted(int(each.id) for each in await archived(client.history, 150)) == list(range(150))
    await eventually(lambda: not second.status().problems)
    assert [level for level, _ in await findings(client)] == ["ok"]


async def test_past_its_bound_the_queue_drops_records_and_says_just_how_many(
    app, workers, client, tmp_path, monkeypatch
):
    monkeypatch.setenv("INTURN_HISTORY_URL", f"sqlite:///{tmp_path}/later/history.db")
    monkeypatch.setenv("INTURN_HISTORY_BUFFER", "10KB")
    monkeypatch.setattr("inturn.worker.archiver._PREFETCH", 1)
    monkeypatch.setattr("inturn.worker.archiver._TRIES", 10_000)
    monkeypatch.setattr("inturn.partition.archive_feed.MB", 1)
    worker, done = await workers.start(app), 0
    worker.context.history_linger = 0
    while not worker.context.history_dropped:
        await run_jobs(client, range(done, done := done + 10), text="x" * 900)
    (tmp_path / "later").mkdir()

    async def is_all_accounted_for():
        return len(await archived(client.history, 1)) + worker.context.history_dropped == done

    await eventually(is_all_accounted_for)
    dropped = worker.context.history_dropped
    assert any(
        level == "warning" and message.startswith(f"{dropped} records") for level, message in await findings(client)
    )
    metrics = {each.name: each.samples[0].value for each in WorkerMetrics(worker).collect() if each.samples}
    assert metrics["inturn_history_dropped"] == dropped


@pytest.mark.usefixtures("certain_answers")
async def test_every_interface_is_recorded_and_can_search(app, broker, workers, client, sqlite_url, monkeypatch):
    for name, value in {"HISTORY_URL": sqlite_url, "URL": broker.url, "APP": app.name}.items():
        monkeypatch.setenv(f"INTURN_{name}", value)
    await workers.start(app)
    api = create_api(app, broker.url, token="token-of-the-test")
    http = httpx.AsyncClient(
        transport=httpx.ASGITransport(api), base_url="http://api", headers={"authorization": "Bearer token-of-the-test"}
    )
    async with api.router.lifespan_context(api), http:
        await (await client.submit("echo", key="sw-1", id="1", args={"text": "fail"}, meta={"n": 7})).outcome()
        refused = await http.post("/v1/keys/sw-1%20/pause")
        assert refused.status_code == 404 and 'Did you mean "sw-1"' in refused.json()["detail"]
        assert (await run_beside("pause", "SW-1")).code == 3
        assert 'Did you mean "sw-1"' in (await run_beside("status", "sw-1 ")).out
        assert (await http.post("/v1/keys/sw-1/pause")).json()["known"]
        assert (await http.get("/v1/stuck")).json()["total"] == 1
        assert "1 stuck key in all" in (await run_beside("stuck")).out
        assert (await run_beside("resume", "sw-1")).code == 0
        await client.retry("sw-1", "1")
        await client.transport.send([Message(app.names.control, "sw-1", b'{"op": "pause"}')], ["plain AMQP"])

        actions = await archived(lambda limit: client.actions(key="sw-1"), 4)
        assert [(each.action, each.by) for each in actions[::-1]] == [
            ("pause", "INTURN_TOKEN"),
            ("resume", f"user {getpass.getuser()}"),
            ("retry_dead", None),
            ("pause", None),
        ]
        await client.resume("sw-1")
        assert [each.retries for each in await archived(client.history, 2)] == [1, 0]
        page = (await http.get("/v1/history", params={"meta": "n=7", "since": "1h", "limit": 1})).json()
        assert (await http.get(f"/v1/history/{page['jobs'][0]['ref']}")).json()["args"] == {"text": "fail"}
        assert page["next"] and (await http.get("/v1/history?meta=n")).status_code == 422
        assert len((await http.get("/v1/actions?key=sw-1&by=INTURN_TOKEN")).json()["actions"]) == 1
        assert (await run_beside("history", "sw-1", "--meta", "n=7")).out.count("text=fail") == 2
        whole = (await run_beside("history", "--key", "sw-1", "--id", "1")).out
        assert "It was told to." in whole and whole.count("retry 1 by an operator") == 1
        assert "retry_dead" in (await run_beside("actions", "sw-1", "--since", "1h")).out
        assert (await run_beside("submit", "echo", "sw-2", "--wait")).code == 0
        [job] = await archived(lambda limit: client.history(submitter=f"user {getpass.getuser()}"), 1)
        assert job.key == "sw-2"
        monkeypatch.delenv("INTURN_HISTORY_URL")
        assert (await http.get("/v1/history")).status_code == 409


async def test_dead_letters_are_on_record_before_they_are_dropped(app, workers, client, sqlite_url, monkeypatch):
    monkeypatch.setenv("INTURN_HISTORY_URL", sqlite_url)
    await workers.start(app)
    await (await client.submit("echo", key="sw-1", id="1", args={"text": "fail"})).outcome()

    async def has_a_letter():
        return (await client.dead_letters()).total

    async def die(*_):
        raise ConnectionAbortedError

    await eventually(has_a_letter)
    monkeypatch.setattr(QueueReader, "remove", die)
    with pytest.raises(ConnectionAbortedError):
        await client.drop_dead()
    assert await has_a_letter()
    assert [(each.action, each.key, each.id) for each in await archived(client.actions, 1)] == [
        ("drop_dead", "sw-1", "1")
    ]


async def test_with_no_archive_there_is_no_queue_and_nothing_to_check(app, workers, client):
    await workers.start(app)
    await run_jobs(client, range(3))
    assert await (await client.transport.admin()).depths([app.names.history]) == {}
    assert await findings(client) == []
