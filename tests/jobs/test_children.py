"""Jobs that start jobs."""

import asyncio

import pytest
from pydantic import BaseModel

from inturn import App, Context, Diverged, Fail, InvalidRequest, JobFailed, ResultTimeout, Volatile
from inturn.testing import TestApp
from tests.support.signals import eventually


class Report(BaseModel):
    device: str


class Site:
    def __init__(self):
        self.app, self.trail = App("site", partitions=4), []

        @self.app.step
        async def note(text: str) -> None:
            self.trail.append(text)

        @self.app.job
        async def reboot(ctx: Context, minutes: int = 1, token: Volatile[str] = "") -> Report:
            await note(f"reboot {ctx.key}")
            try:
                await ctx.sleep(60 * minutes)
            finally:
                await note(f"check {ctx.key}")
            if ctx.key == "broken":
                raise Fail("it did not come back")
            return Report(device=ctx.key)

        self.note, self.reboot = note, reboot


@pytest.fixture
def site():
    return Site()


@pytest.fixture(params=[0, 100], ids=["replayed", "in memory"])
def start(request, site):
    def start(function, **options):
        site.app.job(function)
        tests.append(TestApp(site.app, max_waiting=request.param, **options).__enter__())
        return tests[0], tests[0].submit(function, key="site")

    tests = []
    yield start
    tests[0].__exit__(None)


def test_each_child_starts_once_through_crashes_and_gives_its_typed_result(site, start):
    async def upgrade(ctx: Context):
        first = await ctx.submit(site.reboot.with_args(minutes=2), key="a")
        others = await ctx.submit_many({"job": "reboot", "key": key} for key in "bc")
        return [(await first.result()).device, *await asyncio.gather(*(child.result() for child in others))]

    test, job = start(upgrade)
    for _ in range(3):
        test.crash(down_for="50s")
    assert job.result() == ["a", {"device": "b"}, {"device": "c"}]
    assert sorted(site.trail) == [f"{what} {key}" for what in ("check", "reboot") for key in "abc"]


def test_waiting_holds_no_slot_and_status_shows_who_waits_for_whom(site, start):
    async def upgrade(ctx: Context):
        await (await ctx.submit(site.reboot, key="a", id="first")).result()

    test, job = start(upgrade, concurrency=1)
    parent, child = job.status(), test.job("a", "first").status()
    assert (parent.state, parent.reason) == ("waiting", 'waiting for its child "first" of key "a"')
    assert parent.children.model_dump() == {"count": 1, "unfinished": 1, "waiting_for": [{"key": "a", "id": "first"}]}
    assert (child.parent.key, child.parent.id) == ("site", job.id)
    job.result()


def test_polling_a_child_cannot_grow_the_history_without_end(site, start, monkeypatch):
    monkeypatch.setattr("inturn.runner.children.MAX_CHILD_WAITS", 3)

    async def upgrade(ctx: Context):
        child = await ctx.submit(site.reboot.with_args(minutes=60), key="a")
        for _ in range(4):
            with pytest.raises(ResultTimeout):
                await child.result(timeout="1m")

    _, job = start(upgrade)
    with pytest.raises(Fail, match="may wait for its children 3 times"):
        job.result()


def test_a_childs_failure_reaches_its_parent_and_spares_its_siblings(site, start):
    async def upgrade(ctx: Context):
        children = await ctx.submit_many([{"job": "reboot", "key": "a", "args": {"minutes": 9}}])
        await (await ctx.submit("reboot", key="broken")).result()
        return children

    test, job = start(upgrade)
    with pytest.raises(JobFailed, match="did not come back"):
        job.result()
    test.advance("1h")
    assert test.status("a").finished[0].state == "succeeded"


@pytest.mark.parametrize("force", [False, True])
def test_a_cancel_reaches_the_children_unless_they_are_detached_or_cleanup(site, start, force):
    async def upgrade(ctx: Context):
        try:
            await ctx.submit("reboot", key="attached", id="j")
            await ctx.submit("reboot", key="delayed", id="j", delay="1h")
            await ctx.submit("reboot", key="detached", id="j", detached=True)
            await ctx.sleep("1d")
        finally:
            await (await ctx.submit("reboot", key="cleanup", id="j")).result()

    test, job = start(upgrade)
    job.cancel(force=force)
    test.advance("2h")
    expected = {"attached": "cancelled", "delayed": "cancelled", "detached": "succeeded"}
    expected |= {} if force else {"cleanup": "succeeded"}
    assert {key: test.job(key, "j").state for key in expected} == expected
    assert (job.state, site.trail.count("check attached")) == ("cancelled", 1)


