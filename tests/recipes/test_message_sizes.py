"""Amazon MQ takes no message over 524,288 bytes."""

import asyncio

import pytest

from inturn import App, Client, Context, Fail, Page, Retry
from tests.recipes.sources import counts, finish
from tests.support.apps import Workers

# As large as an item may be, and of what grows most when it is escaped again.
ITEMS = ['"' * 65_000, "é" * 130_000, "\\" * 65_000] * 3


@pytest.mark.own_broker(config=["max_message_size = 524288"])
async def test_the_largest_items_arguments_and_lists_fit(own_broker):
    app, sent, args = App("school", partitions=2), [], {"text": '"' * 32_000}

    @app.campaign(source=lambda cursor, size: Page(ITEMS), retry=Retry(attempts=3, backoff="10ms"))
    async def remind(ctx: Context, item: str):
        if ctx.attempt == 1:
            raise OSError("busy")
        if item[0] == "é":
            raise Fail("unknown")
        sent.append(item)

    workers = Workers(own_broker.url)
    try:
        await workers.start(app)
        async with Client(app.name, own_broker.url) as client:
            assert counts(await finish(client, "remind", args)) == ("succeeded", 6, 3, 0)
            assert sorted(sent) == sorted(item for item in ITEMS if item[0] != "é")
            assert [each.item for each in (await client.campaign("remind").failures()).failures] == ITEMS[1::3]

            await asyncio.gather(
                *(client.put_schedule(n, cron="@yearly", campaign="remind", args=args) for n in range(30))
            )
            assert [each.args for each in await client.schedules()] == [args] * 30
    finally:
        await workers.close()
