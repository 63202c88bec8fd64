"""Ordinary jobs whose replay has more to get right than the order of their calls."""

import asyncio
import dataclasses
import functools
import itertools

import pytest

from inturn import App, Context, Fail, Volatile
from inturn.app.errors import Diverged
from inturn.runner import digests
from inturn.testing import TestApp
from inturn.wire.limits import MAX_STEPS


class Bench:
    def __init__(self):
        self.app, self.trail = App("edges", partitions=1), []

        @self.app.step
        async def do(name: str, seconds: float = 0) -> str:
            self.trail.append(name)
            await asyncio.sleep(seconds)
            return name

        @self.app.step
        async def fail():
            raise self.failure

        self.do, self.fail = do, fail

    def run(self, function, **options):
        """With a replay after every wait."""
        self.app.job(**options)(function)
        with TestApp(self.app, max_waiting=0) as test:
            return test.submit(function, key="k").outcome(timeout="1d")


@pytest.fixture
def bench():
    return Bench()


def test_a_failure_is_not_caught_as_its_namesake_from_another_module(bench):
    of_cards, of_shipping = (type("Refusal", (Fail,), {"__module__": name}) for name in ("cards", "shipping"))
    bench.failure = of_shipping("no")

    async def job():
        try:
            await bench.fail()
        except of_cards:
            return "cards"
        except of_shipping:
            return "shipping"

    assert bench.run(job).result == "shipping"


def test_a_failure_keeps_the_attributes_in_its_slots(bench):
    @dataclasses.dataclass(slots=True)
    class Overdrawn(Fail):
        cents: int

    bench.failure = Overdrawn(120)

    async def job():
        try:
            await bench.fail()
        except Overdrawn as error:
            return error.cents

    assert bench.run(job).result == 120


def test_a_replay_does_not_spend_the_jobs_timeout_again(bench):
    async def job(ctx: Context):
        await asyncio.sleep(40)
        await bench.do("flash")
        await ctx.sleep("1h")
        await bench.do("verify", 15)
        await bench.do("too much", 10)
        await bench.do("never")

    assert bench.run(job, timeout="1m").error == "It timed out after 1m."
    assert bench.trail == ["flash", "verify", "too much"]


def test_more_uuids_than_are_recorded_are_the_same_on_a_replay(bench):
    passes = []

    async def job(ctx: Context):
        passes.append(([ctx.uuid() for _ in range(MAX_STEPS + 2)], ctx.now()))
        await ctx.sleep("1h")

    assert bench.run(job).state == "succeeded"
    assert passes[0] == passes[1]
    assert len(set(passes[0][0])) == MAX_STEPS + 2


def from_a_library(function):
    source = """
@functools.wraps(function)
async def wrapper(*args, **kwargs):
    return await function(*args, **kwargs)
"""
    names = {"functools": functools, "function": function}
    exec(compile(source, "/site-packages/tracer.py", "exec"), names)
    return names["wrapper"]


def test_a_timeout_in_a_helper_with_a_librarys_decorator_survives_a_replay(bench):
    @from_a_library
    async def wait(ctx):
        try:
            async with asyncio.timeout(3600):
                await ctx.sleep("2h")
        except TimeoutError:
            return "too late"

    async def job(ctx: Context):
        answers = await asyncio.gather(wait(ctx))
        await ctx.sleep("1h")
        return answers

    assert bench.run(job).result == ["too late"]


def test_a_decorated_helpers_volatile_parameters_are_not_compared(bench):
    tokens = itertools.count()

    @from_a_library
    async def flash(device: str, token: Volatile[int]):
        await bench.do(device)

    async def job(ctx: Context):
        await asyncio.gather(flash("a", next(tokens)), flash("b", token=next(tokens)))
        await ctx.sleep("1h")

    assert bench.run(job).state == "succeeded"
    assert bench.trail == ["a", "b"]


