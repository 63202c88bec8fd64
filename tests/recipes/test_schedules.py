import asyncio
from datetime import UTC, datetime

import pytest

from inturn import App, Client, Context, Firing, Page
from inturn.admin.schedules import check_schedules
from inturn.cli.jobs.app_view import read_app_status
from inturn.wire.times import to_instant, wall_clock
from inturn.worker import Settings, Worker
from tests.support.signals import PATIENCE, eventually


class Deployment:
    """Workers that share a clock which the test sets."""

    def __init__(self, url):
        self._url = url
        self._offset = 0
        self._tasks = {}

    def clock(self):
        return wall_clock() + self._offset

    def set_clock(self, time):
        self._offset = to_instant(time) - wall_clock()

    async def start(self, app):
        # A short lease makes partitions look at their timers soon after the clock has jumped.
        worker = Worker(app, self._url, Settings(lease="10s"), clock=self.clock)
        self._tasks[worker] = asyncio.create_task(worker.run())
        await asyncio.wait_for(worker.balanced(), PATIENCE)
        return worker

    async def stop(self, *workers):
        for worker in workers or list(self._tasks):
            worker.stop()
            await self._tasks.pop(worker)


@pytest.fixture
async def deployment(broker, app):
    yield (started := Deployment(broker.url))
    await started.stop()


@pytest.fixture
def version(app, trail):
    """`version(name=cron, ...)` is the app's code with those schedules. Firings go to the trail."""

    def build(timezone="UTC", **schedules):
        code = App(app.name, partitions=app.partitions)

        @code.job
        async def note(ctx: Context):
            trail.add(ctx.id.removesuffix(":00.000Z"))

        for name, cron in schedules.items():
            code.schedule(name, note, cron=cron, timezone=timezone, key="all")
        return code

    return build


async def listed(client, **next_firings):
    """Wait until just these schedules are listed, and all that they have fired has run."""

    async def matches():
        found = {each.name: f"{each.next:%d %H:%M}" for each in await client.schedules()}
        return found == next_firings and (await client.status("all")).state == "idle"

    await eventually(matches)


async def test_each_firing_happens_once_however_many_workers_run(app, workers, client, trail):
    @app.job
    async def report(ctx: Context, depth: int):
        trail.add((ctx.id, ctx.key, depth, wall_clock()))

    app.schedule("often", report, cron="* * * * * *", args={"depth": 2})
    first, _, _ = await asyncio.gather(*(workers.start(app) for _ in range(3)))
    await trail.reaches(2)
    await workers.stop(first)
    await trail.reaches(len(trail) + 2)

    ids = [entry[0] for entry in trail]
    assert ids == sorted(set(ids))
    for job_id, key, depth, ran in trail:
        assert (key, depth) == ("often", 2)
        assert ran >= to_instant(job_id.removeprefix("often@"))
    (status,) = await client.schedules()
    assert (status.name, status.job, (status.next - status.last).total_seconds()) == ("often", "report", 1)


async def test_after_downtime_only_the_latest_firing_runs_and_none_ever_again(deployment, version, client, trail):
    app = version(backup="0 2 * * MON,FRI")
    for now, next_firing in [
        ("2030-01-01T12:00Z", "04 02:00"),
        ("2030-01-18T12:00Z", "21 02:00"),
        ("2030-01-20T12:00Z", "21 02:00"),
        ("2030-01-17T12:00Z", "21 02:00"),
    ]:
        await deployment.stop()
        deployment.set_clock(now)
        await deployment.start(app)
        await listed(client, backup=next_firing)
    deployment.set_clock("2030-01-21T02:00Z")
    await trail.reaches(2)
    assert trail == ["backup@2030-01-18T02:00", "backup@2030-01-21T02:00"]
    assert (await client.schedules())[0].last == datetime(2030, 1, 21, 2, tzinfo=UTC)


