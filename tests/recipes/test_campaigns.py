import asyncio
import json
import sqlite3
import threading
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import pairwise

import pytest

import inturn
from inturn import App, CampaignNotFound, Context, Fail, Firing, Page, Refused, Retry, RetryAfter
from inturn.testing import TestApp
from inturn.wire.times import wall_clock
from tests.recipes.sources import counts, finish, numbers, status_if
from tests.support.signals import eventually

QUICK = Retry(attempts=3, backoff="20ms")


@dataclass
class User:
    id: int
    born: date


@pytest.mark.partitions(4)
async def test_each_item_is_sent_once_within_the_concurrency_across_workers(app, workers, client):
    sent, keys, by_worker, reads, busy, peak = Counter(), set(), Counter(), [], 0, 0
    go = asyncio.Event()

    @app.campaign(source=numbers(6000, reads), page_size=100, concurrency=20)
    async def remind(ctx: Context, number: int):
        nonlocal busy, peak
        busy += 1
        peak = max(peak, busy)
        await go.wait()
        await asyncio.sleep(0)
        busy -= 1
        sent[number] += 1
        keys.add(inturn.current().idempotency_key)
        by_worker[ctx._run.shared.threads] += 1

    first, second = await workers.start(app), await workers.start(app)
    await asyncio.gather(first.balanced(), second.balanced())
    campaign = client.campaign("remind")
    assert [(each.name, each.state) for each in await client.campaigns()] == [("remind", "idle")]
    started = await asyncio.gather(campaign.run(), campaign.run(), return_exceptions=True)
    assert sorted(type(each).__name__ for each in started) == ["CampaignStatus", "Refused"]
    await eventually(lambda: busy == 20)
    assert len(reads) <= 10, "the source is read only a little ahead"
    go.set()

    assert counts(await campaign.wait("60s")) == ("succeeded", 6000, 0, 0)
    assert sent == Counter(range(6000))
    assert (peak, len(keys), len(by_worker)) == (20, 6000, 2)
    with pytest.raises(CampaignNotFound, match='Did you mean "remind"'):
        await client.campaign("remnid").run()
    with pytest.raises(Refused, match="no run to pause"):
        await campaign.pause()


async def test_plain_functions_get_typed_items_cursors_and_the_firing(app, workers, client):
    seen, cursors, sizes = [], [], []

    def users(cursor: date | None, size: int, firing: Firing) -> Page[User]:
        cursors.append(cursor)
        database = sqlite3.connect(":memory:")
        database.row_factory = sqlite3.Row
        rows = database.execute("select ? as id, '2001-02-03' as born", [len(cursors)])
        return Page(rows, next=None if cursor else date(2030, 1, 1))

    @app.campaign(source=users, timezone="Asia/Shanghai")
    def greet(user: User, firing: Firing):
        seen.append((user, firing.args, firing.at.utcoffset().seconds, threading.current_thread().name[:6]))

    @app.campaign(source=lambda cursor, size: Page(['é"' * 10_000] * 100))
    async def large(text: str):
        sizes.append(len(text))

    await workers.start(app)
    assert counts(await finish(client, "greet", {"text": "hi"})) == ("succeeded", 2, 0, 0)
    assert cursors == [None, date(2030, 1, 1)]
    assert sorted(seen, key=str) == [(User(n, date(2001, 2, 3)), {"text": "hi"}, 8 * 3600, "inturn") for n in (1, 2)]

    dry = await client.campaign("large").run(dry_run=True)
    assert (dry.state, dry.audience, dry.sent, sizes) == ("succeeded", 100, 0, [])
    assert (await client.campaign("large").status()).state == "idle"
    assert counts(await finish(client, "large")) == ("succeeded", 100, 0, 0)
    assert sizes == [20_000] * 100, "a page of 4 MB passes, though no message may be over 1 MB"


