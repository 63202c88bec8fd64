"""Each action names its target, and applies only to what the operator saw."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.async_api import expect

from inturn import Context, Fail, Retry
from tests.support.diverging import Diverging
from tests.support.signals import PATIENCE, eventually, reaches
from tests.watching.browsing import (
    MARKUP_ERROR,
    MARKUP_KEY,
    answer,
    asks,
    button,
    card,
    go_to,
    go_to_key,
    link,
    notice,
    row,
)


@pytest.fixture
async def failed(app, workers, client, trail):
    """`await failed(*keys)` has a job "up" fail on each key and pause it, with another job behind it."""

    @app.job(on_failure="pause")
    async def upgrade(ctx: Context):
        trail.add(f"upgrade {ctx.key}")
        raise Fail("no space")

    @app.job
    async def reboot(ctx: Context):
        trail.add(f"reboot {ctx.key}")

    async def fail(*keys):
        for key in keys:
            await (await client.submit("upgrade", key=key, id="up")).outcome()
            await reaches(await client.submit("reboot", key=key), "queued")
        trail.clear()

    await workers.start(app)
    return fail


async def second_click(page, target):
    """The second half of a double click, on something that has come under the pointer."""
    await target.hover()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)


async def test_a_double_click_acts_once_and_only_after_its_question_and_the_focus_stays_near(
    page, open_dashboard, failed, client, trail
):
    await failed("sw-1", "sw-2")
    await client.pause("sw-3")
    await client.pause("sw-4")
    await open_dashboard()
    stuck, dialog = card(page, "Stuck keys"), page.get_by_role("dialog")

    await button(row(stuck, "sw-3"), "Resume key").dblclick()
    await asks(page, 'Resume key "sw-3"?')
    await second_click(page, button(dialog, "Resume key"))
    await expect(dialog).to_be_visible()
    assert (await client.status("sw-3")).paused
    await button(dialog, "Resume key").click()
    await expect(row(stuck, "sw-3")).to_have_count(0)
    await expect(stuck.locator("tbody")).to_be_focused()
    await second_click(page, button(row(stuck, "sw-4"), "Resume key"))
    await expect(dialog).to_be_hidden()

    await go_to(page, "Jobs")
    await page.get_by_label("State").select_option("failed")
    await button(page, "Search").click()
    await button(row(page, "sw-1"), "Retry").dblclick()
    await answer(page, 'Retry job "up" (upgrade) of key "sw-1"?', "Retry")
    await trail.has("upgrade sw-1")

    await go_to_key(page, "sw-2")
    await button(page, "Skip and resume").click()
    await answer(page, 'Skip job "up" (upgrade) of key "sw-2", and resume the key? That job failed', "Skip and resume")
    await trail.has("reboot sw-2")
    await button(page, "Pause key").dblclick()
    await answer(page, 'Pause key "sw-2"?', "Pause key")
    await second_click(page, button(page, "Resume key"))
    await expect(notice(page)).to_contain_text('Paused key "sw-2"')
    await expect(dialog).to_be_hidden()
    assert [key.key for key in (await client.stuck_keys()).keys] == ["sw-1", "sw-2", "sw-4"]
    assert trail == ["upgrade sw-1", "reboot sw-2"]

    await button(page, "Sign out").click()
    await expect(notice(page)).to_be_empty()
    assert "sw-2" not in await page.content()


async def test_a_resume_or_retry_is_refused_once_the_job_has_failed_anew(page, open_dashboard, failed, client, trail):
    async def fail_anew():
        await (await client.retry("sw-1", "up")).outcome()

    await failed("sw-1")
    await open_dashboard()
    stuck = card(page, "Stuck keys")
    await button(stuck, "Skip and resume").click()
    await asks(page, "1 queued job may then begin.no space")
    await fail_anew()
    await answer(page, 'job "up" (upgrade) of key "sw-1"', "Skip and resume")
    await expect(notice(page)).to_contain_text('stays paused, because job "up" failed since you looked')

    await button(stuck, "Retry").click()
    await asks(page, "It starts over")
    await fail_anew()
    await answer(page, 'Retry job "up"', "Retry")
    await expect(notice(page)).to_contain_text("retried the job since you looked")
    assert trail == ["upgrade sw-1"] * 2

    await go_to_key(page, "sw-1")
    await button(card(page, "Paused by"), "Retry").click()
    await answer(page, 'Retry job "up"', "Retry")
    await trail.reaches(3)
    await button(page, "Skip and resume").click()
    await asks(page, "Skip job")
    await eventually(lambda: is_paused(client, "sw-1"))
    await client.resume("sw-1")
    await answer(page, "Skip job", "Skip and resume")
    await expect(notice(page)).to_contain_text("is no longer paused")


async def test_a_retry_is_refused_once_the_job_was_skipped_and_then_says_what_has_run_since(
    page, open_dashboard, failed, client, trail
):
    await failed("sw-1")
    await open_dashboard()
    await button(card(page, "Stuck keys"), "Retry").click()
    await asks(page, "It starts over.no space")
    await client.resume("sw-1")
    await trail.has("reboot sw-1")
    await answer(page, 'Retry job "up"', "Retry")
    await expect(notice(page)).to_contain_text("somebody has resumed the key")
    assert (await client.dead_letters()).total == 1

    await go_to_key(page, "sw-1")
    await button(card(page, "Finished"), "Retry").click()
    await asks(page, "The key has gone on since, so it would run after job")
    await client.drop_dead(key="sw-1")
    await answer(page, "(reboot)", "Retry")
    await expect(notice(page)).to_contain_text("it can only be submitted anew")
    assert trail == ["reboot sw-1"]


async def is_paused(client, key):
    return (await client.status(key)).paused


@pytest.mark.usefixtures("certain_answers")
async def test_an_unknown_key_says_so_and_suggests_near_ones(page, open_dashboard, failed, client):
    await failed("dev-0006")
    await open_dashboard()
    await go_to_key(page, "dev-0006 ")
    await expect(page.get_by_role("heading", level=1)).to_have_text('"dev-0006 "')
    await expect(card(page, "Unknown key")).to_contain_text("Did you mean:dev-0006")
    await expect(button(page, "Pause key")).to_have_count(0)
    await button(page, "Pause as a new key").click()
    await answer(page, "is unknown. Pause it ahead of its first job?", "Pause as a new key")
    await expect(button(page, "Resume key")).to_be_visible()
    assert await is_paused(client, "dev-0006 ")
    await link(card(page, "Unknown key"), "dev-0006").click()
    await expect(card(page, "Paused by")).to_contain_text("no space")


async def test_a_job_that_was_seen_queued_is_not_interrupted(page, open_dashboard, app, workers, client):
    @app.job
    async def upgrade(ctx: Context):
        await ctx.sleep("1h")

    await workers.start(app)
    await client.pause("sw-1")
    job = await client.submit("upgrade", key="sw-1")
    await open_dashboard()
    await go_to_key(page, "sw-1")
    await button(page, "Cancel").click()
    await asks(page, "It has not begun")
    await client.resume("sw-1")
    await reaches(job, "waiting")
    await answer(page, job.id, "Cancel job")
    await expect(notice(page)).to_contain_text("has begun, so it was not cancelled")
    assert not (await job.status()).cancelling


async def has_unfinished(client, count):
    return len((await client.jobs()).jobs) == count


async def test_an_operator_finds_a_stuck_key_and_gets_it_going(page, open_dashboard, app, workers, client, trail):
    @app.step
    async def drain():
        pass

    @app.step(retry=Retry(backoff="1h", max_backoff="1h"))
    async def flash():
        raise OSError(MARKUP_ERROR)

    @app.job
    async def upgrade():
        await drain()
        await flash()

    @app.job
    async def ping(ctx: Context):
        trail.add(ctx.id)
        return 2**53 + 1

    worker = await workers.start(app)
    stuck = await client.submit("upgrade", key=MARKUP_KEY, id="first")
    behind = await client.submit("ping", key=MARKUP_KEY, id="second")
    await reaches(stuck, "retrying")
    await open_dashboard()
    assert "token" not in page.url
    await expect(card(page, "Workers")).to_contain_text(worker.id)
    await expect(card(page, "Partitions").get_by_role("listitem")).to_have_count(2)
    await expect(card(page, "Backlog")).to_contain_text("queued 1running 0retrying 1")
    await expect(card(page, "Retrying")).to_contain_text(MARKUP_ERROR)

    await card(page, "Stuck keys").get_by_role("link", name=MARKUP_KEY).click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP_KEY)
    await expect(page.get_by_role("main")).to_contain_text('Job "first" (upgrade) holds the key and is retrying')
    await expect(card(page, "Now").get_by_label("Steps")).to_contain_text(re.compile("drain done.*flash retrying"))
    await expect(card(page, "Now")).to_contain_text(MARKUP_ERROR)
    assert await page.locator("main img, main script, .error b").count() == 0

    await button(page, "Pause key").click()
    await answer(page, MARKUP_KEY, "Pause key")
    await expect(button(page, "Resume key")).to_be_visible()
    await button(card(page, "Now"), "Cancel").click()
    await answer(page, 'Cancel job "first"', "Cancel job")
    await expect(card(page, "Finished")).to_contain_text("cancelled")
    assert (await behind.status()).state == "queued"
    await button(page, "Resume key").click()
    await answer(page, "1 queued job may then begin", "Resume key")
    await expect(card(page, "Finished").locator("pre")).to_have_text(str(2**53 + 1))

    await go_to(page, "Overview")
    await button(page, "Pause app").click()
    await answer(page, "Pause all of", "Pause app")
    await expect(page.get_by_role("status")).to_contain_text("The app is paused.")
    await client.submit_many({"job": "ping", "key": f"k{n:02}", "id": f"held-{n}"} for n in range(51))
    await eventually(lambda: has_unfinished(client, 51))
    await go_to(page, "Jobs")
    await page.get_by_label("State").select_option("queued")
    await button(page, "Search").click()
    await page.wait_for_url(re.compile("state=queued"))
    await page.get_by_role("link", name="Next page").click()
    await expect(page.locator("tbody tr")).to_have_text([re.compile("^k50pingheld-50queued.*the app is paused")])
    await button(page, "Resume app").click()
    await answer(page, "Resume all of", "Resume app")
    await trail.has("held-50")

    # The address of this key's pause would be that of the whole app's.
    await page.keyboard.press("/")
    await page.keyboard.type("..\n")
    await expect(page.get_by_role("main")).to_contain_text("Use the command line")


async def test_a_diverged_job_shows_its_whole_error_and_each_way_out_asks_first(
    page, open_dashboard, app, workers, client
):
    diverging = Diverging(app, workers, client)
    forced, accepted, replayed = await diverging.jobs(MARKUP_KEY, "sw-2", "sw-3")
    status = await accepted.status()
    await open_dashboard()
    await expect(page.get_by_role("status")).to_contain_text("Diverged: 3 jobs.")
    await expect(card(page, "Stuck keys")).to_contain_text(MARKUP_KEY)

    def row_of(job):
        return row(card(page, "Diverged"), job.key)

    await expect(row_of(accepted)).to_contain_text(status.error)
    await button(row_of(forced), "Cancel by force").click()
    await answer(page, f'job "j0" (upgrade) of key "{MARKUP_KEY}" by force? None of its cleanup', "Go back")
    assert (await forced.status()).diverged
    await button(row_of(forced), "Cancel by force").click()
    await answer(page, "the key will be paused", "Cancel by force")
    assert ((await forced.outcome(PATIENCE)).state, diverging.steps) == ("cancelled", [])
    await expect(button(card(page, "Stuck keys"), "Skip and resume")).to_be_visible()

    await button(row_of(accepted), "Accept").click()
    async with page.expect_request(lambda request: request.method == "POST") as sent:
        await answer(page, status.error, "Accept mismatch")
    assert parse_qs(urlsplit((await sent.value).url).query) == {"accept": ["true"], "mismatch": [status.mismatch]}
    await accepted.result(PATIENCE)

    await row_of(replayed).get_by_role("link").click()
    await expect(card(page, "Now").get_by_text("diverged", exact=True)).to_be_visible()
    await button(page, "Replay now").click()
    diverging.roll_back()
    await answer(page, 'Replay job "j2" (upgrade) of key "sw-3"', "Replay now")
    # Sooner than it would be replayed by itself.
    await replayed.result(20)
    await expect(page.get_by_text("Diverged: ")).to_have_count(0)


async def test_a_job_that_has_recovered_from_diverging_is_not_cancelled_by_force(
    page, open_dashboard, app, workers, client
):
    version = "1"

    @app.step
    async def flash(version: str):
        pass

    @app.job
    async def upgrade(ctx: Context):
        await flash(version)
        await ctx.signal("go")
        await ctx.sleep("1h")

    async def has_diverged():
        return (await job.status()).diverged

    worker = await workers.start(app)
    job = await client.submit("upgrade", key="sw-1")
    await reaches(job, "waiting")
    await workers.stop(worker)
    version = "2"
    await workers.start(app)
    await job.signal("go")
    await eventually(has_diverged)
    await open_dashboard()
    await button(page, "Cancel by force").click()
    await asks(page, "by force?")
    version = "1"
    await client.retry("sw-1", job.id)
    await reaches(job, "waiting")
    await answer(page, "by force?", "Cancel by force")
    await expect(notice(page)).to_contain_text("is no longer diverged, so it was not cancelled")
    assert (await job.status()).state == "waiting"
