"""A replay of unchanged code makes the same calls and gets the same answers in the same order, or stops."""

import asyncio
import functools
import itertools
from dataclasses import dataclass
from datetime import timedelta

import pytest
from pydantic import SecretStr

import inturn
from inturn import Context, Diverged, Fail, Retry, StepFailed, Volatile
from inturn.testing import TestApp


class Declined(Fail):
    def __init__(self, code):
        super().__init__(f"declined with {code}")
        self.code = code


def replayed(version, function, **args):
    """Its result, when it is replayed after every wait."""
    version.job(function)
    with TestApp(version.app, max_waiting=0) as test:
        return test.submit("job", key="k", args=args).result()


def test_a_helper_finds_its_records_whatever_live_objects_it_passes(old):
    class Modem:
        uses = 0

    keys = []

    @old.app.step(retry=Retry(attempts=3, backoff="1m"))
    async def dial(modem: Modem, number: str) -> None:
        modem.uses += 1
        keys.append(inturn.current().idempotency_key)
        raise OSError("busy")

    async def job():
        async def call(modem):
            await dial(modem, "112")

        await asyncio.gather(call(Modem()), return_exceptions=True)

    replayed(old, job)
    assert (len(keys), len(set(keys))) == (3, 1)


@pytest.mark.parametrize(("seconds", "winner"), [(10, "step"), (100, "sleep")])
def test_a_race_keeps_its_winner(old, seconds, winner):
    async def job(ctx: Context):
        step, sleep = asyncio.ensure_future(old.do("work", seconds)), asyncio.ensure_future(ctx.sleep("1m"))
        done, _ = await asyncio.wait([step, sleep], return_when=asyncio.FIRST_COMPLETED)
        await old.do("step" if step in done else "sleep")
        await asyncio.gather(step, sleep)
        await ctx.sleep("1h")

    replayed(old, job)
    assert old.trail == ["work", winner]


def test_a_loop_over_finished_tasks_handles_each_once(old):
    async def job(ctx: Context):
        pending = {asyncio.ensure_future(old.do(f"probe {n}", n % 3)) for n in range(8)}
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                await old.do(task.result().replace("probe", "flash"))
                await ctx.sleep("1m")

    replayed(old, job)
    assert sorted(old.trail) == sorted(f"{what} {n}" for what in ("probe", "flash") for n in range(8))


def test_as_completed_pairs_each_result_with_its_own_work(old):
    async def job(ctx: Context):
        async def one(n):
            return n, await old.do(f"invoice {n}", 8 - n)

        pairs = [await each for each in asyncio.as_completed([one(n) for n in range(8)])]
        await ctx.sleep("1m")
        return pairs

    assert replayed(old, job) == [[n, f"invoice {n}"] for n in reversed(range(8))]


def test_a_timeout_of_asyncio_fires_while_the_job_waits(old):
    async def job(ctx: Context):
        began = ctx.now()
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(600):
                await ctx.sleep("2h")
        return (ctx.now() - began).total_seconds()

    assert replayed(old, job) == pytest.approx(600, abs=1)


def test_a_plain_sleep_beside_a_long_wait_ends_on_time(old):
    async def job(ctx: Context):
        async def soon():
            await asyncio.sleep(30)
            return ctx.now()

        began = ctx.now()
        ended, _ = await asyncio.gather(soon(), ctx.sleep("2d"))
        return (ended - began).total_seconds()

    assert replayed(old, job) == pytest.approx(30, abs=1)


def test_a_deadline_counts_the_time_that_no_worker_ran(old):
    @old.job
    async def job(ctx: Context):
        try:
            async with ctx.timeout("30m"):
                await (await ctx.expect("vendor", timeout="1d"))
        except TimeoutError:
            await old.do("gave up")

    with TestApp(old.app) as test:
        test.submit(job, key="k")
        test.crash(down_for="29m")
        assert old.trail == []
        test.advance("61s")
        assert old.trail == ["gave up"]


def test_sleeping_until_a_time_ends_then(old):
    async def job(ctx: Context):
        at = ctx.now() + timedelta(hours=5)
        await ctx.sleep("1h")
        await ctx.sleep_until(at)
        return (ctx.now() - at).total_seconds()

    assert 0 <= replayed(old, job) < 1


def test_uuids_and_random_numbers_are_the_same_on_a_replay_and_differ_otherwise(old):
    passes = {}

    @old.job
    async def job(ctx: Context):
        passes.setdefault(ctx.key, []).append((ctx.uuid(), ctx.uuid(), ctx.random(), ctx.random()))
        await ctx.sleep("1m")

    with TestApp(old.app, max_waiting=0) as test:
        for key in "ab":
            test.submit(job, key=key).result()
    assert len(passes["a"]) > 1
    assert len(set(passes["a"])) == len(set(passes["b"])) == 1
    assert len({*passes["a"][0], *passes["b"][0]}) == 8


@dataclass
class Login:
    user: str
    nonce: Volatile[int]


@pytest.mark.parametrize("varying", ["token", "secret", "login"])
def test_what_is_volatile_or_secret_may_differ(old, varying):
    counter = itertools.count()

    @old.app.step
    async def call(token: Volatile[int] = 0, secret: SecretStr | None = None, login: Login | None = None) -> None:
        old.trail.append("call")

    async def job(ctx: Context):
        n = next(counter)
        await call(**{varying: {"token": n, "secret": SecretStr(str(n)), "login": Login("ann", n)}[varying]})
        await ctx.sleep("1m")

    replayed(old, job)
    assert old.trail == ["call"]


def test_an_ordinary_test_finds_an_argument_that_varies(old):
    counter = itertools.count()

    @old.job
    async def job():
        await old.do(f"order {next(counter)}")

    with TestApp(old.app) as test, pytest.raises(Diverged, match=r'"do#1".*another value for "name"') as raised:
        test.submit(job, key="k")
    assert "order" not in str(raised.value)
    with TestApp(old.app, check_replay=False) as test:
        assert test.submit(job, key="k").state == "succeeded"


def test_an_if_that_goes_the_other_way_runs_no_step(old):
    ship, refund, is_paid = old.step("ship"), old.step("refund"), [True]

    @old.job
    async def job(ctx: Context):
        await (ship() if is_paid[0] else refund())
        await ctx.sleep("1m")

    with TestApp(old.app, max_waiting=0) as test:
        first, second = test.submit(job, key="k"), test.submit(job, key="k")
        is_paid[0] = False
        with pytest.raises(Diverged, match='expected "ship#1", but the job called "refund"'):
            test.advance("2m")
        test.advance("1h")
        assert (first.state, second.state, old.trail) == ("retrying", "queued", ["ship"])


@pytest.mark.parametrize("caught_as", [Declined, StepFailed])
def test_a_steps_own_exception_is_caught_as_itself_and_as_a_failed_step(old, caught_as):
    @old.app.step
    async def charge() -> None:
        raise Declined(51)

    async def job(ctx: Context):
        try:
            await charge()
        except caught_as as error:
            await ctx.sleep("1m")
            return error.code, error.step

    assert replayed(old, job) == [51, "charge"]


def test_a_plain_decorator_leaves_an_async_step_its_timeout(old):
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args):
            return function(*args)

        return wrapper

    @old.app.step(timeout="5s", retry=Retry(attempts=1))
    @logged
    async def hang() -> None:
        await asyncio.sleep(3600)

    async def job(ctx: Context):
        began = ctx.now()
        with pytest.raises(StepFailed):
            await hang()
        return (ctx.now() - began).total_seconds()

    assert replayed(old, job) == pytest.approx(5, abs=1)
