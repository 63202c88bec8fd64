"""Who gets a free slot."""

import asyncio

import pytest

from inturn import App, Context, InvalidRequest, Retry
from inturn.testing import TestApp
from tests.scheduling.shop import ids, shop, submit

pytestmark = pytest.mark.usefixtures("anywhere")


def test_a_free_slot_goes_to_urgent_jobs_and_then_by_priority():
    app, started = shop(partitions=4)
    with TestApp(app, concurrency=1) as test:
        submit(test, 1, prefix="first")
        submit(test, 3, prefix="low", priority="low")
        submit(test, 60)
        submit(test, 3, prefix="high", priority="High")
        test.submit("bulk", key="u", id="urgent", urgent=True, priority="low")
        test.advance("2m")
    kinds = [job_id.rstrip("0123456789") for job_id in ids(started)]
    assert kinds == ["first", "urgent", *["high"] * 3, *["b"] * 60, *["low"] * 3]


def test_tenants_take_turns_and_within_one_its_job_names():
    app, started = shop(partitions=4)
    with TestApp(app, concurrency=1) as test:
        submit(test, 100, prefix="a", tenant="acme")
        submit(test, 10, job="other", prefix="o", tenant="acme")
        submit(test, 20, prefix="z", tenant=7)
        test.advance("40s")
    turns = "".join(job_id[0] for job_id in ids(started)[1:41])
    assert (turns.count("z"), turns.count("o")) == (20, 10)
    assert "zz" not in turns


def test_a_job_declares_its_priority_and_tenant_and_a_submission_overrides_them():
    app, _ = shop(priority="low", tenant_by="shop")
    with TestApp(app) as test:
        plain = test.submit("other", key="a", args={"shop": "acme"}).status()
        given = test.submit("other", key="b", args={"shop": "acme"}, priority="normal", tenant="x", meta={"by": "ops"})
        assert (plain.priority, plain.tenant, plain.meta) == ("low", "acme", None)
        assert given.status().model_dump(include={"priority", "tenant", "meta"}) == {
            "priority": "normal",
            "tenant": "x",
            "meta": {"by": "ops"},
        }


def test_a_keys_first_job_inherits_the_priority_behind_it_and_keeps_its_place():
    app, started = shop()
    with TestApp(app, concurrency=1) as test:
        submit(test, 50)
        submit(test, 2, key="k", prefix="low", priority="low")
        test.submit("bulk", key="k", id="high", priority="high")
        test.submit("bulk", key="k", id="last", priority="low")
        test.advance("1m")
    order = ids(started)
    first = order.index("low0")
    assert first == 1
    assert (order[first : first + 3], order[-1]) == (["low0", "low1", "high"], "last")


def test_a_cancelled_job_lends_no_more_priority():
    app, started = shop()
    with TestApp(app, concurrency=1) as test:
        submit(test, 20)
        test.submit("bulk", key="k", id="low", priority="low")
        test.submit("bulk", key="k", priority="high").cancel()
        test.advance("1m")
    assert ids(started)[20:] == ["low"]


def test_due_delays_firings_and_ended_sleeps_do_not_queue_behind_older_bulk():
    app, at = App("shop", partitions=2), {}

    @app.job
    async def bulk(ctx: Context, sleep: int = 0) -> None:
        if sleep:
            await ctx.sleep(sleep)
        at.setdefault(ctx.key, asyncio.get_running_loop().time())
        await asyncio.sleep(1)

    app.schedule("tick", cron="* * * * *", job="bulk", key="firing")
    with TestApp(app, concurrency=1, now="2030-01-01T00:00:00Z", check_replay=False) as test:
        test.submit("bulk", key="sleeper", args={"sleep": 20})
        test.submit("bulk", key="delayed", delay="30s")
        submit(test, 150)
        test.advance("70s")
    start = min(at.values())
    assert [at[key] - start - due for key, due in (("sleeper", 20), ("delayed", 30), ("firing", 60))] == pytest.approx(
        [1, 1, 1], abs=1.1
    )


def test_bookkeeping_needs_no_users_slot_and_takes_none():
    app, held = App("shop", partitions=2), []

    @app.job
    async def hog(ctx: Context) -> None:
        held.append(ctx.key)
        await asyncio.sleep(300)

    app.schedule("tick", cron="* * * * *", job="hog", key="firing")
    with TestApp(app, concurrency=1, now="2030-01-01T00:00:00Z") as test:
        test.submit("hog", key="k")
        test.advance("90s")
        assert test.wait(test.client.schedules(), "1s")[0].name == "tick"
        assert (test.status("firing").queued_count, held) == (1, ["k"])


def test_retry_tries_a_job_that_is_backing_off_now():
    app, tries = App("shop", partitions=1), []

    def fail_twice(name):
        tries.append(name)
        if tries.count(name) < 3:
            raise ConnectionError

    slowly = Retry(attempts=5, backoff="1h", max_backoff="1d")
    app.job(name="whole", retry=slowly)(lambda: fail_twice("whole"))
    step = app.step(name="step", retry=slowly)(lambda: fail_twice("step"))

    @app.job
    async def stepped() -> None:
        await step()

    with TestApp(app) as test:
        began = test.now
        for name in ("whole", "stepped"):
            job = test.submit(name, key=name)
            test.retry(job.key, job.id)
            assert (job.state, job.status().attempt) == ("retrying", 3)
            test.crash()
            test.retry(job.key, job.id)
            assert job.state == "succeeded"
        assert (test.now - began).total_seconds() < 10


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"priority": "urgent"}, '"low", "normal" or "high"'),
        ({"priority": 5}, '"low", "normal" or "high"'),
        ({"tenant": "t" * 129}, "128 bytes"),
        ({"tenant": 1.5}, "whole number"),
        ({"meta": {"note": "x" * 5_000}}, "4,096 bytes"),
        ({"meta": {"note": object()}}, "plain JSON"),
        ({"meta": "text"}, "meta"),
    ],
)
def test_a_bad_priority_tenant_or_meta_is_refused_by_name(fields, error):
    with TestApp(shop()[0]) as test, pytest.raises(InvalidRequest, match=error):
        test.submit("bulk", key="k", **fields)


def test_an_argument_that_is_left_out_gives_its_default_as_the_tenant():
    app = App("shop", partitions=1)

    @app.job(tenant_by="shop")
    async def export(shop: str | None = "acme"): ...

    with TestApp(app) as test:
        given = [{}, {"shop": "other"}, {"shop": None}]
        jobs = [test.submit(export, key=f"k{n}", args=args, delay="1h") for n, args in enumerate(given)]
        assert [job.status().tenant for job in jobs] == ["acme", "other", None]
        assert test.cancel_where(tenant="acme").count == 1
