import asyncio
import json

import pytest

from inturn import Client, Context, Fail, JobFailed, current
from inturn.client import dead_queue
from inturn.client.errors import AppNotFound, JobNotFound, Refused
from inturn.wire import dead
from inturn.wire.envelope import Message, Properties
from inturn.wire.errors import InvalidRequest
from tests.support.management import path
from tests.support.signals import eventually

pytestmark = [pytest.mark.partitions(1), pytest.mark.usefixtures("logs")]


async def bury(admin, app, numbers):
    def letter(number):
        headers = {dead.REASON: f"Fault {number % 3}", dead.AT: f"2020-01-0{number % 3 + 1}T00:00:00Z"}
        body = json.dumps({"job": "note", "id": str(number), "args": {"number": number}}).encode()
        return Message(app.names.dead, f"key-{number % 2}", body, Properties(headers=headers))

    await admin.store([letter(number) for number in numbers])


async def ids(client, **filters):
    return [int(letter.id) for letter in (await client.dead_letters(limit=10**6, **filters)).letters]


async def letters_number(client, count):
    async def page_if_complete():
        page = await client.dead_letters()
        return page.total == count and page

    return (await eventually(page_if_complete)).letters


async def test_a_retry_starts_over_with_new_idempotency_keys_or_resumes_if_that_is_safe(
    app, workers, client, trail, inturn
):
    broken = True

    @app.step
    async def step(name: str) -> None:
        trail.add((current().key, name, current().idempotency_key))
        if name == "flash" and broken:
            raise Fail("no space left")

    @app.job
    async def upgrade(ctx: Context) -> str:
        await step("drain")
        try:
            await step("flash")
        finally:
            if ctx.key == "careful":
                await step("restore")
        return "done"

    await workers.start(app)
    for key in ("over", "resumed", "careful"):
        with pytest.raises(JobFailed):
            await (await client.submit("upgrade", key=key, id="j")).result()
    letters = await letters_number(client, 3)
    assert [(each.key, each.job, each.resumable) for each in letters] == [
        ("over", "upgrade", True),
        ("resumed", "upgrade", True),
        ("careful", "upgrade", False),
    ]
    assert "no space left" in letters[0].reason

    with pytest.raises(JobFailed):
        await (await client.retry("over", "j")).result()
    assert (await letters_number(client, 3))[-1].generation == 1

    broken = False
    assert await (await client.retry("over", "j")).result() == "done"
    assert (await inturn("retry", "resumed", "j", "--resume"))[0] == 0
    assert await client.job("resumed", "j").result() == "done"
    with pytest.raises(Refused, match="a step ran after"):
        await client.retry("careful", "j", resume=True)
    with pytest.raises(JobNotFound, match="no dead letter"):
        await client.retry("over", "j")

    assert [name for key, name, _ in trail if key == "over"] == ["drain", "flash"] * 3
    assert [name for key, name, _ in trail if key == "resumed"] == ["drain", "flash", "flash"]
    assert len({idempotency_key for *_, idempotency_key in trail}) == len(trail)
    assert [each.key for each in await letters_number(client, 1)] == ["careful"]


async def test_retrying_the_job_that_paused_a_key_runs_it_first_and_ends_the_pause(app, workers, client, trail):
    @app.job(on_failure="pause")
    async def note(number: int) -> None:
        trail.add(number)
        if trail == [0]:
            raise Fail("not yet")

    await workers.start(app)
    jobs = await client.submit_many({"job": "note", "key": "k", "args": {"number": n}} for n in range(3))
    assert (await jobs[0].outcome()).state == "failed"
    assert (await client.status("k")).paused

    await client.retry("k", jobs[0].id)
    await jobs[2].result()
    assert trail == [0, 0, 1, 2]
    assert not (await client.status("k")).paused


async def test_what_the_broker_expired_can_be_retried_and_what_is_no_job_stays(app, workers, client, management, trail):
    @app.job
    async def note(number: int) -> None:
        trail.add(number)

    management.publish(app.names.jobs, "late", '{"job": "note", "args": {"number": 7}}', expiration="1")
    (expired,) = await letters_number(client, 1)
    assert (expired.key, expired.job, expired.id) == ("late", "note", None)
    assert "`expiration`" in expired.reason
    assert expired.at is not None

    await workers.start(app)
    management.publish(app.names.jobs, "bad", "not JSON")
    management.publish(app.names.dead, "odd", "[]", headers={dead.REASON: 5, dead.GENERATION: "x", "x-death": "y"})
    await letters_number(client, 3)
    report = await client.retry_dead()
    await trail.has(7)
    assert report.refs == [expired.ref]
    assert (
        {each.key for each in report.skipped}
        == {each.key for each in await letters_number(client, 2)}
        == {"bad", "odd"}
    )


