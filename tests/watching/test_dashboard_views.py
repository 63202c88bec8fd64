"""What the dashboard shows of jobs, keys, limits, tenants and the archive, and what it says is left out."""

import asyncio
import re
from hashlib import sha256

from playwright.async_api import expect
from pydantic import SecretStr

import inturn
from inturn import Context, Fail, Retry
from tests.support.archive import archived
from tests.support.commands import run_beside
from tests.support.signals import reaches
from tests.watching.browsing import (
    MARKUP_ERROR,
    MARKUP_KEY,
    answer,
    button,
    card,
    go_to,
    go_to_key,
    link,
    look_again,
)


async def test_a_step_that_keeps_timing_out_stays_stuck_and_500_paused_keys_are_all_counted(
    page, open_dashboard, app, workers, client, trail
):
    @app.step(retry=Retry(backoff="200ms"))
    async def flash():
        trail.add("flash")
        if len(trail) < 3:
            raise TimeoutError("the switch is silent")
        inturn.current().progress("42% written")
        await asyncio.Event().wait()

    @app.job
    async def upgrade():
        await flash()

    await workers.start(app)
    job = await client.submit("upgrade", key="a-switch")
    await trail.reaches(3)
    await open_dashboard()
    assert (await job.status()).state == "running"
    await expect(card(page, "Stuck keys")).to_contain_text('is running, at attempt 3 of step "flash"')
    await go_to_key(page, "a-switch")
    await expect(card(page, "Now")).to_contain_text("step flash · 42% written · attempt 3")

    await asyncio.gather(*(client.pause(f"sw-{n:03}", new=True) for n in range(500)))
    await go_to(page, "Overview")
    await look_again(page)
    await expect(page.get_by_role("link", name="Paused keys")).to_have_text("Paused keys500")
    await link(page, "8 of 501: see all").click()
    await expect(card(page, "By key")).to_contain_text("501 keys")
    await link(page, "Next page").click()
    await expect(page.locator("tbody tr").first).to_contain_text("sw-049")


async def test_what_is_cut_says_so_and_a_paused_key_keeps_its_failed_job(
    page, open_dashboard, app, workers, client, trail, monkeypatch
):
    @app.step
    async def write(block: int):
        pass

    @app.job
    async def flash(image: str = "", blocks: int = 0):
        for block in range(blocks):
            await write(block)
        return "r" * 30 * blocks or None

    @app.job(on_failure="pause")
    async def upgrade():
        trail.add("upgrade")
        raise Fail("no space")

    await workers.start(app)
    await client.submit_many({"job": "flash", "key": "sw-1"} for _ in range(104))
    await (await client.submit("flash", key="sw-1", id="big", args={"image": "x" * 2000, "blocks": 52})).outcome()
    await open_dashboard()
    await go_to_key(page, "sw-1")
    finished = card(page, "Finished")
    await expect(finished).to_contain_text("The last 100 of 105")
    await expect(finished).to_contain_text("The last 50 of 52 steps")
    await expect(finished).to_contain_text('{"blocks":52}Too long to show here: image.')
    await expect(finished).to_contain_text("Too long to show here: a result of 1,562 characters.")
    await link(finished, "Open the job").last.click()
    await expect(card(page, "Status").locator("pre")).to_have_text(f'"{"r" * 1560}"')

    await (await client.submit("upgrade", key="sw-2", id="up")).outcome()
    monkeypatch.setattr("inturn.machine.state.recent.KEPT_RESULT_BYTES", 1000)
    await asyncio.gather(
        *[each.outcome() for each in await client.submit_many({"job": "flash", "key": n} for n in range(40))]
    )
    await go_to_key(page, "sw-2")
    await button(card(page, "Paused by"), "Retry").click()
    await answer(page, "It starts over.no space", "Retry")
    await trail.reaches(2)