def test_a_task_that_only_the_first_run_needs_leaves_the_order_of_finished_tasks_alone(bench):
    pool = []

    async def connect():
        pool.append("connection")

    async def job(ctx: Context):
        if not pool:
            await asyncio.create_task(connect())
        done, _ = await asyncio.wait([asyncio.create_task(bench.do(str(number))) for number in range(8)])
        for task in done:
            await bench.do(f"bill {task.result()}")
        await ctx.sleep("1h")

    assert bench.run(job).state == "succeeded"
    assert len(bench.trail) == 16


def upgrade_app(flashed, version):
    app = App("edges", partitions=1)

    @app.step
    async def flash(device: str):
        flashed.append(device)

    @app.step
    async def check(device: str):
        await asyncio.sleep(1)

    async def one(device):
        await flash(device)

    async def upgrade(ctx, device):
        await (check(device) if version == "checks first" else ctx.sleep("1m"))
        await flash(device)

    async def in_a_helper(ctx: Context):
        helper = asyncio.create_task(one("switch"))
        await ctx.expect("vendor")
        await asyncio.gather(helper, ctx.sleep_until("2030-01-01T01:00:00Z"))

    async def in_the_job(ctx: Context):
        await flash("switch")
        await ctx.expect("vendor")
        await ctx.sleep_until("2030-01-01T01:00:00Z")

    async def in_a_new_helper(ctx: Context):
        helper = asyncio.create_task(upgrade(ctx, "switch"))
        await ctx.expect("vendor")
        await asyncio.gather(helper, ctx.sleep_until("2030-01-01T01:00:00Z"))

    app.job(name="job")({"in a helper": in_a_helper, "in the job": in_the_job}.get(version, in_a_new_helper))
    return app


@pytest.mark.parametrize("max_waiting", [0, 10])
@pytest.mark.parametrize("after", ["checks first", "sleeps first"])
@pytest.mark.parametrize("before", ["in a helper", "in the job"])
def test_a_step_that_a_deploy_moves_behind_a_new_call_in_a_new_helper_is_not_repeated(before, after, max_waiting):
    flashed = []
    with TestApp(upgrade_app(flashed, before), now="2030-01-01T00:00:00Z", max_waiting=max_waiting) as test:
        job = test.submit("job", key="k", id="1")
        test.deploy(upgrade_app(flashed, after))
        with pytest.raises(Diverged, match='called "flash" in another task'):
            job.outcome(timeout="2h")
        assert test.retry("k", "1", accept=True).outcome(timeout="2h").state == "succeeded"
    assert flashed == ["switch"]


def test_an_argument_that_helpers_share_is_digested_once(bench):
    class Inventory(dict):
        readings = 0

        def items(self):
            self.readings += 1
            return super().items()

    inventory = Inventory.fromkeys("abcdefgh", "10.0.0.1")

    async def one(device, inventory):
        await bench.do(device)

    async def job():
        await asyncio.gather(*(asyncio.wait_for(one(device, inventory), 60) for device in inventory))

    assert bench.run(job).state == "succeeded"
    # By the job, and by the replay that checks it.
    assert inventory.readings == 2


def test_a_replay_does_not_compare_every_helper_with_every_other(bench, monkeypatch):
    comparisons, difference = itertools.count(), digests.difference
    monkeypatch.setattr(digests, "difference", lambda *both: (next(comparisons), difference(*both))[1])

    async def one(number):
        if number % 2:
            await bench.do(str(number))

    async def job():
        await asyncio.gather(*map(one, range(100)))

    assert bench.run(job).state == "succeeded"
    assert next(comparisons) <= 100


def test_the_tasks_of_a_job_without_steps_end_with_its_run(bench):
    async def send(name):
        try:
            await asyncio.Event().wait()
        finally:
            bench.trail.append(f"{name} stopped")

    @bench.app.job
    async def job():
        await asyncio.wait([asyncio.create_task(send(name)) for name in "ab"])

    with TestApp(bench.app) as test:
        running = test.submit(job, key="k")
        running.cancel(force=True)
        assert running.outcome().state == "cancelled"
        assert bench.trail == ["a stopped", "b stopped"]