async def test_a_failed_item_is_retried_and_its_dead_letter_can_be_run_again(app, workers, client):
    attempts, keys, is_mended = {n: [] for n in range(50)}, {n: set() for n in range(50)}, False
    charges = []

    @app.campaign(source=numbers(50), page_size=10, concurrency=5, timeout="100ms", retry=QUICK)
    async def remind(ctx: Context, number: int):
        attempts[number].append(ctx.attempt)
        keys[number].add(ctx.idempotency_key)
        if number == 3 and ctx.attempt == 1:
            await asyncio.Event().wait()
        if number == 7 and not is_mended:
            raise ConnectionError("no route")
        if number == 9:
            raise Fail("unsubscribed")

    @app.campaign(source=numbers(4), timeout="100ms", at_most_once=True)
    async def charge(number: int):
        charges.append(number)
        if number == 0:
            await asyncio.Event().wait()
        if number == 1 and charges.count(1) == 1:
            raise RetryAfter("20ms")

    await workers.start(app)
    assert counts(await finish(client, "charge")) == ("succeeded", 3, 0, 1)
    assert sorted(charges) == [0, 1, 1, 2, 3], "an item that timed out is uncertain; one that was refused is not"
    assert counts(await finish(client, "remind")) == ("succeeded", 48, 2, 0)
    assert {n: tries for n, tries in attempts.items() if tries != [1]} == {3: [1, 2], 7: [1, 2, 3]}

    async def both_letters():
        letters = (await client.dead_letters()).letters
        return len(letters) == 2 and {json.loads(letter.body)["args"]["item"]: letter for letter in letters}

    letters = await eventually(both_letters)
    assert (letters[7].reason, letters[9].reason) == ("ConnectionError: no route", "unsubscribed")
    is_mended = True
    await (await client.retry(letters[7].key, letters[7].id)).result("60s")
    assert attempts[7] == [1, 2, 3, 1]
    assert all(len(each) == 1 for each in keys.values())


async def test_retries_wait_in_the_delay_queues_and_hold_paging_back_at_ten_pages(app, workers, client):
    reads = []

    @app.campaign(source=numbers(100_000, reads), page_size=5, concurrency=5, retry=Retry(backoff="1h"))
    async def remind(number: int):
        raise ConnectionError("down")

    await workers.start(app)
    campaign = client.campaign("remind")
    await campaign.run()
    stuck = await eventually(lambda: status_if(campaign, lambda now: now.retrying >= 50 and not now.pending))
    assert stuck.retrying == 5 * len(reads) <= 100
    assert "down" in stuck.error
    await eventually(lambda: _has_waits(client, True))

    await campaign.cancel()
    assert counts(await campaign.wait("60s")) == ("cancelled", 0, 0, stuck.retrying)
    await eventually(lambda: _has_waits(client, False))


async def _has_waits(client, expected):
    return bool((await client.jobs(state="scheduled", job="inturn.wait")).jobs) == expected


async def test_a_slow_item_does_not_hold_up_the_rest(app, workers, client, trail):
    release = asyncio.Event()

    @app.campaign(source=numbers(200), page_size=20, concurrency=32)
    async def remind(number: int):
        if number % 10 == 0:
            await release.wait()
        trail.add(number)

    await workers.start(app)
    await client.campaign("remind").run()
    await trail.reaches(180)
    release.set()
    assert counts(await client.campaign("remind").wait("60s")) == ("succeeded", 200, 0, 0)


async def test_the_rate_holds_and_retry_after_slows_the_whole_campaign(app, workers, client):
    times, tries, refused = [], [], []

    @app.campaign(source=numbers(100), page_size=30, rate="100/s")
    async def paced(number: int):
        times.append(wall_clock())

    @app.campaign(source=numbers(4000), concurrency=8, retry=Retry(attempts=1))
    async def throttled(ctx: Context, number: int):
        tries.append(ctx.attempt)
        if len(tries) == 20:
            refused.append(number)
            raise RetryAfter("1h")
        await asyncio.sleep(0.02)

    await workers.start(app)
    assert counts(await finish(client, "paced")) == ("succeeded", 100, 0, 0)
    # Eight batches may start together, and each may make up for 50 ms.
    assert all(later - earlier >= (50 - 16) * 10 for earlier, later in zip(times, times[50:], strict=False))

    campaign = client.campaign("throttled")
    await campaign.run()
    slowed = await eventually(lambda: status_if(campaign, lambda now: now.retrying and now.sent + 1 == len(tries)))
    assert (slowed.slowed_until - datetime.now(UTC)).total_seconds() > 3000
    await campaign.pause()
    await eventually(lambda: status_if(campaign, lambda now: now.state == "paused"))
    before = len(tries)
    assert (await campaign.resume()).state == "running"
    await campaign.cancel()
    ended = await campaign.wait("60s")
    assert (ended.sent, ended.failed, len(tries)) == (before - 1, 0, before)
    assert before < 1000