async def test_limits_show_their_holders_and_tenants_their_jobs(page, open_dashboard, app, workers, client, broker):
    rack = app.limit("rack", concurrency=1, by="rack")

    @app.job(limits=[rack])
    async def upgrade(ctx: Context, rack: str):
        await ctx.sleep("1h")

    @app.job
    async def ping():
        pass

    await workers.start(app)
    await reaches(await client.submit("upgrade", key="sw-1", args={"rack": "r7"}, tenant=MARKUP_KEY), "waiting")
    for key, tenant in (("sw-2", "acme"), ("sw-3", "acme"), ("sw-4", None)):
        await reaches(await client.submit("upgrade", key=key, args={"rack": "r7"}, tenant=tenant), "queued")
    for tenant in ("acme", "other"):
        await reaches(await client.submit("ping", key=f"later-{tenant}", tenant=tenant, delay="1h"), "scheduled")
        await (await client.submit("ping", key=f"done-{tenant}", tenant=tenant)).outcome()
    await open_dashboard()
    await go_to(page, "Limits")
    await expect(page.locator("tbody td")).to_have_text(
        ["rack", "r7", "1 of 1 held", "sw-1 upgrade", re.compile(r"^(sw-[234] upgrade){3}$")]
    )

    await go_to(page, "Tenants")
    await expect(page.locator("tbody tr")).to_have_text(["acme2000", "no tenant1000", f"{MARKUP_KEY}0010"])
    await link(page, "acme").click()
    await expect(page.locator("tbody td:first-child")).to_have_text(["later-acme", "sw-2", "sw-3"])
    await page.get_by_label("State").select_option("succeeded")
    await button(page, "Search").click()
    await expect(page.locator("tbody td:first-child")).to_have_text(["done-acme"])
    shown = await run_beside("tenants", "--limit", "1", "--app", app.name, "--url", broker.url)
    assert shown.out.splitlines()[-1].split() == ["acme", "2", "0", "0", "0"]
    assert "1 of 3 tenants" in shown.err


async def test_the_history_says_what_was_done_to_a_key_with_what_and_by_whom(
    page, serve_api, app, workers, client, tmp_path, monkeypatch
):
    @app.step
    async def flash(version: str):
        if version == "bad":
            raise Fail(MARKUP_ERROR)

    @app.job
    async def upgrade(version: str, password: SecretStr):
        await flash(version)

    rights = ["read", "submit", "operate", "payloads"]
    (tmp_path / "tokens.toml").write_text(f"[ann]\nsha256 = '{sha256(b'ann').hexdigest()}'\nrights = {rights}")
    monkeypatch.setenv("INTURN_TOKENS_FILE", str(tmp_path / "tokens.toml"))
    monkeypatch.setenv("INTURN_HISTORY_URL", f"sqlite:///{tmp_path}/history.db")
    worker = await workers.start(app)
    address = await serve_api(app)
    await client.submit("upgrade", key="sw-18", args={"version": "1", "password": "hunter2"})
    order = {"job": "upgrade", "key": "sw-17", "id": "chg", "tenant": "acme", "meta": {"ticket": "CHG-4711"}}
    order["args"] = {"version": "bad", "password": "hunter2"}
    await page.request.post(f"{address}/v1/jobs?wait=30s", data=order, headers={"authorization": "Bearer ann"})
    labels = 'arguments{"version":"bad","password":"**********"}meta{"ticket":"CHG-4711"}tenantacmesubmitted byann'
    await page.goto(f"{address}/#token=ann")
    await go_to_key(page, "sw-17")
    await expect(card(page, "Finished")).to_contain_text(labels)
    await button(page, "Pause key").click()
    await answer(page, "sw-17", "Pause key")
    await archived(client.history, 2)
    await archived(client.actions, 1)

    await go_to(page, "History")
    await workers.stop(worker)
    await expect(page.locator("tbody tr")).to_have_count(2)
    await page.get_by_label("Since").fill("last week")
    await page.keyboard.press("Enter")
    await expect(page.locator("main > .error")).to_contain_text("since")
    await page.get_by_label("Since").fill("2030-02-30")
    await page.keyboard.press("Enter")
    await expect(page.locator("main > .error")).to_contain_text("2030-02-30")
    session = await page.context.new_cdp_session(page)
    await session.send("Emulation.setTimezoneOverride", {"timezoneId": "America/St_Johns"})
    await page.get_by_label("Since").fill("2999-01-31 09:00")
    await page.locator("main [name=key]").fill("sw-17")
    async with page.expect_request(re.compile("since=2999-01-31T09%3A00-03%3A30")):
        await page.keyboard.press("Enter")
    await expect(card(page, "Latest first")).to_contain_text("No job matches. See sw-17 for its unfinished jobs")
    await page.get_by_label("Since").fill("2020-01-31")
    await page.get_by_label("Meta").fill("ticket=CHG-4711")
    await page.keyboard.press("Enter")
    await expect(page.locator("tbody tr")).to_have_text([re.compile(re.escape(f"sw-17upgradechgfailed{labels}"))])
    await link(page, "chg").click()
    await expect(page.get_by_label("Steps")).to_contain_text(re.compile(f"flash failed.*{MARKUP_ERROR}"))
    await expect(button(page, "Retry")).to_have_count(0)
    await link(page, "Operators' actions").click()
    await expect(page.locator("tbody tr")).to_have_text([re.compile("pauseannsw-17$")])