async def test_a_letter_stays_unless_the_broker_confirms_its_retry(app, client, admin, management):
    await bury(admin, app, range(3))
    management.delete(path("queues", "/", app.names.control_queue(0)))
    with pytest.raises(AppNotFound):
        await client.retry_dead()
    assert await ids(client) == [0, 1, 2]


async def test_looking_never_loses_or_reorders_among_many_letters_and_lookers(app, broker, client, admin, proxy):
    count = 12_000
    await bury(admin, app, range(count))
    assert (await client.backlog()).dead == count

    async with Client(app.name, proxy.url) as other:
        cut_short = asyncio.create_task(other.dead_letters())
        await eventually(lambda: cut_short.done() or _is_read(admin, app))
        cut_short.cancel()
        pages = await asyncio.gather(client.dead_letters(limit=2), other.dead_letters(limit=2, offset=count - 1))
    assert [[letter.id for letter in page.letters] for page in pages] == [["0", "1"], [str(count - 1)]]
    assert [page.total for page in pages] == [count, count]

    assert (await client.drop_dead(key="key-1")).count == count // 2
    assert await ids(client) == list(range(0, count, 2))


async def _is_read(admin, app):
    return (await admin.depths([app.names.dead]))[app.names.dead].consumers


async def test_letters_past_the_largest_prefetch_are_reached_and_keep_their_order(app, client, admin, monkeypatch):
    monkeypatch.setattr(dead_queue, "WINDOW", 10)
    await bury(admin, app, range(35))
    assert await ids(client) == await ids(client) == list(range(35))
    assert (await client.retry_dead(id="34")).count == 1

    async def drop_even_while_more_come(batch):
        if batch[0][0].id == "0":
            await bury(admin, app, [35, 37])
        return [each for each in batch if each[0].key == "key-0"]

    async with client._dead_queue() as queue:
        await queue.scan(drop_even_while_more_come)
    assert await ids(client) == list(range(1, 38, 2))
    assert (await client.drop_dead()).count == 19
    assert (await client.backlog()).dead == 0


async def test_the_commands_filter_and_ask_before_they_touch_letters(app, client, admin, inturn, monkeypatch):
    await bury(admin, app, range(6))
    assert await ids(client, reason="FAULT 1", key="key-0") == [4]
    assert await ids(client, since="2020-01-02T00:00:00Z", before="2020-01-03T00:00:00Z") == [1, 4]
    with pytest.raises(InvalidRequest, match="kee"):
        await client.drop_dead(kee="key-0")

    code, out, _ = await inturn("dead", "list", "--key", "key-1", "--before", "1d", "--json")
    letters = json.loads(out)["letters"]
    assert (code, [letter["id"] for letter in letters]) == (0, ["1", "3", "5"])
    assert "0 of 6 dead letters match" in (await inturn("dead", "list", "--since", "1d"))[1]
    assert "--offset 2" in (await inturn("dead", "list", "--limit", "2"))[1]
    assert '"number": 3' in (await inturn("dead", "show", letters[1]["ref"]))[1]
    assert (await inturn("dead", "show", "key-0", "1"))[0] == 3
    assert (await inturn("dead", "drop", "no-such-ref", "--yes"))[0] == 3

    code, _, remarks = await inturn("dead", "drop")
    assert code == 2
    assert "6 dead letters" in remarks
    assert "--yes" in remarks
    assert (await inturn("dead", "drop", typed="n\n"))[0] == 1
    assert (await inturn("dead", "retry", "--resume", "--yes"))[0] == 1
    assert await ids(client) == list(range(6))

    assert (await inturn("dead", "drop", "--key", "key-1", typed="y\n"))[:2] == (0, "Dropped 3 dead letters.\n")
    monkeypatch.setattr("inturn.cli.jobs.dead._SLOW_SECONDS", 0)
    code, out, remarks = await inturn("dead", "retry", "--id", "2", "--yes", "--json")
    assert (code, json.loads(out)["count"]) == (0, 1)
    assert "No worker" in remarks
    assert "Still at work" in remarks
    assert await ids(client) == [0, 4]

    await client.submit("note", key="k")
    backlog = await client.backlog()
    # The retry waits in the control queue, and so does a note for the archive of each letter that was removed.
    assert (backlog.jobs, backlog.control, backlog.dead, backlog.partitions) == (1, 5, 2, [1])


async def test_an_unknown_app_is_named(broker, app_name):
    async with Client(app_name, broker.url) as client:
        for call in (client.dead_letters, client.backlog):
            with pytest.raises(AppNotFound):
                await call()
