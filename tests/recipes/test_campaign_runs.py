"""Instances, commands that name their run, and a run's failures."""

import asyncio
import csv
import io
from collections import Counter

import pytest
from pydantic import BaseModel, SecretStr

from inturn import App, Context, Fail, Firing, JobNotFound, Page, Refused
from inturn.testing import TestApp
from tests.recipes.sources import counts, numbers


@pytest.fixture
def app():
    return App("school", partitions=2)


def test_instances_run_side_by_side_and_each_is_controlled_alone(app):
    sent, keys = Counter(), set()

    @app.campaign(source=numbers(40), concurrency=2)
    async def remind(ctx: Context, number: int, firing: Firing):
        await asyncio.sleep(1)
        sent[firing.instance] += 1
        keys.add(ctx.idempotency_key)

    with TestApp(app) as test:
        campaign = test.client.campaign("remind")
        for instance in (None, 17, "b/é", "c"):
            test.wait(campaign.run(instance=instance))
        with pytest.raises(Refused, match='instance "17"\\) is already running'):
            test.wait(campaign.run(instance="17"))
        test.advance("5s")
        assert len(sent) == 4
        test.wait(campaign.pause(instance="b/é"))
        test.wait(campaign.cancel(instance="c"))
        test.deploy()
        test.advance("1m")
        states = [(each.instance, each.state) for each in test.wait(campaign.instances())]
        assert states == [("17", "succeeded"), ("b/é", "paused"), ("c", "cancelled")]
        assert [each.instance for each in test.wait(campaign.instances(after="17", limit=1))] == ["b/é"]
        test.wait(campaign.resume(instance="b/é"))
        assert counts(test.wait(campaign.wait(instance="b/é"))) == ("succeeded", 40, 0, 0)
        assert (sent[None], sent["17"], sent["b/é"], len(keys)) == (40, 40, 40, sent.total())
        assert test.wait(campaign.run(instance="c", dry_run=True)).instance == "c"
        assert test.wait(campaign.status(instance="never")).state == "idle"


def test_many_instances_at_once_do_not_swamp_the_source(app):
    busy = peak = 0

    async def source(cursor, size):
        nonlocal busy, peak
        busy, peak = busy + 1, max(peak, busy + 1)
        await asyncio.sleep(1)
        busy -= 1
        return Page([1])

    app.campaign(name="remind", source=source)(lambda item: None)
    with TestApp(app) as test:
        for name in range(40):
            test.put_schedule(name, cron="@daily", campaign="remind")
        test.fire("0")
        test.advance("10s")
        assert [each.sent for each in test.wait(test.client.campaign("remind").instances())] == [1] * 40
    assert peak == 16


@pytest.mark.parametrize("verb", ["pause", "resume", "cancel"])
def test_a_command_for_an_earlier_run_does_not_reach_the_next(app, verb):
    app.campaign(name="remind", source=numbers(3), rate="1/m")(lambda item: None)
    with TestApp(app) as test:
        campaign = test.client.campaign("remind")
        seen = test.run_campaign("remind")
        following = test.wait(campaign.run())
        with pytest.raises(Refused, match=f'nothing was done. That is "{following.id}"'):
            test.wait(getattr(campaign, verb)(run=seen.id))
        assert test.wait(campaign.status()).state == "running"
        assert test.wait(getattr(campaign, verb)(run=following.id)).id == following.id


def test_a_run_that_a_paused_app_holds_has_no_rate_or_time_left(app):
    @app.campaign(source=numbers(1000), concurrency=1, count=lambda: 1000)
    async def remind(number: int):
        await asyncio.sleep(0.5)

    with TestApp(app) as test:
        campaign = test.client.campaign("remind")
        test.wait(campaign.run())
        test.advance("20s")
        assert test.wait(campaign.status()).seconds_left
        test.wait(test.client.pause_app())
        held = test.wait(campaign.status())
        assert (held.app_paused, held.rate, held.seconds_left) == (True, None, None)


class User(BaseModel):
    name: str
    balance: int = -5
    password: SecretStr = SecretStr("hunter2")


def test_failures_are_those_of_one_run_and_their_csv_holds_no_formula_or_secret(app):
    names = ["=1+1", "+49", "-x", "@a", "\t=b", " =c", 'x;"=d', "a\n=e", "\uff1df", "Zoë, Jr."]

    @app.campaign(source=lambda cursor, size: Page([User(name=name) for name in ["fine", *names]]))
    async def remind(user: User, firing: Firing):
        if user.name != "fine":
            raise Fail(f"={firing.args['run']}")

    with TestApp(app) as test:
        with pytest.raises(JobNotFound, match="has never run"):
            test.failures("remind")
        runs = [test.run_campaign("remind", {"run": number}) for number in range(3)]
        test.run_campaign("remind", {"run": "other"}, instance="c17")
        assert Counter(letter.run for letter in test.dead_letters)[runs[1].id] == 10

        latest, oldest = test.failures("remind"), test.failures("remind", run=runs[0].id)
        assert (latest.run, latest.failed, {each.error for each in latest.failures}) == (runs[2].id, 10, {"=2"})
        assert (oldest.failed, [each.item["name"] for each in oldest.failures]) == (None, names)
        assert test.failures("remind", instance="c17").failures[0].error == "=other"

    text = latest.to_csv()
    header, *rows = csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=""))
    assert header == ["position", "item.name", "item.balance", "item.password", "error", "at"]
    assert rows[0][:5] == ["1", "'=1+1", "-5", "**********", "'=2"]
    safe = ["'+49", "'-x", "'@a", "'\t'=b", "' =c", "x;'\"=d", "a\n'=e", "'\uff1df", "Zoë, Jr."]
    assert [row[1] for row in rows[1:]] == safe


def test_a_rollouts_failures_name_its_devices(app):
    @app.job
    async def upgrade(ctx: Context, version: str):
        if ctx.key == "sw-2":
            raise Fail("it does not boot")

    app.rollout("firmware", upgrade, source=numbers(4), key=lambda number: f"sw-{number}")
    with TestApp(app) as test:
        for version in "12":
            test.run_campaign("firmware", {"version": version}, instance="ams")
        found = test.failures("firmware", instance="ams")
    assert [(each.key, each.item, each.error) for each in found.failures] == [
        ("sw-2", {"version": "2"}, "it does not boot")
    ]
    assert found.to_csv().startswith('\ufeff"key","args.version","error","at"\r\n"sw-2","2",')