def test_a_replay_waits_for_a_lock_that_another_job_holds(bench):
    gate = asyncio.Lock()

    @bench.app.job
    async def job(ctx: Context, seconds: int):
        async with gate:
            await bench.do(ctx.key, seconds)
        await ctx.sleep("5s")

    with TestApp(bench.app, max_waiting=0, check_replay=False) as test:
        quick, slow = (test.submit(job, key=key, args={"seconds": n}) for key, n in [("quick", 0), ("slow", 120)])
        assert (quick.outcome().state, slow.outcome().state) == ("succeeded", "succeeded")
    assert bench.trail == ["quick", "slow"]


@pytest.mark.parametrize("max_waiting", [0, 10])
def test_a_helper_that_another_jobs_lock_holds_up_after_a_deploy_does_not_repeat_its_step(max_waiting):
    def version(number):
        bench, gate = Bench(), asyncio.Lock()
        bench.trail, bench.app.source = trail, f"version {number}"

        async def flash():
            async with gate:
                await bench.do("flash")

        async def poll(ctx):
            for _ in range(6):
                await ctx.sleep("40s")

        @bench.app.job
        async def job(ctx: Context):
            await asyncio.gather(flash(), poll(ctx))

        @bench.app.job
        async def other():
            async with gate:
                await bench.do("other", 170)

        return bench.app

    trail = []
    with TestApp(version(1), max_waiting=max_waiting) as test:
        job = test.submit("job", key="k", id="1")
        test.advance("41s")
        test.deploy(version(2))
        test.submit("other", key="other")
        with pytest.raises(Diverged, match='do#1" earlier'):
            job.outcome(timeout="1h")
        assert test.retry("k", "1", accept=True).outcome(timeout="1h").state == "succeeded"
    assert trail == ["flash", "other"]


def test_a_deploy_that_removes_the_step_before_a_pool_holds_the_job_up_only_once():
    def version(announces):
        bench = Bench()
        bench.trail, bench.app.source = trail, str(announces)

        @bench.app.step
        async def announce(number: int): ...

        async def one(number, gate):
            if announces:
                await announce(number)
            async with gate:
                await bench.do(str(number), 1)

        @bench.app.job
        async def job(ctx: Context):
            gate = asyncio.Semaphore(2)
            await asyncio.gather(*(one(number, gate) for number in range(20)))
            await ctx.sleep("1m")

        return bench.app

    trail = []
    with TestApp(version(True)) as test:
        job = test.submit("job", key="k")
        test.advance("15s")
        test.deploy(version(False))
        assert job.outcome(timeout="2m").state == "succeeded"
    assert len(trail) == 20


def test_a_timeout_is_raised_after_a_task_group_in_it_has_failed(bench):
    bench.failure = Fail("no")

    async def job(ctx: Context):
        try:
            async with ctx.timeout("5s"):
                try:
                    async with asyncio.TaskGroup() as group:
                        group.create_task(bench.fail())
                except* Fail:
                    await bench.do("fall back", 60)
        except TimeoutError:
            return "too late"

    assert bench.run(job).result == "too late"
    assert bench.trail == ["fall back"]


def test_a_call_whose_record_a_crash_lost_and_that_the_jobs_end_stops_is_no_mismatch(bench):
    async def helper():
        try:
            await bench.do("drain", 1)
            await bench.do("flash", 60)
        finally:
            await bench.do("undrain")

    @bench.app.job
    async def job():
        background = asyncio.create_task(helper())
        await asyncio.sleep(0)
        await bench.do("report", 1)
        assert not background.done()

    with TestApp(bench.app) as test:
        running = test.submit(job, key="k")
        test.advance("2s")
        test.crash()
        assert running.outcome().state == "succeeded"
    assert bench.trail == ["drain", "report", "flash", "undrain"]
