"""Campaigns and schedules on the dashboard."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from inturn import Fail, Page
from tests.support.signals import eventually
from tests.watching.browsing import (
    MARKUP_ERROR,
    MARKUP_KEY,
    answer,
    asks,
    button,
    card,
    go_to,
    look_again,
    notice,
)

pytestmark = pytest.mark.usefixtures("certain_answers")


async def test_a_campaign_is_run_paused_resumed_and_cancelled_and_schedules_are_listed(
    page, open_dashboard, app, workers, client, trail
):
    turns, ended = asyncio.Semaphore(3), []

    async def users(cursor: int | None, size: int, firing) -> Page[int]:
        return Page(list(range(firing.args["users"])), next=None)

    @app.campaign(source=users, concurrency=1, timeout="10m")
    async def remind(user: int):
        trail.add(user)
        await turns.acquire()
        ended.append(user)

    @app.job
    async def backup():
        pass

    async def let_items_end_until(state):
        turns.release()
        return (await client.campaign("remind").status()).state == state

    app.schedule("nightly", backup, cron="30 2 29 2 *", timezone="UTC", key="lab-1")
    await workers.start(app)
    await open_dashboard()
    await go_to(page, "Schedules")
    await expect(page.locator("tbody tr")).to_have_text(
        [re.compile(r"^nightlyin codeactivebackup on lab-130 2 29 2 \*UTCneverin ")]
    )

    await go_to(page, "Campaigns")
    campaign = card(page, "remind")
    await campaign.get_by_label("Arguments").fill("users=1000")
    await button(campaign, "Run").click()
    await expect(page.get_by_text("Arguments are a JSON object")).to_be_visible()
    await campaign.get_by_label("Arguments").fill(f'{{"users": 1000, "list": {2**53 + 1}, "v": 2.0}}')
    await button(campaign, "Run").click()
    await expect(page.get_by_role("dialog")).to_be_visible()
    assert trail == []
    await answer(page, 'Run "remind" now, for 1,000 items, with {"users"', "Run campaign")
    await trail.reaches(4)
    assert repr((await client.campaign("remind").status()).args) == repr({"users": 1000, "list": 2**53 + 1, "v": 2.0})
    await button(campaign, "Pause").click()
    await answer(page, "Pause run", "Pause campaign")
    await expect(button(campaign, "Resume")).to_be_visible()
    await eventually(lambda: let_items_end_until("paused"))
    await expect(campaign).to_contain_text(f"paused{len(trail)} of 1,000")
    await button(campaign, "Resume").click()
    await answer(page, "Resume run", "Resume campaign")
    await expect(button(campaign, "Pause")).to_be_visible()
    # With no item under way, a cancel would end the run at once.
    await eventually(lambda: len(trail) > len(ended))
    await button(campaign, "Cancel").click()
    await answer(page, "That skips", "Cancel campaign")
    await expect(campaign).to_contain_text("stopping")
    await eventually(lambda: let_items_end_until("cancelled"))
    await expect(campaign).to_contain_text(f"{1000 - len(trail)} skipped")
    await expect(campaign).to_contain_text(f"cancelled{len(trail)} of 1,000")
    await expect(campaign.get_by_role("progressbar")).to_have_attribute("value", str(len(trail)))


async def test_the_cancel_dialog_applies_to_the_run_that_was_seen_and_failed_leads_to_its_failures(
    page, open_dashboard, app, workers, client
):
    release = asyncio.Event()

    @app.campaign(source=lambda cursor, size: Page([MARKUP_KEY, "=1+1"]), timeout="10m")
    async def remind(user: str, firing):
        if not firing.args:
            await release.wait()
            release.clear()
        raise Fail(f"no route in {firing.args}")

    await workers.start(app)
    handle = client.campaign("remind")
    await handle.run({"run": 1}, instance="c17")
    await handle.wait(instance="c17")
    await handle.run({"run": 2}, instance="c17")
    await handle.wait(instance="c17")
    seen = await handle.run()
    await open_dashboard()
    await go_to(page, "Campaigns")
    await button(card(page, "remind"), "Cancel").click()
    await eventually(lambda: release.set() or has_ended(handle))
    release.clear()
    await handle.run()
    await answer(page, f"Cancel run {seen.id}", "Cancel campaign")
    await expect(page.get_by_text("so nothing was done")).to_be_visible()
    assert (await handle.status()).state == "running"
    await client.pause_app()
    await look_again(page)
    await expect(card(page, "remind")).to_contain_text("held, as the app is paused")
    await expect(card(page, "remind")).not_to_contain_text(re.compile("a second| left"))
    await client.resume_app()

    await card(page, "remind / c17").get_by_role("link", name="2 failed").click()
    await expect(page.locator("tbody .error")).to_have_text(["no route in {'run': 2}"] * 2)
    async with page.expect_download() as download:
        await button(page, "Download CSV").click()
    assert '"1","\'=1+1"' in (await (await download.value).path()).read_text()
    await page.get_by_role("link", name="Retry or drop them").click()
    await expect(button(page, "Retry all 2")).to_be_visible()
    await eventually(lambda: release.set() or has_ended(handle))


async def has_ended(campaign):
    return not (await campaign.status()).is_active


async def test_a_schedule_is_made_changed_paused_and_deleted_and_a_failing_one_looks_so(
    page, open_dashboard, app, workers, client
):
    @app.job
    async def backup(depth: int, to: str = ""):
        raise Fail(MARKUP_ERROR)

    await workers.start(app)
    await open_dashboard()
    await go_to(page, "Schedules")
    await page.get_by_role("link", name="New schedule").click()
    form = card(page, "New schedule")
    for label, text in {"Name": MARKUP_KEY, "Cron": "* * * * * *", "Job or campaign": "backup"}.items():
        await form.get_by_label(label, exact=True).fill(text)
    await button(form, "Save").click()
    await answer(page, MARKUP_KEY, "Save schedule")
    await expect(page.get_by_text('The argument "depth" is missing')).to_be_visible()
    await form.get_by_label("Arguments").fill('{"depth": 2, "to": "https://example.com/?key=hunter2"}')
    await button(form, "Save").click()
    await answer(page, 'It starts "backup" on key "rack/1 <img', "Save schedule")
    await expect(page.locator("tbody .badge")).to_have_text("failing")
    await expect(page.locator("tbody .error")).to_contain_text(MARKUP_ERROR)

    await button(page, "Pause").click()
    await answer(page, MARKUP_KEY, "Pause schedule")
    await expect(page.locator("tbody .badge")).to_have_text("paused")
    await page.get_by_role("link", name="Edit").click()
    await page.get_by_label("Cron").fill("@yearly")
    await button(page, "Save").click()
    await expect(notice(page)).to_contain_text("Type it again")
    await page.get_by_label("Arguments").fill('{"depth": 2}')
    await button(page, "Save").click()
    await answer(page, "@yearly", "Save schedule")
    await expect(page.locator("tbody tr")).to_contain_text("@yearly")
    (changed,) = await client.schedules()
    assert (changed.name, changed.state, changed.args) == (MARKUP_KEY, "paused", {"depth": 2})
    await button(page, "Delete").click()
    await answer(page, MARKUP_KEY, "Delete schedule")
    await expect(page.get_by_text("The app has no schedules.")).to_be_visible()


async def test_what_somebody_else_has_changed_or_run_meanwhile_is_not_overwritten_deleted_or_run_again(
    page, open_dashboard, app, workers, client, trail
):
    @app.job
    async def backup():
        pass

    @app.campaign(source=lambda cursor, size: Page(["ann"]))
    async def remind(user: str):
        trail.add(user)

    async def is_refused(choice, why):
        await button(page.get_by_role("dialog"), choice).click()
        await expect(notice(page)).to_contain_text(why)

    await workers.start(app)
    await client.put_schedule("nightly", cron="@yearly", job="backup", key="sw-1")
    await open_dashboard()
    await go_to(page, "Schedules")
    await page.get_by_role("link", name="Edit").click()
    await page.get_by_label("Key or instance").fill("sw-3")
    await client.put_schedule("nightly", cron="@yearly", job="backup", key="sw-2")
    await look_again(page)
    await expect(page.locator("tbody tr")).to_contain_text("sw-2")
    await button(page, "Save").click()
    await asks(page, 'on key "sw-3"')
    await is_refused("Save schedule", "has been changed since you looked")

    await button(page, "Delete").click()
    await asks(page, 'on key "sw-2"')
    await client.put_schedule("nightly", cron="@yearly", job="backup", key="sw-4")
    await is_refused("Delete schedule", "has been changed since you looked")
    assert (await client.schedule("nightly")).key == "sw-4"

    await go_to(page, "Campaigns")
    await button(page, "Run").click()
    await asks(page, "for 1 item")
    await client.campaign("remind").run()
    await client.campaign("remind").wait()
    await is_refused("Run campaign", "has had another run since you looked")
    assert trail == ["ann"]
