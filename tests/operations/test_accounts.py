"""The accounts are made from the commands in the manual, in a virtual host of their own."""

import asyncio
import re
import secrets
from pathlib import Path
from urllib.parse import urlsplit

import pika
import pytest

from inturn import App, Client, Context, Fail
from inturn.admin.doctor import examine
from inturn.admin.resize import resize
from inturn.broker import BrokerRefused, Dialer
from inturn.broker.admin import BrokerAdmin
from inturn.client.errors import AppNotFound
from inturn.wire.envelope import JSON, Message, Properties
from tests.support.commands import run_beside
from tests.support.management import path
from tests.support.signals import PATIENCE, eventually, reaches

MANUAL = Path(__file__).parents[2] / "docs" / "operations.md"


@pytest.fixture
def url_of(broker, management, app_name):
    grants = re.findall(r"set_permissions -p jobs (\w+) +'(.*?)' +'(.*?)' +'(.*?)'", MANUAL.read_text())
    assert [role for role, *_ in grants] == ["publisher", "client", "worker", "operator"]
    vhost, password = app_name, secrets.token_hex(8)

    def url_of(role, *, api=False):
        address = urlsplit(broker.management_url if api else broker.url)
        return f"{address.scheme}://{vhost}-{role}:{password}@{address.hostname}:{address.port}/{'' if api else vhost}"

    management.put(path("vhosts", vhost), {})
    try:
        for role, configure, write, read in grants:
            user, tags = f"{vhost}-{role}", "management" if role in ("worker", "operator") else ""
            management.put(path("users", user), {"password": password, "tags": tags})
            management.put(path("permissions", vhost, user), {"configure": configure, "write": write, "read": read})
        yield url_of
    finally:
        for role, *_ in grants:
            management.delete(path("users", f"{vhost}-{role}"))
        management.delete(path("vhosts", vhost))


async def assert_kept_from_the_partitions(url, names):
    async def read(admin, queue):
        async with admin.reading(queue, 1):
            pass

    for attempt in (
        lambda admin: admin.store([Message("", names.journal(0), b"{}")]),
        lambda admin: read(admin, names.journal(0)),
        lambda admin: read(admin, names.jobs_queue(0)),
        lambda admin: admin.delete_queue(names.journal(0)),
    ):
        link = await Dialer(url, "inturn tests")()
        try:
            with pytest.raises(BrokerRefused, match="ACCESS_REFUSED"):
                await attempt(BrokerAdmin(link))
        finally:
            await link.close()


def expire_as_a_failed_job(url, names, body):
    headers = {"x-inturn-job": "inturn.item.sms", "x-inturn-reason": "Timeout", "x-first-death-exchange": ""}
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.basic_publish(names.jobs, "k", body, pika.BasicProperties(expiration="0", headers=headers))


async def test_each_account_can_do_its_work_and_no_more(url_of, workers, trail, logs):
    app = App("fleet", partitions=1)

    @app.job(concurrency=1)
    async def note(ctx: Context, text: str) -> str:
        trail.add(text)
        if text == "fail":
            raise Fail("as asked")
        return (await (await ctx.expect("vendor", serial="1"))).text if text == "ask" else text

    worker = await workers.start(app, url_of("worker"))
    async with Client("fleet", url_of("publisher"), timeout=PATIENCE) as publisher:
        job = await publisher.submit("note", key="k", args={"text": "plain"})
        await trail.has("plain")
        for refused in (job.cancel, publisher.dead_letters, lambda: publisher.submit("note", key="k", urgent=True)):
            with pytest.raises(BrokerRefused):
                await refused()
        # A worker may write to any queue, and trusts what it reads from a client.
        item = b'{"job":"inturn.item.sms","id":"1"}'
        forged = [
            Message(app.names.jobs, "k", b'{"op":"pause_app"}'),
            Message(app.names.jobs, "k", b'{"job":"note","args":{"text":"x"},"urgent":true}'),
            Message(app.names.jobs, "k", item),
            Message(app.names.jobs, "k", b'{"job":"note","id":"1"}', Properties(JSON, reply_to=app.names.journal(0))),
        ]
        await publisher.transport.send(forged, ["x"] * len(forged))
    await asyncio.to_thread(expire_as_a_failed_job, url_of("publisher"), app.names, item)
    async with Client("fleet", url_of("client"), timeout=PATIENCE) as client:

        async def has_them_all():
            return (await client.backlog()).dead == len(forged) + 1

        await eventually(has_them_all)
        letters = (await client.dead_letters()).letters
        assert [each.retryable for each in letters if each.job == "inturn.item.sms"] == [False, False]
        assert (await client.drop_dead()).count == len(letters)
        assert "x" not in trail
    async with Client("other", url_of("publisher"), timeout=PATIENCE) as stranger:
        with pytest.raises((AppNotFound, BrokerRefused)):
            await stranger.submit("note", key="k")
    await assert_kept_from_the_partitions(url_of("publisher"), app.names)
    await assert_kept_from_the_partitions(url_of("client"), app.names)

    async with Client("fleet", url_of("client"), timeout=PATIENCE) as client:
        asking = await client.submit("note", key="k", args={"text": "ask"})
        await client.deliver("vendor", "1", b"answer")
        assert await asking.result() == "answer"
        later = await client.submit("note", key="k", args={"text": "later"}, delay="1h")
        await reaches(later, "scheduled")
        failed = await client.submit("note", key="k", args={"text": "fail"}, urgent=True)
        await failed.outcome()

        async def has_a_letter():
            return (await client.backlog()).dead

        await eventually(has_a_letter)
        await (await client.retry("k", failed.id)).outcome()
        assert trail.count("fail") == 2
        await client.pause_app()
        assert [len(await client.workers()), len((await client.jobs()).jobs)] == [1, 1]

    async with Client("fleet", url_of("operator"), timeout=PATIENCE) as operator:
        report = await examine(operator, url_of("operator", api=True))
        assert [each.message for each in report.findings if each.level != "ok"] == ["The app is paused."]
    assert worker.alerts.current() == []
    await workers.stop(worker)
    assert (await resize("fleet", 2, url_of("operator"), settle=0)).after == 2


async def test_the_command_line_submits_with_a_publishers_account(url_of, workers, trail, logs):
    app = App("fleet", partitions=1)

    @app.job
    async def note(text: str) -> None:
        trail.add(text)

    await workers.start(app, url_of("worker"))
    submit = ("submit", "note", "k", "--app", "fleet", "--url", url_of("publisher"))
    waiting, plain = await run_beside(*submit, "text=a", "--wait"), await run_beside(*submit, "text=b")
    await trail.has("b")
    assert (waiting.code, "nothing was sent" in waiting.err, trail) == (4, True, ["b"])
    assert (plain.code, plain.err.count("\n"), "not checked" in plain.err) == (0, 1, True)
    assert not [line for line in logs if line["event"] == "broker_refused"]
