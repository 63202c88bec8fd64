"""Campaigns with `batch=`, whose handler takes a list."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import pytest

from inturn import App, Context, Fail, Page, Retry, RetryAfter
from inturn.testing import TestApp
from tests.recipes.sources import counts, numbers


@dataclass
class User:
    id: int


@pytest.fixture
def app():
    return App("school", partitions=2)


@pytest.mark.parametrize("page_size", [70, 500, 1200])
def test_every_call_but_the_last_is_full_whatever_the_page_size(app, page_size):
    calls, busy, peak = [], 0, 0

    @app.campaign(source=numbers(6200), page_size=page_size, batch=500, concurrency=3)
    async def remind(users: list[int]):
        nonlocal busy, peak
        busy, peak = busy + 1, max(peak, busy + 1)
        await asyncio.sleep(5)
        busy -= 1
        calls.append(users)

    with TestApp(app) as test:
        assert counts(test.run_campaign("remind")) == ("succeeded", 6200, 0, 0)
    assert (sorted(map(len, calls)), peak) == ([200] + [500] * 12, 3)
    assert sorted(user for call in calls for user in call) == list(range(6200))


def test_counts_errors_retries_and_keys_are_by_item(app):
    tries, keys, is_mended = Counter(), {}, False
    errors = {3: "busy", 4: Fail("unsubscribed"), 5: "no route", 6: RetryAfter("1m"), 7: None}

    def source(cursor, size):
        return Page([{"id": "unreadable"}, *({"id": number} for number in range(1, 10))])

    @app.campaign(source=source, batch=4, retry=Retry(attempts=3))
    def remind(ctx: Context, users: list[User]) -> dict[int, str]:
        for user, key in zip(users, ctx.idempotency_keys, strict=True):
            tries[user.id] += 1
            assert keys.setdefault(user.id, key) == key
        failing = [user.id for user in users if tries[user.id] == 1 or (user.id == 5 and not is_mended)]
        return {place: errors[user.id] for place, user in enumerate(users) if user.id in errors.keys() & failing}

    with TestApp(app) as test:
        assert counts(test.run_campaign("remind")) == ("succeeded", 7, 3, 0)
        assert ({id: count for id, count in tries.items() if count > 1}, len(set(keys.values()))) == (
            {3: 2, 5: 3, 6: 2},
            9,
        )
        failures = test.failures("remind").failures
        assert [(each.position, each.error) for each in failures[1:]] == [(4, "unsubscribed"), (5, "no route")]
        assert "does not fit" in failures[0].error

        is_mended = True
        letter = next(each for each in test.dead_letters if each.reason == "no route")
        test.retry(letter.key, letter.id).result()
        assert tries[5] == 4


def test_a_call_that_raises_is_an_attempt_at_each_of_its_items(app):
    attempts = []

    @app.campaign(source=numbers(6), batch=6, retry=Retry(attempts=2))
    async def remind(ctx: Context, users: list[int]):
        attempts.append((ctx.attempt, users))
        raise ConnectionError("down")

    with TestApp(app) as test:
        assert counts(test.run_campaign("remind")) == ("succeeded", 0, 6, 0)
        assert len(test.dead_letters) == 6
    assert attempts == [(number, list(range(6))) for number in (1, 2)]


@pytest.mark.parametrize("returned", [[0], {9: "past the end"}, {-1: "x"}, {"0": "x"}, {0: 500}, True])
def test_an_answer_that_cannot_be_read_fails_the_items_and_repeats_none(app, returned):
    calls = []
    app.campaign(name="remind", source=numbers(3), batch=5)(lambda users: calls.append(users) or returned)
    with TestApp(app) as test:
        status = test.run_campaign("remind")
    assert (counts(status), len(calls)) == (("succeeded", 0, 3, 0), 1)
    assert "positions in the list (0 to 2)" in status.error


def test_the_rate_counts_items(app):
    times = []

    @app.campaign(source=numbers(3000), batch=500, rate="100/s")
    async def remind(users: list[int]):
        times.append(asyncio.get_running_loop().time())

    with TestApp(app) as test:
        test.run_campaign("remind")
    assert [round(later - earlier) for earlier, later in pairwise(times)] == [5] * 5


@pytest.mark.parametrize("at_most_once", [False, True])
def test_a_crash_misses_nobody_or_with_at_most_once_repeats_nobody(app, at_most_once):
    sent, calls = Counter(), {}

    @app.campaign(source=numbers(2000), batch=100, concurrency=2, at_most_once=at_most_once)
    async def remind(ctx: Context, users: list[int]):
        sent.update(users)
        assert calls.setdefault(users[0], ctx.idempotency_key) == ctx.idempotency_key
        await asyncio.sleep(1)

    with TestApp(app) as test:
        campaign = test.client.campaign("remind")
        test.wait(campaign.run())
        test.advance("3.5s")
        test.crash()
        status = test.wait(campaign.wait())
    if at_most_once:
        assert max(sent.values()) == 1
        assert counts(status) == ("succeeded", 2000 - status.skipped, 0, status.skipped)
        assert 200 <= status.skipped <= 400
    else:
        assert (counts(status), len(sent)) == (("succeeded", 2000, 0, 0), 2000)
        assert 200 <= sent.total() - 2000 <= 400
