import asyncio
import socketserver
import threading
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest

from inturn import (
    App,
    CallbackTimeout,
    Client,
    Context,
    Interrupted,
    InvalidRequest,
    JobCancelled,
    JobFailed,
    JobNotFound,
    Page,
    Refused,
    ResultTimeout,
    Retry,
)
from inturn.testing import TestApp

MONDAY = datetime(2030, 1, 7, tzinfo=UTC)


@pytest.fixture
def device():
    return []


@pytest.fixture
def app(device):
    app = App("fleet")

    @app.step
    async def lock():
        device.append("lock")

    @app.step
    def flash(version: str) -> str:
        time.sleep(0.01)
        device.append("flash")
        return version

    @app.step
    async def unlock():
        device.append("unlock")

    @app.job
    async def upgrade(ctx: Context, version: str = "2.0", soak: str = "2d"):
        await lock()
        try:
            flashed = await flash(version)
            await ctx.sleep(soak)
            return flashed
        finally:
            await unlock()

    @app.job
    async def stamp(ctx: Context):
        device.append(ctx.now())

    return app


def test_the_clock_moves_only_when_the_test_says_so(app):
    with TestApp(app, now=MONDAY) as test:
        job, behind = test.submit("upgrade", key="sw-1"), test.submit("stamp", key="sw-1")
        assert (job.state, behind.state, job.steps, test.now) == ("waiting", "queued", ["lock", "flash"], MONDAY)
        test.advance("47h")
        assert job.state == "waiting"
        test.advance("1h")
        assert (job.state, behind.state, job.steps[-1]) == ("succeeded", "succeeded", "unlock")
        with pytest.raises(ValueError, match="cannot go back"):
            test.advance_to(MONDAY)


async def test_an_async_test_uses_the_same_calls(app):
    with TestApp(app, now=MONDAY) as test:
        job = test.submit("upgrade", key="sw-1", args={"version": "3.1"})
        await asyncio.sleep(0)
        assert job.result() == "3.1"
        assert timedelta(days=2) <= test.now - MONDAY < timedelta(days=2, seconds=1)


def test_nothing_ticks_through_a_skipped_year(app):
    with TestApp(app) as test:
        job, world = test.submit("upgrade", key="sw-1", args={"soak": "365d"}), test._harness.world
        before = world.callbacks_run
        assert job.result("366d") == "2.0"
        assert world.callbacks_run - before < 1_000


def test_a_step_sleeps_on_the_virtual_clock(app):
    @app.step(timeout="1d")
    async def reboot():
        await asyncio.sleep(7200)

    @app.job
    async def restart():
        await reboot()

    with TestApp(app, now=MONDAY) as test:
        job = test.submit(restart, key="sw-1")
        assert job.status().step == "reboot"
        job.result()
        assert (test.now, job.steps) == (MONDAY + timedelta(hours=2), ["reboot"])


def test_delayed_jobs_start_on_time_and_in_due_order(app, device):
    with TestApp(app, now=MONDAY) as test:
        for delay in ("300d", "2m", "500ms"):
            test.submit("stamp", key="user", delay=delay)
        test.advance("365d")
    late = timedelta(milliseconds=1)
    assert [at - MONDAY - late for at in device] == [timedelta(seconds=0.5), timedelta(minutes=2), timedelta(days=300)]


def test_a_callback_is_delivered_or_times_out(app):
    @app.job
    async def ask(ctx: Context):
        return (await (await ctx.expect("vendor", serial=ctx.key, timeout="1d"))).json()

    with TestApp(app) as test:
        answered, ignored = test.submit(ask, key="a"), test.submit(ask, key="b")
        test.crash(down_for="3h")
        test.deliver("vendor", "a", '{"ok": true}')
        assert answered.result() == {"ok": True}
        with pytest.raises(CallbackTimeout):
            ignored.result()


