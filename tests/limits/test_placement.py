"""Jobs reach a worker that knows their name and has their tag."""

import asyncio

import pytest

from inturn import App, Context, JobFailed
from inturn.admin.doctor import examine
from inturn.machine import Take
from inturn.testing import TestApp
from inturn.worker import Settings
from inturn.worker.balance import Standing, share_of
from tests.machine.driver import Driver
from tests.support.signals import eventually, reaches


def build(app, worker, trail, *, with_novel=False):
    built = App(app.name, partitions=app.partitions)
    line = built.limit("line", concurrency=2)

    @built.step(limits=[line])
    async def mark(key: str, number: int) -> int:
        trail.add((key, number, worker))
        return number

    @built.job(on="site-{site}")
    async def flash(ctx: Context, site: str, number: int = 0) -> int:
        await ctx.state.set("last", number)
        await ctx.sleep("10ms")
        return await mark(ctx.key, number)

    @built.step
    async def linger() -> None:
        trail.add("begun")
        await asyncio.sleep(3600)

    @built.job(on="site-ams")
    async def guarded(ctx: Context) -> None:
        try:
            await linger()
        finally:
            await mark(ctx.key, -1)

    @built.job
    async def plain(ctx: Context, number: int) -> None:
        trail.add((ctx.key, number, "any"))

    if with_novel:

        @built.job(on_failure="pause")
        async def novel(ctx: Context, number: int) -> None:
            trail.add((ctx.key, number, worker))

    return built


@pytest.mark.partitions(4)
async def test_jobs_run_in_order_on_the_workers_that_have_their_tags_and_names(app, workers, client, trail):
    started = [await workers.start(build(app, "ams", trail), tags=["site-ams"])]
    started.append(await workers.start(build(app, "new", trail, with_novel=True), tags=["site-fra", "gpu"]))
    await asyncio.gather(*(worker.balanced() for worker in started))
    turns = (("flash", {"site": "ams"}), ("novel", {}), ("plain", {}), ("flash", {"site": "fra"}))
    jobs = await client.submit_many(
        {"job": job, "key": f"sw-{key}", "args": args | {"number": number}}
        for number, (job, args) in enumerate(turns)
        for key in range(20)
    )
    await asyncio.gather(*(job.result(timeout=60) for job in jobs))
    for key in range(20):
        assert [each[1:] for each in trail if each[0] == f"sw-{key}"] == list(enumerate(["ams", "new", "any", "new"]))
    await eventually(lambda: [worker.slots.free for worker in started] == [Settings().concurrency] * 2)

    trail.clear()
    guarded = await client.submit_many({"job": "guarded", "key": key} for key in range(8))
    await trail.reaches(8)
    await asyncio.gather(*(job.cancel() for job in guarded))
    assert {(await job.outcome(timeout=60)).state for job in guarded} == {"cancelled"}
    assert sorted(trail[8:]) == [(str(key), -1, "ams") for key in range(8)]


async def test_a_job_with_no_worker_waits_visibly_and_runs_when_one_comes(app, workers, client, trail):
    await workers.start(build(app, "plain", trail))
    job = await client.submit("flash", key="sw-1", args={"site": "ams"})
    assert "start one with --tag site-ams" in (await reaches(job, "queued")).reason

    async def faults():
        return [
            each for each in (await examine(client)).findings if each.check == "placement" and "--tag" in each.message
        ]

    assert 'Job "flash" waits on 1 of its keys' in (await eventually(faults))[0].message
    assert [key.key for each in await client.partitions() for key in each.stuck] == ["sw-1"]
    # It is so small that it owns no partition.
    await workers.start(build(app, "ams", trail), tags=["site-ams"], concurrency=1)
    assert await job.result(timeout=60) == 0
    assert [len(each.owned) for each in await client.workers() if each.tags == ["site-ams"]] == [0]
    assert not await faults()


async def test_the_waiting_steps_of_a_site_that_is_down_take_no_permits_from_the_others(app, workers, client, trail):
    gate = asyncio.Event()
    line = app.limit("line", concurrency=1)

    @app.step(limits=[line])
    async def download(key: str) -> None:
        trail.add(key)
        await gate.wait()

    @app.job(on="{site}")
    async def flash(ctx: Context, site: str) -> None:
        await download(ctx.key)

    await workers.start(app, tags=["ams"])
    fra = await workers.start(app, tags=["fra"], concurrency=5)
    await client.submit("flash", key="first", args={"site": "ams"})
    await trail.has("first")
    stranded = await client.submit_many({"job": "flash", "key": key, "args": {"site": "fra"}} for key in range(3))
    await asyncio.gather(*(reaches(job, "waiting") for job in stranded))
    await workers.stop(fra)
    gate.set()
    await (await client.submit("flash", key="last", args={"site": "ams"})).result(timeout=60)
    assert trail == ["first", "last"]
    await workers.start(app, tags=["fra"], concurrency=5)
    await asyncio.gather(*(job.result(timeout=60) for job in stranded))


