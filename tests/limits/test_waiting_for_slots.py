"""Slots and permits together: whoever has the one and waits for the other holds up nobody."""

import asyncio
from collections import Counter

import pytest

from inturn import App, Context, Fail, Page
from inturn.testing import TestApp


def provider_shared_with_a_campaign(**options):
    app, sent = App("school", partitions=2), Counter()
    provider = app.limit("provider", concurrency=1)

    @app.campaign(source=lambda cursor, size, firing: Page(list(range(30))), limits=[provider], **options)
    async def remind(user: int):
        sent[user] += 1

    @app.job(limits=[provider])
    async def maintain(ctx: Context):
        await ctx.sleep("1m")

    @app.job
    async def ping():
        return "pong"

    return app, sent


@pytest.mark.parametrize("at_most_once", [False, True])
def test_a_campaign_that_waits_for_permits_leaves_the_slots_to_others_and_to_the_holder(at_most_once):
    app, sent = provider_shared_with_a_campaign(at_most_once=at_most_once, concurrency=4)
    with TestApp(app, concurrency=1) as test:
        holder = test.submit("maintain", key="m")
        test.advance("1s")
        test.wait(test.client.campaign("remind").run())
        test.advance("5s")
        assert test.submit("ping", key="p").result(timeout="10s") == "pong"
        assert not sent
        holder.result(timeout="70s")
        test.advance("1m")
        assert test.limits().limits == []
    assert sent == dict.fromkeys(range(30), 1)


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_low_job_with_a_permit_does_not_keep_a_high_one_behind_the_bulk(has_begun):
    app = App("fleet", partitions=2)
    rack = app.limit("rack", concurrency=1)

    @app.job(limits=[rack])
    async def upgrade(ctx: Context):
        await (ctx.sleep("3s") if has_begun else asyncio.sleep(3))

    @app.job
    async def bulk():
        await asyncio.sleep(1)

    with TestApp(app, concurrency=2) as test:
        lows = [test.submit(upgrade, key=f"low{n}", priority="low") for n in range(3)]
        test.advance("1s")
        test.wait(test.client.submit_many([{"job": "bulk", "key": n} for n in range(100)]))
        test.advance("5s")
        test.submit(upgrade, key="high", priority="high").result(timeout="12s")
        assert lows[-1].status().state == "queued"


def test_an_item_that_waited_for_its_permit_is_still_sent_at_most_once():
    app, sent = App("school", partitions=2), Counter()
    provider = app.limit("provider", concurrency=1)

    @app.campaign(source=lambda cursor, size, firing: Page([0, 1, 2]), limits=[provider], at_most_once=True)
    async def remind(user: int):
        sent[user] += 1
        await asyncio.sleep(0.5)

    @app.job(limits=[provider])
    async def maintain(ctx: Context):
        await ctx.sleep("20s")

    with TestApp(app) as test:
        test.submit("maintain", key="m")
        test.advance("1s")
        campaign = test.client.campaign("remind")
        test.wait(campaign.run())
        while not sent:
            test.advance("100ms")
        test.crash()
        status = test.wait(campaign.wait())
    assert set(sent.values()) == {1}
    assert status.sent + status.skipped == 3


def test_the_retry_of_an_item_waits_for_its_permit_with_no_slot():
    app, tries = App("school", partitions=2), []
    provider = app.limit("provider", concurrency=1)

    @app.campaign(source=lambda cursor, size, firing: Page([0]), limits=[provider], at_most_once=True)
    async def remind(user: int):
        tries.append(user)
        if len(tries) == 1:
            raise Fail("no such number")

    @app.job(limits=[provider])
    async def maintain(ctx: Context):
        await ctx.sleep("20s")

    with TestApp(app, concurrency=1) as test:
        test.run_campaign("remind")
        holder = test.submit("maintain", key="m")
        test.advance("1s")
        (letter,) = test.dead_letters
        retried = test.retry(letter.key, letter.id)
        holder.result(timeout="25s")
        retried.result(timeout="5s")
    assert tries == [0, 0]


@pytest.mark.parametrize("action", ["pause", "cancel"])
def test_a_campaign_that_waits_for_permits_can_be_halted(action):
    app, sent = provider_shared_with_a_campaign()
    with TestApp(app) as test:
        holder, campaign = test.submit("maintain", key="m"), test.client.campaign("remind")
        test.advance("1s")
        test.wait(campaign.run())
        test.advance("20s")
        test.wait(getattr(campaign, action)())
        test.advance("5s")
        assert [each.waiting for each in test.limits().limits] == [0]
        holder.result()
        test.advance("5s")
        assert not sent
        if action == "pause":
            test.wait(campaign.resume())
            assert test.wait(campaign.wait()).sent == 30