@pytest.mark.parametrize(
    ("crash", "step", "expected"),
    [
        ("crash_after", "lock", ["lock", "flash", "unlock"]),
        ("crash_after", "flash", ["lock", "flash", "unlock"]),
        ("crash_in", "lock", ["lock", "lock", "flash", "unlock"]),
        ("crash_in", "flash", ["lock", "flash", "flash", "unlock"]),
    ],
)
def test_a_crash_repeats_only_an_unrecorded_step(app, device, crash, step, expected):
    with TestApp(app) as test:
        getattr(test, crash)(step)
        job = test.submit("upgrade", key="sw-1")
        assert (job.result(), job.steps, test.crashes) == ("2.0", expected, 1)
    # The dead worker's `finally` must not reach the device, then or when it is cleared away.
    assert device == expected


def test_a_crash_interrupts_an_at_most_once_step(app, device):
    @app.step(at_most_once=True)
    async def charge():
        device.append("charge")

    @app.job
    async def bill():
        try:
            await charge()
        except Interrupted:
            return "unsure"

    with TestApp(app) as test:
        test.crash_in(charge)
        assert (test.submit(bill, key="user").result(), device) == ("unsure", ["charge"])


def test_a_run_that_vanishes_without_a_report_runs_again_and_at_last_fails(app, device):
    @app.job
    async def vanish(ctx: Context, times: int):
        device.append(ctx.key)
        if device.count(ctx.key) <= times:
            asyncio.current_task().cancel()
            await asyncio.Event().wait()
        return "done"

    with TestApp(app) as test:
        assert test.submit(vanish, key="once", args={"times": 1}).result() == "done"
        with pytest.raises(JobFailed, match="vanished 5 times"):
            test.submit(vanish, key="always", args={"times": 99}).result()
    assert device == ["once"] * 2 + ["always"] * 5


def test_a_crash_that_never_came_fails_the_test(app):
    with pytest.raises(AssertionError, match='"flash" never came'), TestApp(app) as test:
        test.crash_after("flash")


def test_the_handlers_own_exception_is_raised_and_the_job_can_be_retried(app):
    errors = [OSError("no route") for _ in range(3)]
    last = errors[0]

    @app.step(retry=Retry(attempts=3, backoff="1h"))
    async def connect():
        if errors:
            raise errors.pop()

    @app.job
    async def probe():
        await connect()
        return "up"

    with TestApp(app) as test:
        job = test.submit(probe, key="sw-1")
        with pytest.raises(OSError, match="no route") as raised:
            job.result()
        assert raised.value is last
        assert [(run.attempt, type(run.error)) for run in test.steps] == [(1, OSError), (2, OSError), (3, OSError)]
        assert [(letter.key, letter.job) for letter in test.dead_letters] == [("sw-1", "probe")]
        assert test.retry(job.key, job.id, resume=True).result() == "up"
        assert test.dead_letters == []


def test_a_step_times_out_on_the_virtual_clock(app):
    @app.step(timeout="1h", retry=Retry(attempts=1))
    async def hang():
        await asyncio.Event().wait()

    @app.job
    async def stuck():
        await hang()

    with TestApp(app, now=MONDAY) as test:
        with pytest.raises(JobFailed, match="timed out after 1h"):
            test.submit(stuck, key="k").result()
        assert test.now == MONDAY + timedelta(hours=1)


def test_a_cancel_runs_the_finally_steps(app):
    with TestApp(app) as test:
        job = test.submit("upgrade", key="sw-1")
        job.cancel()
        with pytest.raises(JobCancelled):
            job.result()
        assert job.steps == ["lock", "flash", "unlock"]


def test_a_forced_cancel_skips_the_finally_steps_and_pauses_the_key(app):
    with TestApp(app) as test:
        job = test.submit("upgrade", key="sw-1")
        with pytest.raises(Refused, match="has not diverged"):
            test.retry(job.key, job.id, accept=True)
        with pytest.raises(JobNotFound, match="no failed, retrying or diverged job"):
            test.retry(job.key, job.id)
        job.cancel(force=True)
        assert (job.outcome().state, job.steps, test.status("sw-1").paused) == ("cancelled", ["lock", "flash"], True)


