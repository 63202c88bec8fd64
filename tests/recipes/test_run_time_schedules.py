import asyncio
from collections import Counter
from datetime import UTC, date, datetime

import pytest

from inturn import App, Context, Fail, Firing, InvalidRequest, Page, Refused, ScheduleNotFound
from inturn.admin.resize import resize
from inturn.machine.effects import Effects
from inturn.testing import TestApp
from tests.support.signals import eventually

START = "2030-01-01T00:10:00Z"


@pytest.fixture
def fired():
    return []


@pytest.fixture
def build(fired):
    def build(in_code=None):
        app = App("lab", partitions=2)

        @app.job
        async def report(ctx: Context, day: date | None = None, fail_on: str = ""):
            fired.append((ctx.id, ctx.key, day) if day else ctx.id.removesuffix(":00.000Z"))
            if fail_on and fail_on in ctx.id:
                raise Fail("the disk is full")

        @app.campaign(source=lambda cursor, size, firing: Page([firing.args.get("text")]))
        async def remind(text: str | None, firing: Firing):
            if text == "bad":
                raise Fail("bad template")
            fired.append((firing.instance, firing.at.isoformat(), text))

        if in_code:
            app.schedule("coded", report, cron="@hourly", **in_code)
        return app

    return build


@pytest.fixture
def test(build):
    with TestApp(build({"key": "coded"}), now=START) as test:
        test.pause_schedule("coded")
        yield test


def test_each_fires_in_its_own_zone_with_its_key_and_arguments(test, fired):
    made = test.put_schedule(
        17, cron="0 9 * * *", timezone="asia/shanghai", job="report", args={"day": date(2030, 5, 6)}
    )
    test.put_schedule(
        "é/1", cron="0 9 * * *", job=test.app.jobs["report"].function.with_args(date(2031, 1, 1)), key="k"
    )
    assert (made.name, made.key, made.timezone, made.args) == ("17", "17", "Asia/Shanghai", {"day": "2030-05-06"})
    assert test.fire("17") == made.next == datetime(2030, 1, 1, 1, tzinfo=UTC)
    test.advance("24h")
    assert fired == [
        ("17@2030-01-01T01:00:00.000Z", "17", date(2030, 5, 6)),
        ("é/1@2030-01-01T09:00:00.000Z", "k", date(2031, 1, 1)),
        ("17@2030-01-02T01:00:00.000Z", "17", date(2030, 5, 6)),
    ]
    assert [(each.name, each.in_code) for each in test.schedules()] == [("17", False), ("coded", True), ("é/1", False)]


def test_a_change_a_pause_and_a_delete_hold_through_crashes(test, fired):
    test.put_schedule("s", cron="20 * * * *", job="report")
    test.put_schedule("s", cron="30 * * * *", job="report")
    test.put_schedule("s", cron="20 * * * *", job="report")
    test.crash()
    test.advance("1h")
    assert (test.pause_schedule("s").state, test.schedule("s").next) == ("paused", None)
    assert test.put_schedule("s", cron="40 * * * *", job="report").state == "paused"
    test.crash(down_for="2h")
    test.advance("1h")
    assert test.resume_schedule("s").next == datetime(2030, 1, 1, 4, 40, tzinfo=UTC)
    test.crash(down_for="3h")
    test.advance("1m")
    test.delete_schedule("s")
    test.advance("2d")
    assert fired == ["s@2030-01-01T00:20", "s@2030-01-01T06:40"]
    assert test.wait(test.client.jobs(job="inturn.schedule-timer")).jobs == []
    with pytest.raises(ScheduleNotFound):
        test.resume_schedule("s")


def test_a_firing_that_is_years_away_is_reached(test, fired):
    test.put_schedule("leap", cron="0 0 29 2 *", job="report")
    assert test.fire("leap") == datetime(2032, 2, 29, tzinfo=UTC)
    assert fired == ["leap@2032-02-29T00:00"]


