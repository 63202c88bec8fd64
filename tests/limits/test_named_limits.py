"""Limits under TestApp, judged by when the steps say they ran."""

import asyncio
from collections import defaultdict
from enum import Enum

import pytest
from pydantic import BaseModel

import inturn
from inturn import App, Context, JobFailed, Page, Retry, RetryAfter
from inturn.testing import TestApp


class Spans:
    """Stretches of work by what they used."""

    def __init__(self):
        self.by_name = defaultdict(list)

    async def work(self, seconds, *names):
        span = [inturn.current().now().timestamp(), None]
        for name in names:
            self.by_name[name].append(span)
        try:
            await asyncio.sleep(seconds)
        finally:
            span[1] = span[0] + seconds

    def most_at_once(self, name):
        spans = self.by_name[name]
        return max(sum(began <= at + 1e-4 < ended for began, ended in spans) for at, _ in spans)

    def most_within(self, name, seconds):
        starts = [began for began, _ in self.by_name[name]]
        return max(sum(at <= other < at + seconds - 1e-4 for other in starts) for at in starts)


@pytest.fixture
def spans():
    return Spans()


@pytest.fixture
def app():
    return App("fleet", partitions=4)


def finish(jobs):
    return [job.result() for job in jobs]


def test_two_for_each_rack_and_never_both_of_a_pair(app, spans):
    rack, pair = app.limit("rack", concurrency=2, by="rack"), app.limit("pair", concurrency=1, by="pair")

    @app.job(limits=[rack, pair])
    async def upgrade(rack: str, pair: int | None = None):
        await spans.work(60, rack, pair, "all")

    with TestApp(app) as test:
        began = test.now
        pairs = [{"rack": f"r{n % 3}", "pair": n // 2} for n in range(18)]
        finish([test.submit(upgrade, key=n, args=args) for n, args in enumerate([*pairs, *[{"rack": "r9"}] * 2])])
        assert (test.now - began).total_seconds() < 5 * 60
        assert test.limits().limits == []
    assert [spans.most_at_once(name) for name in ("r0", "r1", "r2", "r9")] == [2] * 4
    assert {spans.most_at_once(number) for number in range(9)} == {1}


def test_a_job_holds_no_limit_while_it_waits_for_another_and_status_says_who_has_that(app, spans):
    a, b = app.limit("a", concurrency=1), app.limit("b", concurrency=1, by="site")

    @app.job(limits=[b])
    async def long(ctx: Context, site: str):
        await ctx.sleep("1h")

    @app.job(limits=[a, b])
    async def both(site: str): ...

    @app.job(limits=[a])
    async def only_a(): ...

    with TestApp(app, concurrency=1) as test:
        test.submit(long, key="first", args={"site": "ams"})
        waiting = test.submit(both, key="second", args={"site": "ams"})
        assert test.submit(only_a, key="third").state == "succeeded"
        reason = 'waiting for a permit: the limit "b" for "ams", held by key "first" (long)'
        assert waiting.status().reason == test.status("second").reason == reason
        listed = {each.name: each for each in test.limits().limits}
        assert [user.key for user in listed["b"].holders] == ["first"]
        assert [(each.held, each.waiting, each.waiters[0].key) for each in listed.values()] == [
            (0, 1, "second"),
            (1, 1, "second"),
        ]
        page = test.limits(limit=1)
        assert [each.name for each in page.limits + test.limits(after=page.next).limits] == ["a", "b"]
        waiting.result()


def test_a_job_that_needs_two_busy_limits_is_not_starved(app, spans):
    a, b = app.limit("a", concurrency=1), app.limit("b", concurrency=1)
    for name, limits, seconds in (("a", [a], 7), ("b", [b], 11.3), ("both", [a, b], 1)):

        async def job(seconds: float = seconds, names: tuple = tuple(each.name for each in limits)):
            await spans.work(seconds, *names)

        app.job(name=name, limits=limits)(job)

    with TestApp(app) as test:
        for number in range(60):
            test.submit("a", key=f"a{number}"), test.submit("b", key=f"b{number}")
        test.submit("both", key="both").result(timeout="4m")
        test.advance("1h")
    assert spans.most_at_once("a") == spans.most_at_once("b") == 1


@pytest.mark.parametrize("max_waiting", [0, 100])
def test_a_step_waits_for_its_permit_with_no_slot_and_is_not_stuck(app, spans, max_waiting):
    line = app.limit("line", concurrency=1, by="device.site")

    class Site(Enum):
        AMS = "ams"

    class Device(BaseModel):
        site: Site

    @app.step(limits=[line])
    async def download(device: Device):
        await spans.work(10, "line")

    @app.job
    async def upgrade():
        await asyncio.gather(download(Device(site=Site.AMS)), download(Device(site=Site.AMS)))

    @app.job
    async def other(): ...

    with TestApp(app, concurrency=2, max_waiting=max_waiting) as test:
        jobs = [test.submit(upgrade, key=n % 4) for n in range(8)]
        assert test.submit(other, key="other").state == "succeeded"
        status = jobs[2].status()
        assert (status.state, status.step) == ("waiting", "download")
        assert status.reason == 'waiting for a permit: the limit "line" for "ams", held by key "0" (upgrade)'
        assert [each.stuck for each in test.wait(test.client.partitions())] == [[]] * 4
        finish(jobs)
        assert test.limits().limits == []
    assert (spans.most_at_once("line"), len(spans.by_name["line"])) == (1, 16)


@pytest.mark.parametrize("shape", ["job", "step in a job with a rate", "limited step", "step in a hold"])
def test_every_attempt_counts_toward_a_rate(app, spans, shape):
    provider, retry = app.limit("provider", rate="10/s"), Retry(attempts=20, backoff="100ms", max_backoff="100ms")

    async def call():
        await spans.work(0, "calls")
        if spans.by_name["calls"][-1][0] < spans.by_name["calls"][0][0] + 6:
            raise ConnectionError("429")

    step = app.step(retry=retry, limits=[provider] if shape == "limited step" else [])(call)

    @app.job(retry=retry, rate="10/s" if "job" in shape else None)
    async def send(ctx: Context):
        if shape == "step in a hold":
            async with ctx.hold(provider):
                return await step()
        await (call() if shape == "job" else step())

    with TestApp(app) as test:
        began = test.now
        finish([test.submit(send, key=n) for n in range(50)])
        assert (test.now - began).total_seconds() < 12.5
    assert spans.most_within("calls", 1) == 10
    assert len(spans.by_name["calls"]) > 100


def test_a_rate_holds_when_jobs_with_permits_had_to_wait_for_a_slot(app, spans):
    @app.job(rate="5/s")
    async def send():
        await spans.work(0, "calls")

    @app.job(priority="high")
    async def hog():
        await asyncio.sleep(30)

    with TestApp(app, concurrency=1) as test:
        jobs = [test.submit(send, key=n) for n in range(30)]
        test.submit(hog, key="hog")
        finish(jobs)
    assert spans.most_within("calls", 1) == 5


def test_a_long_step_does_not_use_up_a_rate(app, spans):
    @app.job(rate="10/s")
    async def send():
        await spans.work(60, "calls")

    with TestApp(app) as test:
        finish([test.submit(send, key=n) for n in range(40)])
    assert spans.most_within("calls", 4.1) == 40


def test_retry_after_slows_all_who_share_the_limit(app, spans):
    provider, refusals = app.limit("provider", rate="100/s"), [RetryAfter("30s")]

    @app.step(limits=[provider])
    async def call():
        if refusals:
            raise refusals.pop()

    @app.job
    async def first():
        await call()

    @app.job(limits=[provider])
    async def second(): ...

    with TestApp(app) as test:
        began = test.now
        test.submit(first, key=1)
        other = test.submit(second, key=2)
        test.crash()
        assert "RetryAfter" in other.status().reason
        assert test.limits().limits[0].slowed_until is not None
        other.result()
        assert 30 <= (test.now - began).total_seconds() < 31


@pytest.mark.parametrize("max_waiting", [0, 100])
def test_a_hold_lasts_through_sleeps_and_crashes(app, spans, max_waiting):
    rack, inside = app.limit("rack", concurrency=1, by="rack"), []

    @app.step
    async def note(change: int):
        inside.append(change)

    @app.job
    async def upgrade(ctx: Context):
        async with ctx.hold((rack, "r7"), (rack, ctx.key), (rack, None)):
            await note(1)
            await ctx.sleep("10m")
            await note(-1)
        await ctx.sleep("1d")

    with TestApp(app, max_waiting=max_waiting) as test:
        for number in range(4):
            test.submit(upgrade, key=number)
        for _ in range(9):
            test.advance("5m")
            test.crash()
        assert inside == [1, -1] * 4
        assert test.limits().limits == []


def test_a_failed_job_that_resumes_inside_a_hold_takes_it_again(app):
    rack, faults = app.limit("rack", concurrency=1), [OSError()]

    @app.step(retry=Retry(attempts=1))
    async def flash():
        if faults:
            raise faults.pop()

    @app.job
    async def upgrade(ctx: Context):
        async with ctx.hold(rack):
            await flash()

    @app.job(limits=[rack])
    async def other(ctx: Context):
        await ctx.sleep("1h")

    with TestApp(app) as test:
        failed = test.submit(upgrade, key="a")
        test.submit(other, key="b")
        retried = test.retry("a", failed.id, resume=True)
        assert 'held by key "b"' in retried.status().reason
        retried.result()


@pytest.mark.parametrize("how", ["cancel", "force", "timeout", "pause"])
def test_a_waiter_that_goes_away_leaves_nothing(app, how):
    rack = app.limit("rack", concurrency=1)

    @app.job(limits=[rack])
    async def holder(ctx: Context):
        await ctx.sleep("1h")

    @app.job
    async def waiter(ctx: Context):
        try:
            async with ctx.timeout("1m" if how == "timeout" else "9d"), ctx.hold(rack):
                pass
        except TimeoutError:
            await ctx.sleep("9d")

    with TestApp(app) as test:
        test.submit(holder, key="first")
        second = test.submit(holder if how == "pause" else waiter, key="second")
        third = test.submit(holder, key="third")
        if how == "pause":
            test.wait(test.client.pause("second"))
        elif how != "timeout":
            second.cancel(force=how == "force")
        third.result(timeout="121m")
        assert test.limits().limits == []


def test_holds_that_could_deadlock_are_refused(app):
    site, rack = app.limit("site", concurrency=5), app.limit("rack", concurrency=1, by="rack")
    provider = app.limit("provider", rate="5/s")

    @app.step(limits=[site])
    async def download(): ...

    @app.job(limits=[rack])
    async def child(rack: str): ...

    @app.job
    async def nested(ctx: Context, how: str):
        async with ctx.hold(provider), ctx.hold(site if how == "fine" else (rack, "r1")):
            if how == "step":
                await download()
            elif how in ("child", "other child"):
                await (await ctx.submit(child, key="c", args={"rack": "r1" if how == "child" else "r2"})).result()
            else:
                async with ctx.hold(site if how == "order" else (rack, "r2")), ctx.hold(provider):
                    pass

    with TestApp(app) as test:
        test.submit(nested, key="fine", args={"how": "fine"}).result()
        for how, words in (
            ("order", 'declare "rack" before "site"'),
            ("step", 'Step "download" needs the limit "site"'),
            ("again", "holds already"),
            ("child", 'the limit "rack" for "r1"'),
            ("other child", "for this value or another"),
        ):
            assert words in test.submit(nested, key=how, args={"how": how}).outcome(timeout="1s").error
        test.advance("2s")
        assert test.limits().limits == []


@pytest.mark.parametrize("how", ["step", "hold", "grandchild"])
@pytest.mark.parametrize("awaits_after", [0, 60])
def test_a_childs_call_that_needs_what_its_waiting_parent_holds_fails(app, how, awaits_after):
    line = app.limit("line", concurrency=1)

    @app.step(limits=[line])
    async def download(): ...

    @app.job
    async def child(ctx: Context, how: str):
        if how == "step":
            await download()
        elif how == "hold":
            async with ctx.hold(line):
                pass
        else:
            await ctx.sleep("2m")
            await (await ctx.submit(child, key="grandchild", args={"how": "step"})).result()

    @app.job(limits=[line])
    async def parent(ctx: Context):
        handle = await ctx.submit(child, key="child", args={"how": how})
        await ctx.sleep(awaits_after)
        return (await handle.outcome()).error

    with TestApp(app) as test:
        assert 'the limit "line", which a job that awaits this one holds' in test.submit(parent, key="p").result("3m")
        assert test.limits().limits == []


def test_a_campaign_shares_limits_with_jobs(app, spans):
    provider = app.limit("provider", rate="20/s")
    school = app.limit("school", concurrency=2, by="user.school")

    def users(cursor, size, firing):
        return Page([{"school": f"s{n % 2}"} for n in range(60)])

    @app.campaign(source=users, limits=[provider, school])
    async def remind(user: dict):
        await spans.work(0.3, "calls", user["school"])

    @app.job(limits=[provider])
    async def send():
        await spans.work(0, "calls")

    with TestApp(app) as test:
        jobs = [test.submit(send, key=n) for n in range(60)]
        assert test.run_campaign("remind").sent == 60
        finish(jobs)
        test.advance("2s")
        assert test.limits().limits == []
    assert spans.most_within("calls", 1) == 20
    assert spans.most_at_once("s0") == spans.most_at_once("s1") == 2


def test_a_higher_priority_and_another_tenant_do_not_wait_behind_a_limits_backlog(app):
    @app.job(concurrency=1)
    async def export(ctx: Context):
        await ctx.sleep("1m")

    with TestApp(app) as test:
        for number in range(100):
            test.submit(export, key=number, tenant="big")
        small = test.submit(export, key="small", tenant="small")
        test.submit(export, key="high", tenant="big", priority="high").result(timeout="121s")
        small.result(timeout="121s")


def test_quick_jobs_that_pass_permits_on_keep_the_limit(app, spans):
    @app.job(concurrency=3)
    async def quick():
        await spans.work(0.004, "quick")

    with TestApp(app) as test:
        handles = test.wait(test.client.submit_many([{"job": "quick", "key": n} for n in range(400)]))
        assert test.limits("quick").limits[0].waiting == 397
        test.advance("1s")
        assert {test.job(each.key, each.id).state for each in handles} == {"succeeded"}
        assert test.limits().limits == []
    assert (spans.most_at_once("quick"), len(spans.by_name["quick"])) == (3, 400)


def test_mistakes_are_named(app):
    rack = app.limit("rack", concurrency=1, by="rack")
    for declare, words in (
        (lambda: app.limit("rack", concurrency=1), "already"),
        (lambda: app.limit("none"), "concurrency or a rate"),
        (lambda: app.limit("zero", concurrency=0), "concurrency"),
        (lambda: app.job(limits=rack), "a list"),
        (lambda: app.step(limits=["rack"]), "app.limit"),
        (lambda: app.job(limits=[App("other").limit("site", concurrency=1)]), "this app"),
    ):
        with pytest.raises((TypeError, ValueError), match=words):
            declare()

    @app.job(limits=[rack])
    async def upgrade(rack: list | str): ...

    with TestApp(app) as test, pytest.raises(JobFailed, match='"rack" must be text or a number, not list'):
        test.submit(upgrade, key=1, args={"rack": ["r1"]}).result()

    app.step(name="flash", limits=[rack])(lambda device: None)
    with pytest.raises(ValueError, match='Step "flash" has no argument "rack"'):
        app.check()


@pytest.mark.parametrize("needs_it", ["job", "step"])
@pytest.mark.parametrize("wanted", ["another value", "an earlier limit"])
def test_a_child_takes_limits_in_the_order_that_its_waiting_parent_would_have_to(app, wanted, needs_it):
    site, rack = app.limit("site", concurrency=1), app.limit("rack", concurrency=1, by="rack")
    limits = [rack if wanted == "another value" else site]

    @app.step(limits=limits if needs_it == "step" else [])
    async def move(rack: str): ...

    @app.job(limits=limits if needs_it == "job" else [])
    async def child(rack: str):
        await move(rack)

    @app.job(limits=[rack])
    async def parent(ctx: Context, rack: str):
        await ctx.sleep(1)
        await (await ctx.submit(child, key="child", args={"rack": "r2"})).result()

    @app.job(limits=limits)
    async def opposite(ctx: Context, rack: str):
        await ctx.sleep(1)
        await (await ctx.submit(in_r1, key="in r1")).outcome()

    @app.job
    async def in_r1(ctx: Context):
        async with ctx.hold((rack, "r1")):
            pass

    with TestApp(app) as test:
        first = test.submit(parent, key="p", args={"rack": "r1"})
        second = test.submit(opposite, key="o", args={"rack": "r2"})
        errors = [each.outcome(timeout="1m").error for each in (first, second)]
        assert "Wait outside the hold" in errors[0]
        test.advance("2s")
        assert test.limits().limits == []
