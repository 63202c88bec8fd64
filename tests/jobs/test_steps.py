import asyncio
import threading
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import orjson
import pytest
from pydantic import BaseModel, SecretStr

import inturn
from inturn import App, Context, Fail, JobFailed, Retry, RetryAfter, StepFailed
from tests.support.signals import eventually, reaches

QUICKLY = Retry(attempts=3, backoff="10ms")


class Reading(BaseModel):
    at: datetime
    raw: tuple[int, int]


async def run(client, job, **args):
    return await (await client.submit(job, key="k", args=args)).result()


async def test_a_recorded_step_does_not_run_again_and_keeps_its_type(app, workers, client, trail):
    reading = Reading(at=datetime(2030, 1, 1, tzinfo=UTC), raw=(1, 2))

    @app.step
    async def measure() -> Reading:
        trail.add("measure")
        return reading

    @app.step
    async def dump() -> bytes:
        return b"\xff\x00"

    @app.job
    async def job(ctx: Context) -> None:
        trail.add((await measure(), await dump()))
        await ctx.sleep("50ms")

    await workers.start(app)
    await run(client, "job")
    assert trail[0] == "measure"
    assert len(trail) > 1
    assert trail[1:] == [(reading, b"\xff\x00")] * (len(trail) - 1)


async def test_a_step_is_retried_with_one_idempotency_key(app, workers, client, trail):
    @app.step(retry=QUICKLY)
    async def flaky() -> None:
        ctx = inturn.current()
        trail.add((ctx.attempt, ctx.idempotency_key))
        if ctx.attempt < 3:
            raise OSError("busy")

    @app.job
    async def job() -> None:
        await flaky()
        await flaky()

    await workers.start(app)
    await run(client, "job")
    await run(client, "job")
    assert [attempt for attempt, _ in trail] == [1, 2, 3] * 4
    assert [len({key for _, key in trail[n : n + 3]}) for n in (0, 3, 6, 9)] == [1, 1, 1, 1]
    assert len({key for _, key in trail}) == 4


async def test_a_failed_job_runs_finally_once_and_lands_in_the_dead_queue(app, workers, client, trail, dead_letters):
    @app.step
    async def note(text: str) -> None:
        trail.add(text)

    @app.step(retry=QUICKLY)
    async def flash(version: str) -> None:
        trail.add("flash")
        raise OSError(f"no room for {version}")

    @app.job
    async def upgrade(version: str) -> None:
        await note("drain")
        try:
            await flash(version)
        finally:
            await note("restore")

    await workers.start(app)
    with pytest.raises(JobFailed, match='Step "flash" failed after 3 attempts: OSError: no room for 2'):
        await run(client, "upgrade", version="2")

    assert trail == ["drain", "flash", "flash", "flash", "restore"]
    (letter,) = await dead_letters()
    assert (letter["routing_key"], orjson.loads(letter["payload"])["args"]) == ("k", {"version": "2"})
    assert 'raise OSError(f"no room for {version}")' in letter["properties"]["headers"]["x-inturn-traceback"]


async def test_a_job_can_catch_a_failed_step(app, workers, client):
    @app.step
    async def refuse() -> None:
        raise Fail("wrong model")

    @app.job
    async def job(ctx: Context) -> list:
        try:
            await refuse()
        except StepFailed as failure:
            await ctx.sleep("20ms")
            return [failure.step, failure.error, failure.attempts]
        return []

    await workers.start(app)
    assert await run(client, "job") == ["refuse", "wrong model", 1]


async def test_only_a_job_with_no_steps_is_retried_as_a_whole(app, workers, client, trail):
    @app.step
    async def drain() -> None: ...

    @app.job(retry=QUICKLY)
    async def job(ctx: Context, with_step: bool) -> None:
        trail.add((with_step, ctx.attempt))
        if with_step:
            await drain()
        raise ValueError("oops")

    await workers.start(app)
    for with_step in (False, True):
        with pytest.raises(JobFailed, match="ValueError: oops"):
            await run(client, "job", with_step=with_step)
    assert trail == [(False, 1), (False, 2), (False, 3), (True, 1)]