async def test_a_firing_happens_once_when_clocks_change_and_survives_a_lost_alarm(deployment, version, client, trail):
    deployment.set_clock("2030-03-31T00:00Z")
    await deployment.start(version("Europe/Paris", night="30 2 * * *"))
    await listed(client, night="31 01:00")
    deployment.set_clock("2030-03-31T01:00Z")
    await listed(client, night="01 00:30")

    deployment.set_clock("2030-10-27T00:30Z")
    await listed(client, night="28 01:30")
    deployment.set_clock("2030-10-27T01:30Z")

    async def alarms():
        found = (await client.jobs(job="inturn.alarm", state="waiting")).jobs
        return len(found) >= 2 and found

    for alarm in (await eventually(alarms))[:-1]:
        await client.job(alarm.key, alarm.id).cancel()
    deployment.set_clock("2030-10-28T01:30Z")
    await trail.reaches(3)
    assert trail == ["night@2030-03-31T01:00", "night@2030-10-27T00:30", "night@2030-10-28T01:30"]


async def test_a_rolling_deploy_changes_schedules_once_and_a_rollback_restores_them(deployment, version, client, trail):
    old = version(kept="0 * * * *", moved="10 * * * *", removed="20 * * * *")
    new = version(kept="0 * * * *", moved="40 * * * *")
    deployment.set_clock("2030-01-01T00:45Z")
    await deployment.start(old)
    await listed(client, kept="01 01:00", moved="01 01:10", removed="01 01:20")

    canary = await deployment.start(new)
    await listed(client, kept="01 01:00", moved="01 01:40")
    # An old worker that restarts in mid-deploy does not bring the old schedules back.
    await deployment.start(old)
    deployment.set_clock("2030-01-01T01:45Z")
    await listed(client, kept="01 02:00", moved="01 02:40")

    await deployment.stop(canary)
    await listed(client, kept="01 02:00", moved="01 02:10", removed="01 02:20")

    await deployment.stop()
    deployment.set_clock("2030-01-05T00:00Z")
    await deployment.start(version())
    await listed(client)
    assert trail == ["kept@2030-01-01T01:00", "moved@2030-01-01T01:40"]


async def test_of_the_firings_during_a_long_run_only_the_latest_follows_it(app, deployment, client, trail):
    release = asyncio.Event()

    @app.campaign(source=lambda cursor, size, firing: Page([firing.at.hour]), cron="@hourly", timezone="Asia/Shanghai")
    async def remind(hour: int, firing: Firing):
        trail.add(hour)
        await release.wait()

    deployment.set_clock("2030-01-01T00:30Z")
    await deployment.start(app)
    await listed(client, remind="01 01:00")
    for hour in (1, 2, 3):
        deployment.set_clock(f"2030-01-01T0{hour}:00Z")
        await listed(client, remind=f"01 0{hour + 1}:00")
        await trail.reaches(1)
    release.set()
    await trail.reaches(2)
    assert (await client.campaign("remind").wait("60s")).id == "2030-01-01T03:00:00.000Z"
    assert trail == [9, 11]


async def test_a_schedule_that_a_fast_clock_has_held_says_so_and_resume_starts_it_from_now(
    broker, app, deployment, version, trail
):
    code = version(often="*/10 * * * *")
    deployment.set_clock("2030-01-01T00:05Z")
    await deployment.start(code)
    async with Client(app.name, broker.url, clock=deployment.clock) as client:
        await listed(client, often="01 00:10")
        deployment.set_clock("2030-01-01T01:05Z")
        await listed(client, often="01 01:10")
        deployment.set_clock("2030-01-01T00:06Z")

        (held,) = (await read_app_status(client)).schedules
        assert (held.state, held.next) == ("held", datetime(2030, 1, 1, 1, 10, tzinfo=UTC))
        assert "clock was ahead, and the firings up to 2030-01-01T01:00" in held.problem
        (finding,) = await check_schedules(client, all_owned=True)
        assert (finding.level, held.problem in finding.message) == ("warning", True)

        assert (await client.resume_schedule("often")).state == "active"
        deployment.set_clock("2030-01-01T00:10Z")
        await trail.reaches(2)
    assert trail == ["often@2030-01-01T01:00", "often@2030-01-01T00:10"]