async def test_pause_and_cancel_take_effect_inside_a_page(app, workers, client, trail):
    @app.campaign(source=numbers(5000), page_size=5000, concurrency=2, count=lambda: 5000)
    async def remind(number: int):
        trail.add(number)
        await asyncio.sleep(0.02)

    await workers.start(app)
    campaign = client.campaign("remind")
    await campaign.run()
    running = await eventually(lambda: status_if(campaign, lambda now: now.sent and now.rate))
    assert running.seconds_left == pytest.approx(running.pending / running.rate)
    await campaign.pause()
    paused = await eventually(lambda: status_if(campaign, lambda now: now.state == "paused"))
    assert sorted(trail) == sorted(set(trail))
    assert (await campaign.status()).sent == paused.sent == len(trail) < 5000

    await campaign.resume()
    await trail.reaches(paused.sent + 5)
    await campaign.cancel()
    assert counts(await campaign.wait("60s")) == ("cancelled", len(set(trail)), 0, 5000 - len(trail))


async def test_a_run_stops_when_it_expires_or_too_many_fail(app, workers, client):
    sent = []

    @app.campaign(source=numbers(20_000), concurrency=1, expires="1s")
    async def morning(number: int):
        sent.append(number)
        await asyncio.sleep(0.05)

    @app.campaign(source=numbers(20_000), concurrency=4, abort_above="2%")
    async def broken(number: int):
        await asyncio.sleep(0.005)
        raise Fail("bad template")

    await workers.start(app)
    expired, aborted = await asyncio.gather(finish(client, "morning"), finish(client, "broken"))
    assert counts(expired) == ("expired", len(sent), 0, 20_000 - len(sent))
    assert len(sent) <= 22, "no more fit in the second before it expired"
    assert counts(aborted) == ("aborted", 0, aborted.failed, 20_000 - aborted.failed)
    assert 20 < aborted.failed < 10_000
    assert "above 2%" in aborted.error and "bad template" in aborted.error


async def test_a_source_that_keeps_raising_fails_the_run_and_resume_goes_on_from_there(app, workers, client):
    sent, reads, is_down = [], [], True
    rows = numbers(30)

    async def source(cursor, size, firing):
        reads.append(cursor)
        if cursor == 20 and is_down:
            raise ConnectionError("database is down")
        return await rows(cursor, size, firing)

    @app.campaign(source=source, page_size=10, source_retry=QUICK)
    async def remind(number: int):
        sent.append(number)

    await workers.start(app)
    failed = await finish(client, "remind")
    assert counts(failed) == ("failed", 20, 0, 0)
    assert failed.error == "The source, at page 3, failed: ConnectionError: database is down"

    is_down = False
    await client.campaign("remind").resume()
    resumed = await client.campaign("remind").wait("60s")
    assert (counts(resumed), resumed.id, resumed.error) == (("succeeded", 30, 0, 0), failed.id, None)
    assert (sorted(sent), reads) == (list(range(30)), [None, 10, 20, 20, 20, 20])


async def test_a_source_that_misbehaves_fails_the_run_with_the_cause(app, workers, client):
    def starts_over(cursor, size):
        page = int(cursor or 0) + 1
        return Page([page], next=str(page) if page < 40 else "")

    sources = {
        "stuck": (lambda cursor, size: Page([1], next=5), "cursor does not advance", 1),
        "circle": (lambda cursor, size: Page([], next=(cursor or 0) % 20 + 1), "cursor does not advance", 0),
        "restart": (starts_over, "cursor does not advance", 40),
        "list": (lambda cursor, size: [1], "It returned a list. Return Page", 0),
        "object": (lambda cursor, size: Page([object()]), "An item cannot be serialised", 0),
        "huge": (lambda cursor, size: Page(["x" * 300_000]), "Item 1 takes 300,", 0),
    }
    for name, (source, _, _) in sources.items():
        app.campaign(name=name, source=source)(lambda item: None)

    @app.campaign(source=lambda cursor, size: Page([{"id": 1, "born": "2001-02-03"}, {"id": 2}]))
    async def mistyped(user: User): ...

    await workers.start(app)
    ended = await asyncio.gather(*(finish(client, name) for name in sources))
    for status, (_, cause, sent) in zip(ended, sources.values(), strict=True):
        assert (status.state, status.sent) == ("failed", sent)
        assert cause in status.error
    status = await finish(client, "mistyped")
    assert counts(status) == ("succeeded", 1, 1, 0)
    assert 'The field "born" is missing' in status.error