def test_mistakes_are_named(app):
    with TestApp(app) as test:
        with pytest.raises(InvalidRequest, match='Did you mean "upgrade"'):
            test.submit("upgrde", key="k")
        with pytest.raises(ValueError, match='Did you mean "flash"'):
            test.crash_in("flsh")
        with pytest.raises(JobFailed, match="version"):
            test.submit("upgrade", key="k", args={"version": []}).result()
        test.wait(test.client.pause("k"))
        with pytest.raises(ResultTimeout, match=r"still queued after 31d.*paused"):
            test.submit("stamp", key="k").result()


def test_the_lifespan_is_entered_and_left_and_its_client_stays_in_the_test(monkeypatch):
    monkeypatch.delenv("INTURN_URL", raising=False)
    events = []

    @asynccontextmanager
    async def lifespan():
        async with Client("chain") as client:
            yield client
        events.append("left")

    app = App("chain", lifespan=lifespan)

    @app.job
    async def first(ctx: Context):
        await ctx.resources.submit("second", key="other", id="next")

    @app.job
    async def second():
        return "done"

    with TestApp(app) as test:
        test.submit(first, key="k")
        assert (test.job("other", "next").result(), events) == ("done", [])
    assert events == ["left"]


def test_an_error_in_the_lifespan_is_raised():
    @asynccontextmanager
    async def lifespan():
        raise KeyError("DATABASE_URL")
        yield

    with pytest.raises(KeyError, match="DATABASE_URL"), TestApp(App("broken", lifespan=lifespan)):
        pass


def test_the_clock_does_not_outrun_a_real_socket(app):
    class Slow(socketserver.BaseRequestHandler):
        def handle(self):
            time.sleep(0.05)
            self.request.sendall(b"hello")

    @app.job
    async def fetch(port: int):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            return (await reader.read()).decode()
        finally:
            writer.close()

    with socketserver.TCPServer(("127.0.0.1", 0), Slow) as server, TestApp(app) as test:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert test.submit(fetch, key="k", args={"port": server.server_address[1]}).result() == "hello"


def test_a_schedule_fires_once_each_time_and_only_its_latest_after_downtime(app, device):
    app.schedule("morning", "stamp", cron="0 6 * * *")
    with TestApp(app, now=MONDAY) as test:
        assert test.fire("morning") == MONDAY + timedelta(hours=6)
        assert len(device) == 1
        test.advance("2d")
        assert [at - MONDAY for at in device] == [timedelta(days=day, hours=6) for day in range(3)]
        test.crash(down_for="100h")
        assert len(device) == 4


def test_a_campaign_runs_to_its_end(app, device):
    def users(cursor, size, firing):
        start = cursor or 0
        return Page(list(range(start, start + size)), start + size if start + size < 30 else None)

    @app.campaign(source=users, page_size=10, rate="1/s", retry=Retry(attempts=2, backoff="10m"))
    async def remind(user: int):
        if user == 7:
            raise OSError("unreachable")
        device.append(user)

    with TestApp(app) as test:
        status = test.run_campaign("remind")
        assert (status.state, status.sent, status.failed, len(test.dead_letters)) == ("succeeded", 29, 1, 1)
    assert sorted(device) == [user for user in range(30) if user != 7]


@pytest.mark.parametrize("name", ["in_a_step", "in_a_thread", "in_a_threaded_step"])
def test_an_exception_that_is_falsy_still_fails_its_job(name):
    class NoFindings(Exception):
        def __len__(self):
            return 0

    app, once = App("falsy"), Retry(attempts=1)

    @app.step(retry=once)
    async def inline():
        raise NoFindings

    @app.step(retry=once)
    def threaded():
        raise NoFindings

    @app.job(retry=once)
    def in_a_thread():
        raise NoFindings

    @app.job
    async def in_a_step():
        await inline()

    @app.job
    async def in_a_threaded_step():
        await threaded()

    with TestApp(app) as test, pytest.raises(NoFindings):
        test.submit(name, key="key").result()
