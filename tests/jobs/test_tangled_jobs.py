"""Cancels, failures and replays in jobs with tasks of their own. The virtual clock makes the timing exact."""

import asyncio
import contextvars
from datetime import timedelta

import pytest

import inturn
from inturn import App, Context, Fail, Retry
from inturn.runner.run import Run
from inturn.testing import TestApp


class Bench:
    def __init__(self):
        self.app, self.trail = App("tangled", partitions=1), []

        @self.app.step
        async def do(name: str, seconds: float = 0, failures: int = 0, final: bool = False) -> str:
            self.trail.append(name)
            await asyncio.sleep(seconds)
            if final:
                raise Fail("no")
            if inturn.current().attempt <= failures:
                raise OSError("again")
            self.trail.append(f"{name} done")
            return name

        self.do = do

    def run(self, function, *, cancel_after=None, **options):
        self.app.job(**options)(function)
        with TestApp(self.app) as test:
            job = test.submit(function, key="k")
            if cancel_after:
                test.advance(cancel_after)
                job.cancel()
            return job.outcome(timeout="30m")


@pytest.fixture
def bench():
    return Bench()


def test_a_waiting_helper_starts_no_step_after_a_cancel(bench):
    async def job():
        gate = asyncio.Semaphore(2)

        async def one(number):
            async with gate:
                await bench.do(f"flash {number}", 5)

        try:
            await asyncio.gather(*map(one, range(6)))
        finally:
            await bench.do("restore", 20)

    assert bench.run(job, cancel_after=2).state == "cancelled"
    assert bench.trail == ["flash 0", "flash 1", "restore", "restore done"]


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_every_helper_runs_its_finally_steps_and_no_others(bench, ending):
    async def one(name, seconds, final):
        try:
            await bench.do(f"flash {name}", seconds, final=final)
            await bench.do(f"verify {name}")
        finally:
            await bench.do(f"restore {name}", seconds, failures=name == "b")

    async def job():
        await asyncio.gather(one("a", 3, ending == "failed"), one("b", 10, False))

    outcome = bench.run(job, cancel_after=2 if ending == "cancelled" else None)
    assert (outcome.state, outcome.error) == (ending, 'Step "do" failed: no' if ending == "failed" else None)
    assert [entry for entry in bench.trail if entry.startswith("restore") and "done" in entry] == [
        "restore a done",
        "restore b done",
    ]
    assert not any(entry.startswith("verify") for entry in bench.trail)


def test_a_cancel_waits_for_a_slow_replay_to_reach_its_try(bench):
    async def job(ctx: Context):
        await asyncio.sleep(3)
        try:
            await bench.do("flash")
            await ctx.sleep("1h")
        finally:
            await bench.do("restore")

    assert bench.run(job, cancel_after=10).state == "cancelled"
    assert bench.trail == ["flash", "flash done", "restore", "restore done"]


def test_helpers_whose_steps_get_only_a_connection_keep_their_own_records(bench):
    class Connection:
        def __init__(self, device):
            self.device = device

    @bench.app.step(retry=Retry(backoff="30s"))
    async def flash(connection) -> str:
        bench.trail.append(connection.device)
        if connection.device == "b" and inturn.current().attempt == 1:
            raise OSError
        return connection.device

    async def one(device):
        # They get there in one order at first, and in the other on the replay.
        await asyncio.sleep(0.01 if (device == "a") == (not bench.trail) else 0.02)
        return await flash(Connection(device))

    async def job():
        return await asyncio.gather(one("a"), one("b"))

    assert bench.run(job).result == ["a", "b"]
    assert bench.trail == ["a", "b", "b"]


def test_a_pool_of_helpers_shares_out_the_work_the_same_way_on_replay(bench):
    async def job(ctx: Context):
        ports, results = iter(enumerate([5, 1, 2, 3, 1])), {}

        async def helper():
            for port, seconds in ports:
                results[port] = await bench.do(f"port {port}", seconds)

        await asyncio.gather(helper(), helper())
        await ctx.sleep("1m")
        return [results[port] for port in range(5)]

    expected = [f"port {port}" for port in range(5)]
    assert bench.run(job).result == expected
    assert [entry for entry in bench.trail if "done" not in entry] == expected