async def test_retry_after_spends_no_attempt_and_within_outlasts_the_default(app, workers, client, trail):
    @app.step(retry=Retry(attempts=1))
    async def throttled() -> None:
        trail.add(inturn.current().attempt)
        if len(trail) < 5:
            raise RetryAfter("10ms")

    @app.step(retry=Retry(within="1h", backoff="5ms", max_backoff="5ms"))
    async def offline() -> int:
        if inturn.current().attempt < 6:
            raise OSError("offline")
        return inturn.current().attempt

    @app.job
    async def job() -> int:
        await throttled()
        return await offline()

    await workers.start(app)
    assert await run(client, "job") == 6
    assert trail == [1] * 5


async def test_timeouts_bound_steps_and_jobs_but_not_sleeps(app, workers, client, trail):
    @app.step(timeout="50ms", retry=Retry(attempts=2, backoff="1ms"))
    async def hang() -> None:
        await asyncio.Event().wait()

    @app.step
    async def endless() -> None:
        await asyncio.Event().wait()

    @app.step
    async def restore() -> None:
        trail.add("restore")

    @app.job
    async def step_hangs() -> None:
        await hang()

    @app.job(timeout="50ms", retry=Retry(attempts=2, backoff="1ms"))
    async def job_hangs() -> None:
        trail.add("try")
        await asyncio.Event().wait()

    @app.job(timeout="200ms")
    async def steps_overrun() -> None:
        try:
            await endless()
        finally:
            await restore()

    @app.job(timeout="1s")
    async def sleeps(ctx: Context) -> str:
        await ctx.sleep("1200ms")
        return "rested"

    await workers.start(app)
    for job, error in [
        ("step_hangs", "2 attempts: It timed out after 50ms"),
        ("job_hangs", "after 50ms"),
        ("steps_overrun", "after 200ms"),
    ]:
        with pytest.raises(JobFailed, match=error):
            await run(client, job)
    assert trail == ["try", "try", "restore"]
    assert await run(client, "sleeps") == "rested"


async def test_plain_functions_run_in_threads_and_know_their_job(app, workers, client):
    @app.step
    def where() -> list:
        return [threading.current_thread() is threading.main_thread(), inturn.current().key]

    @app.job
    async def with_step() -> list:
        return await where()

    @app.job
    def plain(ctx: Context, number: int) -> list:
        return [threading.current_thread() is threading.main_thread(), ctx.key, number]

    @app.job
    def plain_with_step() -> None:
        where()

    await workers.start(app)
    assert await run(client, "with_step") == [False, "k"]
    assert await run(client, "plain", number="3") == [False, "k", 3]
    with pytest.raises(JobFailed, match="async def"):
        await run(client, "plain_with_step")


async def test_a_timed_out_thread_holds_its_key_until_it_returns(app, workers, client, trail, logs):
    let_go = threading.Event()

    @app.step(timeout="20ms", retry=Retry(attempts=1))
    def block() -> None:
        let_go.wait()
        trail.add("returned")

    @app.job
    async def first() -> None:
        await block()

    @app.job
    async def second() -> None:
        trail.add("second")

    await workers.start(app)
    try:
        slow, behind = await client.submit_many([{"job": "first", "key": "k"}, {"job": "second", "key": "k"}])
        await eventually(lambda: any(line["event"] == "step_overdue" for line in logs))
        assert (await client.status("k")).running.id == slow.id
    finally:
        let_go.set()
    await behind.result()
    assert trail == ["returned", "second"]
    assert "timed out" in (await slow.outcome()).error


async def test_gathered_branches_get_their_own_results_on_replay(app, workers, client, trail):
    fast_is_done = asyncio.Event()

    @app.step
    async def first(name: str) -> None:
        if name == "slow":
            await fast_is_done.wait()

    @app.step
    async def second(name: str) -> str:
        trail.add(name)
        fast_is_done.set()
        return name

    async def branch(name):
        await first(name)
        return await second(name)

    @app.job
    async def job(ctx: Context) -> list:
        results = await asyncio.gather(branch("slow"), branch("fast"), second("direct"))
        await ctx.sleep("100ms")
        return results

    await workers.start(app)
    assert await run(client, "job") == ["slow", "fast", "direct"]
    assert sorted(trail) == ["direct", "fast", "slow"]


async def test_one_step_backing_off_does_not_interrupt_its_sibling(app, workers, client, trail):
    recovered = asyncio.Event()

    @app.step(retry=QUICKLY)
    async def flaky() -> None:
        if inturn.current().attempt < 3:
            raise OSError
        recovered.set()

    @app.step
    async def long() -> None:
        trail.add("long")
        await recovered.wait()

    @app.job
    async def job() -> None:
        await asyncio.gather(flaky(), long())

    await workers.start(app)
    await run(client, "job")
    assert trail == ["long"]