def test_a_parent_can_give_up_on_a_child_and_cancel_it(site, start):
    async def upgrade(ctx: Context):
        child = await ctx.submit(site.reboot.with_args(minutes=60), key="a")
        with pytest.raises(ResultTimeout, match="within 5m"):
            await child.result(timeout="5m")
        await child.cancel()
        return (await child.outcome()).state

    assert start(upgrade)[1].result(timeout="6m") == "cancelled"


def test_awaiting_a_child_on_the_parents_key_is_refused_and_starting_one_is_not(site, start):
    async def upgrade(ctx: Context):
        child = await ctx.submit("reboot", key=ctx.key)
        with pytest.raises(InvalidRequest, match="starts only when this job has ended"):
            await child.result()
        await site.note("parent")

    test, _ = start(upgrade)
    test.advance("1h")
    assert site.trail == ["parent", "reboot site", "check site"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [({"args": {"minutes": "soon"}}, "minutes"), ({"key": ""}, "key is empty"), ({"job": "inturn.wait"}, "kept for")],
)
def test_a_list_is_checked_before_any_of_it_is_sent(site, start, bad, cause):
    async def upgrade(ctx: Context):
        await ctx.submit_many([{"job": "reboot", "key": "a"}, {"job": "reboot", "key": "b"} | bad])

    with pytest.raises(InvalidRequest, match=f"Job 1 of the list: .*{cause}"):
        start(upgrade)[1].result()
    assert site.trail == []


def test_a_submit_that_is_never_awaited_fails_the_job(site, start):
    async def upgrade(ctx: Context):
        ctx.submit("reboot", key="a").close()

    assert "did not await" in start(upgrade)[1].outcome().error


def test_another_child_on_a_replay_diverges_and_a_volatile_argument_does_not(site):
    tokens, keys = iter("12345"), ["a"]

    @site.app.job
    async def upgrade(ctx: Context):
        await ctx.submit(site.reboot.with_args(token=next(tokens)), key=keys[0])
        await ctx.sleep("1h")
        await ctx.sleep("1h")

    with TestApp(site.app, max_waiting=0) as test:
        test.submit(upgrade, key="site")
        test.advance("1h")
        keys[0] = "b"
        with pytest.raises(Diverged, match='another value for "key"'):
            test.advance("1h")
    assert site.trail == ["reboot a", "check a"]


def test_a_retry_that_resumes_keeps_its_children(site, start):
    is_down = [True]

    @site.app.step
    async def announce() -> None:
        if is_down[0]:
            raise Fail("down")

    async def upgrade(ctx: Context):
        quick, slow = await ctx.submit_many(
            {"job": "reboot", "key": k, "args": {"minutes": len(k)}} for k in ("a", "bbb")
        )
        await quick.result()
        await announce()
        return await slow.result()

    test, job = start(upgrade)
    assert job.outcome().state == "failed"
    is_down[0] = False
    assert test.retry("site", job.id, resume=True).result() == {"device": "bbb"}
    assert len(site.trail) == 4


def test_many_children_that_end_one_by_one_are_seen_in_that_order(site):
    @site.app.job
    async def pause(ctx: Context) -> int:
        await ctx.sleep(int(ctx.key))
        return int(ctx.key)

    @site.app.job
    async def upgrade(ctx: Context):
        children = await ctx.submit_many({"job": pause, "key": key} for key in range(600, 0, -1))
        return [await each for each in asyncio.as_completed([child.result() for child in children])]

    with TestApp(site.app) as test:
        job = test.submit(upgrade, key="site")
        test.advance(300)
        test.crash()
        assert job.result() == list(range(1, 601))


def test_too_many_children_are_refused_before_any_is_sent(site, start):
    async def upgrade(ctx: Context):
        await ctx.submit_many({"job": "unknown", "key": key} for key in range(10**9))

    assert "may have 10,000 children" in start(upgrade)[1].outcome().error


async def test_children_state_and_signals_outlast_a_change_of_worker(app, workers, client):
    @app.job
    async def double(number: int) -> int:
        return 2 * number

    @app.job
    async def add_up(ctx: Context) -> int:
        children = await ctx.submit_many({"job": double.with_args(n), "key": n} for n in range(20))
        await ctx.state.set("total", sum(await asyncio.gather(*(child.result() for child in children))))
        return await ctx.signal("offset") + await ctx.state.get("total")

    worker = await workers.start(app)
    job = await client.submit(add_up, key="sum")
    await eventually(lambda: _has_values(client))
    await workers.stop(worker)
    signalling = asyncio.create_task(job.signal("offset", 1))
    await workers.start(app)
    await signalling
    assert await job.result() == 381


async def _has_values(client):
    return (await client.status("sum")).values
