"""A campaign's call that waits for a permit has not begun."""

import asyncio

import pytest

from inturn import App, Fail, Page
from inturn.testing import TestApp


def texting(*, audience=24, fails=False, **options):
    app, calls = App("school", partitions=1), []
    provider = app.limit("provider", rate="60/m")
    options = {"concurrency": 24} | options

    @app.campaign(source=lambda cursor, size, firing: Page(list(range(audience))), limits=[provider], **options)
    async def text(users):
        calls.append(users)
        if fails:
            raise Fail("no such number")

    return app, calls


@pytest.mark.parametrize("action", ["pause", "cancel", "pause_app"])
def test_no_waiting_call_begins_once_the_run_is_held(action):
    app, calls = texting()
    with TestApp(app) as test:
        campaign = test.client.campaign("text")
        test.wait(campaign.run())
        test.advance("4.5s")
        test.wait(getattr(test.client if action == "pause_app" else campaign, action)())
        before = list(calls)
        test.advance("10s")
        assert before and calls == before
        if action == "cancel":
            status = test.wait(campaign.status())
            assert (status.state, status.sent, status.skipped) == ("cancelled", len(calls), 24 - len(calls))
        else:
            test.wait(campaign.resume() if action == "pause" else test.client.resume_app())
            assert test.wait(campaign.wait()).sent == 24
            assert sorted(calls) == list(range(24))


def test_failures_abort_the_run_without_waiting_for_the_other_calls():
    app, calls = texting(fails=True, abort_above=3)
    with TestApp(app) as test:
        assert test.run_campaign("text").state == "aborted"
    assert len(calls) <= 6


def test_a_crash_skips_no_item_that_only_waited():
    app, calls = texting(at_most_once=True)
    with TestApp(app) as test:
        campaign = test.client.campaign("text")
        test.wait(campaign.run())
        test.advance("1.5s")
        test.crash()
        status = test.wait(campaign.wait())
    assert sorted(calls) == list(range(24))
    assert status.sent + status.skipped == 24


def test_crashes_do_not_split_lists_that_only_waited():
    app, calls = texting(audience=100, batch=10, concurrency=8)
    with TestApp(app) as test:
        campaign = test.client.campaign("text")
        test.wait(campaign.run())
        for _ in range(3):
            test.advance("1.5s")
            test.crash()
        assert test.wait(campaign.wait()).sent == 100
    assert {len(users) for users in calls} == {10}


@pytest.mark.parametrize("rate", ["100/s", "20/m", "1/m"])
def test_an_item_that_kills_its_worker_still_fails_alone(rate):
    app, sent = App("school", partitions=1), set()
    provider = app.limit("provider", rate=rate)

    @app.campaign(source=lambda cursor, size, firing: Page(list(range(16))), limits=[provider], concurrency=16)
    async def text(user: int):
        if user == 5:
            await asyncio.sleep(0.2)
            test._harness.kill()
            await asyncio.Event().wait()
        sent.add(user)

    with TestApp(app) as test:
        status = test.run_campaign("text")
        assert (status.sent, status.failed) == (15, 1)
        assert test.crashes < 15
    assert sent == set(range(16)) - {5}