async def test_stopping_a_worker_in_mid_page_repeats_nothing(app, workers, client, trail):
    @app.campaign(source=numbers(600), concurrency=16)
    async def remind(number: int):
        trail.add(number)
        await asyncio.sleep(0.02)

    worker = await workers.start(app)
    await client.campaign("remind").run()
    for reached in (100, 300):
        await trail.reaches(reached)
        await workers.stop(worker)
        worker = await workers.start(app)
    assert counts(await client.campaign("remind").wait("60s")) == ("succeeded", 600, 0, 0)
    assert sorted(trail) == list(range(600))


@pytest.mark.parametrize("seconds_to_kill", [0, 3])
def test_an_item_that_kills_its_worker_fails_alone(seconds_to_kill, logs):
    app, sent, is_mended = App("school", partitions=2), Counter(), False

    @app.campaign(source=numbers(300), concurrency=16)
    async def remind(number: int):
        if number == 123 and not is_mended:
            await asyncio.sleep(seconds_to_kill)
            test._harness.kill()
            await asyncio.Event().wait()
        await asyncio.sleep(0.01)
        sent[number] += 1

    with TestApp(app) as test:
        status = test.run_campaign("remind")
        assert counts(status) == ("succeeded", 299, 1, 0)
        assert sent.keys() == set(range(300)) - {123}
        assert test.crashes < 15

        (letter,) = test.dead_letters
        assert letter.job == "inturn.batch.remind" and letter.key in status.error
        is_mended, before = True, sent.copy()
        test.retry(letter.key, letter.id).result()
        assert sent - before == {123: 1}


async def test_a_rollout_goes_in_waves_and_stops_when_too_many_fail(app, workers, client, trail):
    @app.job
    async def upgrade(ctx: Context, version: str, slot: int):
        trail.add(("begin", slot))
        await asyncio.sleep(0.01)
        trail.add(("end", slot))
        assert ctx.key == f"sw-{slot}"
        if version == "slow":
            await ctx.sleep("1h")
        if version == "bad" and slot in (4, 5):
            raise Fail("it does not boot")

    options = {"key": lambda n: f"sw-{n}", "args": lambda n: {"slot": n}, "page_size": 7, "abort_above": "10%"}
    app.rollout("firmware", upgrade, source=numbers(40), waves=[2, "25%", "100%"], **options)
    await workers.start(app)

    done = await finish(client, "firmware", {"version": "2"})
    assert (counts(done), done.kind, done.wave, done.waves) == (("succeeded", 40, 0, 0), "rollout", 3, 3)
    waves = [(slot >= 2) + (slot >= 10) for _, slot in trail]
    assert len(waves) == 80 and all(earlier <= later for earlier, later in pairwise(waves))

    trail.clear()
    aborted = await finish(client, "firmware", {"version": "bad"})
    assert counts(aborted) == ("aborted", 8, 2, 30)
    assert {slot for _, slot in trail} == set(range(10))

    mistaken = await finish(client, "firmware", {"verison": "2"})
    assert (mistaken.state, mistaken.sent) == ("failed", 0)
    assert 'Did you mean "version"' in mistaken.error

    trail.clear()
    await client.campaign("firmware").run({"version": "slow"})
    await trail.reaches(4)
    await client.campaign("firmware").cancel()
    assert counts(await client.campaign("firmware").wait("60s")) == ("cancelled", 0, 0, 40)
    assert (await client.status("sw-0")).state == "idle"


async def test_items_that_outlast_the_grace_go_on_elsewhere_and_cancelling_the_job_ends_the_run(
    app, workers, client, trail
):
    @app.campaign(source=numbers(20), concurrency=1)
    async def remind(number: int):
        trail.add(number)
        if trail.count(number) == 1 and number == 3:
            await asyncio.Event().wait()

    @app.campaign(source=numbers(10**6), rate="1/m")
    async def endless(number: int): ...

    worker = await workers.start(app)
    await client.campaign("remind").run()
    await trail.has(3)
    await workers.stop(worker, at_once=True)
    await workers.start(app)
    assert counts(await client.campaign("remind").wait("60s")) == ("succeeded", 20, 0, 0)
    assert sorted(trail) == sorted([*range(20), 3])

    run = await client.campaign("endless").run()
    await client.job("inturn.campaign.endless", run.id).cancel()
    ended = await client.campaign("endless").wait("60s")
    assert counts(ended) == ("cancelled", ended.sent, 0, ended.audience - ended.sent)