def app_with(*names):
    app = App("fleet", partitions=2)
    for name in names:
        app.job(name=name)(lambda: None)
    return app


def test_a_name_that_was_known_gets_minutes_of_grace_and_another_none():
    with TestApp(app_with("old", "new")) as test:
        test.deploy(app_with("old"))
        test.crash()
        waiting, behind = (test.wait(test.client.submit(name, key="a")) for name in ("new", "old"))
        delayed = test.wait(test.client.submit("new", key="b", delay="1m"))
        with pytest.raises(JobFailed, match='No job named "never"'):
            test.wait(test.wait(test.client.submit("never", key="c")).result(), "1s")
        test.advance("5m")
        assert 'no running worker knows "new"' in test.wait(waiting.status()).reason
        assert test.job("a", behind.id).state == "queued"

        test.deploy(app_with("old", "new"))
        assert [test.job(each.key, each.id).outcome().state for each in (waiting, behind, delayed)] == ["succeeded"] * 3

        test.deploy(app_with("old"))
        late = test.wait(test.client.submit("new", key="a"))
        test.advance("9m")
        assert test.job("a", late.id).state == "queued"
        test.advance("2m")
        assert 'No job named "new"' in test.job("a", late.id).outcome(timeout="1s").error


def test_a_job_that_waits_for_a_worker_holds_no_permit():
    app = App("fleet")

    @app.job(on="site-{site}", concurrency=1)
    async def flash(site: str | None = "ams"): ...

    with TestApp(app, tags=["site-ams"]) as test:
        far = test.submit(flash, key=1, args={"site": "fra"})
        assert (test.submit(flash, key=2).state, far.state) == ("succeeded", "queued")
        assert "no tag to run on" in test.submit(flash, key=3, args={"site": None}).outcome().error
        far.cancel()
        assert not any(each.unplaced for each in test.wait(test.client.partitions()))
    with TestApp(app) as test:
        assert test.submit(flash, key=1, args={"site": "fra"}).state == "succeeded"


def test_mistakes_in_tags_are_named():
    app = App("fleet")
    for declare, words in (
        (lambda: app.job(on="site-{site"), "stray brace"),
        (lambda: app.job(on=["gpu"]), "cannot be a tag"),
        (lambda: Settings(tags=["a,b"]), "no comma"),
        (lambda: Settings(tags="gpu"), "a list"),
        (lambda: (app.job(name="flash", on="site-{site}")(lambda: None), app.check()), 'no argument "site"'),
    ):
        with pytest.raises((TypeError, ValueError), match=words):
            declare()


@pytest.mark.parametrize(
    ("sizes", "counts"),
    [
        ((10, 10, 10), [6, 5, 5]),
        ((10, 10_000, 10_000), [0, 8, 8]),
        ((100, 300), [4, 12]),
        ((10, None), [8, 8]),
    ],
)
def test_workers_share_the_partitions_by_their_size(sizes, counts):
    view = {f"w{number}": Standing(range(16) if number == 1 else (), size) for number, size in enumerate(sizes)}
    shares = [share_of(worker, view, 16) for worker in view]
    assert [len(share) for share in shares] == counts
    assert set().union(*shares) == set(range(16))


def test_cancelled_jobs_are_no_longer_counted_as_waiting_for_a_worker(monkeypatch):
    monkeypatch.setattr("inturn.machine.placement._COUNTED", 10)
    app = App("fleet", partitions=1)

    @app.job(on="gpu")
    async def render(): ...

    with TestApp(app, tags=[]) as test:
        test.wait(test.client.submit_many([{"job": "render", "key": n} for n in range(50)]))
        test.advance("5s")
        assert [each.keys for each in test.wait(test.client.partitions())[0].unplaced] == [50]
        assert test.wait(test.client.cancel_where(job="render")).count == 50
        test.advance("5s")
        assert test.wait(test.client.partitions())[0].unplaced == []


def test_another_worker_is_given_large_jobs_a_few_at_a_time():
    driver = Driver()
    for number in range(12):
        driver.receive(f"k{number}", {"job": "placed", "args": {"n": 2, "image": "x" * 500_000}})
    driver.machine.take_ready_flows(driver.now)
    (flow,) = driver.machine._scheduler.ready.by_flow
    driver.machine.give(Take("t", "other", 30_000, 0, flow, 256, 0), driver.now)
    ((_, give),) = driver.commit().given
    assert (len(give.launches), give.has_more) == (5, True)