def test_a_step_that_the_job_gave_up_on_does_not_run_again(bench):
    async def job(ctx: Context):
        try:
            await asyncio.wait_for(bench.do("flash", 10), 2)
        except TimeoutError:
            await bench.do("roll back")
        await ctx.sleep("1m")

    assert bench.run(job).state == "succeeded"
    assert bench.trail == ["flash", "roll back", "roll back done"]


def test_cleanup_waits_for_a_sibling_that_cannot_be_interrupted(bench):
    @bench.app.step(at_most_once=True)
    async def flash() -> None:
        await asyncio.sleep(10)
        bench.trail.append("flash done")

    async def job():
        try:
            await asyncio.gather(flash(), bench.do("watch", 10))
        finally:
            await bench.do("restore")

    assert bench.run(job, cancel_after=2).state == "cancelled"
    assert bench.trail == ["watch", "flash done", "restore", "restore done"]


def test_a_cancel_ends_a_task_group_whose_other_task_waits_for_the_first(bench):
    async def job():
        flashed = asyncio.Event()

        async def flash():
            await bench.do("flash", 10)
            flashed.set()

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(flash())
                group.create_task(flashed.wait())
        finally:
            await bench.do("restore")

    assert bench.run(job, cancel_after=2).state == "cancelled"
    assert bench.trail == ["flash", "restore", "restore done"]


def test_code_that_timed_out_does_not_hang_the_replay_of_its_cleanup(bench):
    async def job():
        try:
            await asyncio.Event().wait()
        finally:
            await bench.do("restore", failures=1)

    assert bench.run(job, timeout="5s").error == "It timed out after 5s."
    assert bench.trail == ["restore", "restore", "restore done"]


def test_plain_code_that_hangs_in_a_finally_block_is_ended_at_last(bench):
    async def job():
        try:
            await bench.do("flash")
        finally:
            await asyncio.Event().wait()

    assert bench.run(job, timeout="5s").state == "failed"


def test_sleeping_until_a_time_that_has_passed_returns_at_once(bench):
    async def job(ctx: Context):
        await ctx.sleep(timedelta(seconds=-1))

    assert bench.run(job).state == "succeeded"


def test_a_step_called_from_the_jobs_own_thread_fails_before_the_code_after_it(bench):
    def helper():
        bench.do("lock")
        bench.trail.append("flashed with no lock")

    async def job():
        await asyncio.to_thread(helper)

    outcome = bench.run(job)
    assert (outcome.state, bench.trail) == ("failed", [])
    assert '"do" was called in a callback or a thread' in outcome.error


def test_a_step_is_refused_in_another_event_loop(bench):
    async def helper():
        await bench.do("lock")

    async def job():
        await asyncio.to_thread(asyncio.run, helper())

    assert '"do" was called in a callback or a thread' in bench.run(job).error
    assert bench.trail == []


def test_the_jobs_own_thread_can_ask_for_the_time(bench):
    async def job(ctx: Context):
        return await asyncio.to_thread(ctx.now) == ctx.now()

    assert bench.run(job).result is True


def test_a_retry_beside_a_running_step_waits_until_the_failure_is_durable(bench, monkeypatch):
    report = Run.report

    def report_slowly(run, on_durable, *rest):
        def late():
            bench.trail.append("durable")
            on_durable()

        report(run, lambda: run.loop.call_later(5, late, context=contextvars.Context()), *rest)

    async def job():
        await asyncio.gather(bench.do("flaky", failures=1), bench.do("long", seconds=60))

    monkeypatch.setattr(Run, "report", report_slowly)

    assert bench.run(job).state == "succeeded"
    assert bench.trail[:3] == ["flaky", "long", "durable"]


@pytest.mark.parametrize("seconds", [0, 5])
def test_a_cancel_during_an_outage_runs_the_cleanup_of_a_step_that_began_after_a_sleep(bench, seconds):
    @bench.app.job
    async def job(ctx: Context):
        await bench.do("first")
        await ctx.sleep(seconds)
        try:
            await bench.do("lock", seconds=60)
        finally:
            await bench.do("unlock")

    async def cancel_soon(handle):
        await asyncio.sleep(1)
        await handle.cancel()

    with TestApp(bench.app) as test:

        async def begin():
            return asyncio.create_task(cancel_soon(test.client.job("k", "1")))

        handle = test.submit(job, key="k", id="1")
        test.advance("10s")
        cancelling = test.wait(begin())
        test.crash(down_for="5s")
        assert handle.outcome().state == "cancelled" and cancelling.done()
    assert bench.trail[-3:] == ["lock", "unlock", "unlock done"]