async def test_a_step_left_running_by_a_failed_gather_still_holds_the_key(app, workers, client, trail):
    let_go = asyncio.Event()

    @app.step
    async def refuse() -> None:
        raise Fail("no")

    @app.step
    async def long() -> None:
        await let_go.wait()
        trail.add("long ended")

    @app.job
    async def job() -> None:
        try:
            await asyncio.gather(refuse(), long())
        finally:
            trail.add("job ended")

    @app.job
    async def later() -> None:
        trail.add("later")

    await workers.start(app)
    failing, behind = await client.submit_many([{"job": "job", "key": "k"}, {"job": "later", "key": "k"}])
    await trail.has("job ended")
    await reaches(failing, "running")
    let_go.set()
    await behind.result()
    assert trail == ["job ended", "long ended", "later"]


async def test_results_that_cannot_be_kept_fail_the_job_and_say_why(app, workers, client):
    values = {"opaque": object(), "huge": "x" * 600_000, "deep": orjson.loads("[" * 80 + "]" * 80)}

    @app.step
    async def produce(kind: str):
        return values[kind]

    @app.step
    async def mistyped() -> int:
        return "seven"

    @app.step
    async def secret() -> SecretStr:
        return SecretStr("hunter2")

    @app.job
    async def job(kind: str, in_step: bool = False):
        if kind in values:
            return await produce(kind) if in_step else values[kind]
        return await {"mistyped": mistyped, "secret": secret}[kind]()

    await workers.start(app)
    for kind, error in [("opaque", "cannot be serialised"), ("huge", "too large"), ("deep", "nested")]:
        for in_step in (False, True):
            with pytest.raises(JobFailed, match=error):
                await run(client, "job", kind=kind, in_step=in_step)
    for kind, error in [("mistyped", "return annotation"), ("secret", "holds a secret")]:
        with pytest.raises(JobFailed, match=error):
            await run(client, "job", kind=kind)


async def test_a_step_that_is_never_awaited_fails_the_job(app, workers, client):
    @app.step
    async def flash() -> None: ...

    @app.job
    async def job() -> None:
        flash().close()

    await workers.start(app)
    with pytest.raises(JobFailed, match='called "flash" but did not await it'):
        await run(client, "job")


async def test_odd_exceptions_fail_the_job_not_the_worker(app, workers, client):
    errors = {"exit": SystemExit(3), "cancel": asyncio.CancelledError(), "surrogate": OSError("\udcff")}

    @app.step(retry=Retry(attempts=1))
    async def step(kind: str) -> None:
        raise errors[kind]

    @app.job(retry=Retry(attempts=1))
    async def job(kind: str, in_step: bool) -> None:
        if in_step:
            await step(kind)
        raise errors[kind]

    await workers.start(app)
    for kind, error in errors.items():
        for in_step in (False, True):
            with pytest.raises(JobFailed, match=type(error).__name__):
                await run(client, "job", kind=kind, in_step=in_step)


async def test_the_lifespan_wraps_all_jobs_and_gives_them_resources(app, workers, client, trail):
    @asynccontextmanager
    async def lifespan(_app):
        trail.add("open")
        yield {"pool": "ready"}
        trail.add("close")

    app = App(app.name, partitions=app.partitions, lifespan=lifespan)

    @app.job
    async def job(ctx: Context) -> None:
        trail.add(ctx.resources["pool"])

    worker = await workers.start(app)
    await run(client, "job")
    await workers.stop(worker)
    assert trail == ["open", "ready", "close"]


async def test_outside_a_job_a_step_is_a_plain_function():
    app = App("plain")

    @app.step
    async def double(number: int) -> int:
        return 2 * number

    @app.step(timeout="1s")
    def triple(number: int) -> int:
        return 3 * number

    assert (await double(2), triple(2)) == (4, 6)
    with pytest.raises(RuntimeError, match="inside a job"):
        inturn.current()


async def test_a_job_whose_task_is_cancelled_from_outside_runs_again_after_its_lease(app, workers, client, trail):
    @app.job
    async def job() -> str:
        trail.add("run")
        if len(trail) == 1:
            asyncio.current_task().cancel()
            await asyncio.Event().wait()
        return "done"

    await workers.start(app, lease="3s")
    assert await run(client, "job") == "done"
