"""Submitting a job, and answering one that waits for an approval."""

import re
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, SecretStr

from inturn import Context
from tests.support.signals import PATIENCE, eventually
from tests.watching.browsing import MARKUP_ERROR, answer, asks, button, card, go_to_key, link, notice


class Window(BaseModel):
    day: date
    hours: int = 2


@pytest.mark.usefixtures("certain_answers")
async def test_a_job_is_submitted_from_its_schema_once_and_as_it_was_typed(
    page, open_dashboard, app, workers, client, trail
):
    @app.job
    async def ping():
        pass

    @app.job
    async def upgrade(
        version: str,
        channel: Literal["stable", "beta"],
        password: SecretStr,
        window: Window,
        ports: list[int],
        price: Decimal,
        note: str | None,
        anything,
        force: bool = False,
        tries: int = 3,
    ):
        """Flash a new image."""
        trail.add(
            (
                version,
                channel,
                password.get_secret_value(),
                window,
                ports,
                str(price),
                note,
                repr(anything),
                force,
                tries,
            )
        )

    await workers.start(app)
    await (await client.submit("ping", key="sw-17")).outcome()
    await open_dashboard()
    await link(page, "Submit a job").click()
    await page.get_by_label("Job", exact=True).select_option("upgrade")
    await expect(page.get_by_role("main")).to_contain_text("Flash a new image.")
    await page.get_by_label("channel").select_option("beta")
    await page.get_by_label("force").select_option("true")
    typed = {"Key": "sw-17 ", "version *": "2.10", "password *": "hunter2", "day *": "2030-01-31", "ports *": "1, 2"}
    for label, text in (typed | {"price *": "1.10", "anything *": "2.0", "Meta, as JSON": '{"n": 1}'}).items():
        await page.get_by_role("main").get_by_label(label, exact=True).fill(text)
    await button(page, "Submit").click()
    await expect(notice(page)).to_contain_text('"ports" takes JSON')
    await page.get_by_label("ports").fill(f"[1, {2**53 + 1}]")
    await button(page, "Submit").click()
    await expect(page.get_by_role("dialog")).to_contain_text('"password": "**********"')
    await answer(page, 'This key has had no job lately. Did you mean "sw-17"?', "Go back")
    await page.get_by_role("main").get_by_label("Key").fill("sw-17")

    async def lose_the_answer(route):
        await route.fetch()
        await route.abort()

    await page.route("**/v1/jobs", lose_the_answer, times=1)
    await button(page, "Submit").click()
    await answer(page, 'Submit "upgrade" to key "sw-17"?', "Submit job")
    await expect(notice(page)).to_contain_text("It may have acted")
    await trail.reaches(1)
    await button(page, "Submit").click()
    await answer(page, 'Submit "upgrade" to key "sw-17"?', "Submit job")
    await expect(card(page, "Status")).to_contain_text(re.compile(r'succeeded.*"anything":2\.0.*meta{"n":1}'))
    await (await client.submit("ping", key="sw-17")).outcome()
    window = Window(day=date(2030, 1, 31))
    assert trail == [("2.10", "beta", "hunter2", window, [1, 2**53 + 1], "1.10", None, "2.0", True, 3)]


async def test_an_approval_answers_only_the_wait_that_was_seen_and_relatives_and_state_are_shown(
    page, open_dashboard, app, workers, client, trail
):
    @app.job
    async def upgrade(ctx: Context):
        await ctx.state.set("version", MARKUP_ERROR)
        for _ in range(2):
            trail.add(await ctx.signal("approve"))

    @app.job
    async def upgrade_site(ctx: Context):
        await (await ctx.submit(upgrade, key="sw-1", id="child")).result()

    async def waits_for(number):
        return (status := await client.status("sw-1")).running and status.running.signal_numbers == {"approve": number}

    await workers.start(app)
    parent = await client.submit("upgrade_site", key="ams", id="site")
    await eventually(lambda: waits_for(1))
    await open_dashboard()
    await go_to_key(page, "ams")
    children = page.get_by_role("group", name="Children")
    await expect(children).to_contain_text("0 of 1 child job ended")
    await link(children, "sw-1").click()
    await expect(card(page, "Now")).to_contain_text("parentams / site")
    await expect(card(page, "State").locator("tbody td")).to_have_text(["version", f'"{MARKUP_ERROR}"', "never"])

    await button(page, 'Send "approve"').click()
    await asks(page, 'Send "approve" to job "child" (upgrade) of key "sw-1"?')
    await client.job("sw-1", "child").signal("approve", "by bob")
    await eventually(lambda: waits_for(2))
    await answer(page, "approve", "Send signal")
    await expect(notice(page)).to_contain_text('is not at that wait for "approve"')

    await page.reload()
    await button(page, 'Send "approve"').click()
    await page.get_by_role("textbox", name="Value").fill("by ann")
    await page.keyboard.press("Enter")
    await expect(page.locator("dialog input:invalid")).to_be_visible()
    await page.get_by_role("textbox", name="Value").fill("false")
    await page.keyboard.press("Enter")
    await parent.result(PATIENCE)
    assert trail == ["by bob", False]