def test_one_in_code_stays_paused_through_a_deploy_and_cannot_be_replaced_or_deleted(test, build, fired):
    test.deploy(build({"key": "other"}))
    test.advance("3h")
    assert (test.schedule("coded").state, fired) == ("paused", [])
    with pytest.raises(Refused, match="Remove it there"):
        test.delete_schedule("coded")
    with pytest.raises(InvalidRequest, match="Change it there"):
        test.put_schedule("coded", cron="@daily", job="report")
    test.resume_schedule("coded")
    test.advance("1h")
    assert fired == ["coded@2030-01-01T04:00"]


def test_a_pause_that_is_asked_for_while_the_app_is_paused_comes_before_the_missed_firing(test, fired):
    test.resume_schedule("coded")
    for name in ("paused", "left"):
        test.put_schedule(name, cron="@hourly", job="report")
    test.wait(test.client.pause_app())
    test.advance("3h")
    assert {each.state for each in test.schedules()} == {"overdue"}
    assert test.pause_schedule("paused").state == test.pause_schedule("coded").state == "paused"
    test.wait(test.client.resume_app())
    test.advance("1s")
    assert fired == ["left@2030-01-01T03:00"]


def test_a_schedule_needs_nothing_from_the_delay_queues(test, fired, monkeypatch):
    send = Effects.send
    monkeypatch.setattr(Effects, "send", lambda self, message: message.to == "delay" or send(self, message))
    test.put_schedule("s", cron="@hourly", job="report")
    test.advance("1h")
    test.crash()
    test.advance("1h")
    assert (fired, test.schedule("s").state) == (["s@2030-01-01T01:00", "s@2030-01-01T02:00"], "active")


def test_resume_sets_a_timer_again_that_was_cancelled(test, fired):
    test.put_schedule("s", cron="@hourly", job="report")
    test.advance("1s")
    (timer,) = test.wait(test.client.jobs(job="inturn.schedule-timer")).jobs
    test.job(timer.key, timer.id).cancel()
    test.advance("2h")
    assert "resume it" in test.schedule("s").problem
    test.resume_schedule("s")
    test.advance("1h")
    assert (fired, test.schedule("s").state) == (["s@2030-01-01T02:00", "s@2030-01-01T03:00"], "active")


def test_schedules_of_one_campaign_run_as_instances_side_by_side_in_their_zones(test, fired):
    test.put_schedule("paris", cron="0 9 * * *", timezone="Europe/Paris", campaign="remind", args={"text": "Bonjour"})
    test.put_schedule("athens", cron="0 10 * * *", timezone="Europe/Athens", campaign="remind", instance=7)
    test.fire("paris")
    test.advance("10s")
    assert set(fired) == {("7", "2030-01-01T10:00:00+02:00", None), ("paris", "2030-01-01T09:00:00+01:00", "Bonjour")}
    status = test.schedule("athens")
    assert (status.campaign, status.instance) == ("remind", "7")
    assert test.wait(test.client.campaign("remind").status(instance=7)).id == status.last_id


def test_a_schedule_is_failing_until_a_firing_succeeds_however_long_ago_it_failed(build):
    args = {"fail_on": "-01T"}
    with TestApp(build({"args": args}), now="2030-01-01T21:30:00Z") as test:
        test.put_schedule("made", cron="0 22 * * *", job="report", args=args)
        test.put_schedule("monthly", cron="0 22 1 * *", campaign="remind", args={"text": "bad"})
        test.advance("2h")
        assert [(each.state, each.failures) for each in test.schedules()] == [("failing", n) for n in (2, 1, 1)]
        assert "2 in a row. the disk is full" in test.schedule("coded").problem
        test.advance("3d")
        assert [each.state for each in test.schedules()] == ["active", "active", "failing"]
        assert "bad template" in test.schedule("monthly").problem


@pytest.mark.parametrize(
    ("options", "field", "cause"),
    [
        ({"name": "x" * 101}, "name", "1 to 100 bytes"),
        ({"name": "trailing "}, "name", "no space at either end"),
        ({"cron": "0 25 * * *"}, "cron", "not a valid hour"),
        ({"timezone": "Paris"}, "timezone", 'Did you mean "Europe/Paris"'),
        ({"expires": "soon"}, "expires", "not a duration"),
        ({"job": "reprot"}, "job", 'Did you mean "report"'),
        ({"job": "inturn.calendar"}, "job", "kept for inturn"),
        ({"job": None}, "job", "either"),
        ({"campaign": "remind"}, "job", "either"),
        ({"instance": "a"}, "instance", "Only a campaign"),
        ({"args": {"dya": 1}}, "args.dya", 'Did you mean "day"'),
        ({"args": {"fail_on": "x" * 70_000}}, "args", "the limit is 65,536"),
        ({"job": None, "campaign": "remnid"}, "campaign", 'Did you mean "remind"'),
        ({"job": None, "campaign": "remind", "key": "k"}, "key", '"instance"'),
    ],
)
def test_a_mistake_is_refused_with_its_cause_and_leaves_nothing(test, options, field, cause):
    with pytest.raises(InvalidRequest, match=cause) as refusal:
        test.put_schedule(**{"name": "s", "cron": "@daily", "job": "report"} | options)
    assert (refusal.value.field, len(test.schedules()), test.dead_letters) == (field, 1, [])


def test_a_full_partition_refuses_another(build, monkeypatch):
    with TestApp(build(), now=START) as test:
        monkeypatch.setattr("inturn.machine.scheduler.MAX_MEMOS", 0)
        with pytest.raises(Refused, match="Use more partitions"):
            test.put_schedule("s", cron="@daily", job="report")
        assert test.wait(test.client.jobs(job="inturn.schedule-timer")).jobs == []


def test_many_are_listed_in_pages_run_nothing_while_idle_and_fire_once_each(test, fired, monkeypatch):
    monkeypatch.setattr("inturn.machine.views._LISTED_MEMO_BYTES", 10_000)
    names = [f"c{number:03}" for number in range(300)]

    async def put_all():
        await asyncio.gather(*(test.client.put_schedule(name, cron="0 6 * * *", job="report") for name in names))

    test.wait(put_all())
    assert [each.name for each in test.schedules()] == [*names, "coded"]
    assert [each.name for each in test.schedules(after="c249", limit=51)] == [*names[250:], "coded"]
    assert [each.name for each in test.schedules(prefix="c1", after="c1", limit=70)] == names[100:170]

    test.advance("2h")
    before = test._harness._worker.context.ended.total()
    test.advance("3h")
    assert test._harness._worker.context.ended.total() == before > 300
    assert not any(any(each.jobs.values()) for each in test.wait(test.client.partitions()))
    test.advance_to("2030-01-01T05:59:59.999Z")
    test.crash(down_for="1ms")
    test.advance("1h")
    assert Counter(fired) == {f"{name}@2030-01-01T06:00": 1 for name in names}


@pytest.mark.partitions(1)
async def test_schedules_and_instances_go_on_after_a_resize(broker, app, workers, client, trail):
    def build(partitions):
        code = App(app.name, partitions=partitions)

        @code.job
        async def note(ctx: Context):
            trail.add((partitions, ctx.key, ctx.id))

        code.campaign(name="remind", source=lambda cursor, size: Page([1]))(lambda item: None)
        return code

    worker = await workers.start(build(1))
    for name in "abcd":
        await client.put_schedule(name, cron="* * * * * *", job="note")
    await client.pause_schedule("d")
    run = await client.campaign("remind").run(instance="c17")
    await client.campaign("remind").wait(instance="c17")
    await workers.stop(worker)
    await resize(app.name, 3, broker.url, settle=0)
    await workers.start(build(3))

    await eventually(lambda: {key for partitions, key, _ in trail if partitions == 3} >= set("abc"))
    assert len({job_id for *_, job_id in trail}) == len(trail)
    assert [each.state for each in await client.schedules()] == ["active"] * 3 + ["paused"]
    assert [each.id for each in await client.campaign("remind").instances()] == [run.id]
