import asyncio
import re
from hashlib import sha256
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from playwright.async_api import expect

from inturn import Context, Fail, Page, Retry
from tests.support.diverging import Diverging
from tests.support.signals import PATIENCE, eventually, reaches

MARKUP_KEY = 'rack/1 <img src=x onerror="document.title=1"> 100%?#&'
MARKUP_ERROR = "<script>document.title=2</script><b>no route</b>"


@pytest.fixture
def open_dashboard(page, serve_api, app, token):
    async def open_it():
        await page.goto(f"{await serve_api(app)}/#token={quote(token, safe='')}")
        await expect(page.get_by_role("heading", name="Overview")).to_be_visible()

    return open_it


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


async def go_to(page, section):
    await page.get_by_role("navigation").get_by_role("link", name=section).click()


async def answer(page, question, choice):
    await expect(page.get_by_role("dialog")).to_contain_text(question)
    await button(page.get_by_role("dialog"), choice).click()


async def has_unfinished(client, count):
    return len((await client.jobs()).jobs) == count


async def test_it_asks_for_the_token_and_says_when_workers_or_the_broker_are_away(
    page, serve_api, app, client, token, proxy
):
    @app.job
    async def ping():
        pass

    await client.submit_many({"job": "ping", "key": key} for key in "abc")
    address, requested = await serve_api(app, proxy.url), []
    page.on("request", lambda request: requested.append(request.url))
    response = await page.goto(f"{address}/dashboard")
    assert response.headers["content-security-policy"].startswith("default-src 'none'; script-src 'self';")

    await page.get_by_label("API token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("That token is not the right one.")).to_be_visible()
    await page.keyboard.type(token)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("status")).to_contain_text("No worker is running.")
    await expect(page.get_by_role("link", name="Queued")).to_have_text("Queued3")
    await go_to(page, "Jobs")
    await expect(page.get_by_role("main")).to_contain_text("once the broker and a worker answer")

    proxy.refuse()
    await expect(page.get_by_role("status")).to_contain_text("The broker cannot be used.")
    await button(page, "Sign out").click()
    await page.reload()
    await expect(page.get_by_label("API token")).to_be_focused()
    assert all(url.startswith(f"{address}/") and "s3cret" not in url for url in requested)
    assert (await client.backlog()).control == 0


async def test_it_offers_only_what_the_token_may_do(page, serve_api, app, workers, tmp_path, monkeypatch):
    def grant(*rights):
        (tmp_path / "tokens.toml").write_text(
            f"[ann]\nsha256 = '{sha256(b'ann').hexdigest()}'\nrights = {list(rights)}"
        )

    grant("read")
    monkeypatch.setenv("INTURN_TOKENS_FILE", str(tmp_path / "tokens.toml"))
    await workers.start(app)
    await page.goto(f"{await serve_api(app)}/#token=ann")
    await go_to(page, "Schedules")
    await expect(page.get_by_role("heading", name="Schedules", exact=True)).to_be_visible()
    await expect(page.get_by_role("link", name="New schedule")).to_have_count(0)
    await go_to(page, "Overview")
    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    await expect(button(page, "Pause app")).to_have_count(0)
    grant("read", "operate")
    await expect(button(page, "Pause app")).to_be_visible()
    grant("submit")
    await expect(page.get_by_text('lacks the right "read"')).to_be_visible()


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
    await expect(button(page, "Resume key")).to_be_visible()
    await button(card(page, "Now"), "Cancel").click()
    await answer(page, 'Cancel job "first"', "Cancel job")
    await expect(card(page, "Finished")).to_contain_text("cancelled")
    assert (await behind.status()).state == "queued"
    await button(page, "Resume key").click()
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
    await trail.has("held-50")

    # The address of this key's pause would be that of the whole app's.
    await page.keyboard.press("/")
    await page.keyboard.type("..\n")
    await expect(page.get_by_role("main")).to_contain_text("Use the command line")


async def test_dead_letters_are_retried_resumed_and_dropped_only_as_counted(
    page, open_dashboard, app, workers, client, trail
):
    broken = True

    @app.step
    async def drain(key: str):
        trail.add(f"drain {key}")

    @app.step
    async def flash(key: str):
        if broken or key == "late":
            raise Fail(MARKUP_ERROR if key == MARKUP_KEY else "no space")
        trail.add(f"flash {key}")

    @app.job
    async def upgrade(ctx: Context):
        await drain(ctx.key)
        await flash(ctx.key)

    async def fail(*keys):
        for key in keys:
            await reaches(await client.submit("upgrade", key=key), "failed")
        await eventually(lambda: has_letter(keys[-1]))

    async def has_letter(key):
        return (await client.dead_letters(key=key)).letters

    await workers.start(app)
    await fail(MARKUP_KEY, "resumed", "dropped-1", "dropped-2", "again")
    broken = False
    trail.clear()
    await open_dashboard()
    await go_to(page, "Dead letters")
    await expect(page.locator("tbody tr")).to_have_count(5)
    await expect(page.get_by_role("main")).to_contain_text(MARKUP_ERROR)

    await button(page.get_by_role("row").filter(has_text="resumed"), "Resume from step").click()
    await trail.has("flash resumed")
    await page.get_by_label("Error contains").fill("NO ROUTE")
    await page.keyboard.press("Enter")
    await button(page, "Retry all 1").click()
    await answer(page, "Retry 1 dead letter?", "Retry 1 dead letter")
    await trail.has(f"flash {MARKUP_KEY}")

    await page.get_by_role("searchbox").fill("again")
    await page.keyboard.press("Enter")
    await button(card(page, "Finished"), "Retry").click()
    await trail.has("flash again")
    assert trail == ["flash resumed", f"drain {MARKUP_KEY}", f"flash {MARKUP_KEY}", "drain again", "flash again"]

    await go_to(page, "Dead letters")
    await button(page, "Drop all 2").click()
    await answer(page, "Drop 2 dead letters?", "Go back")
    assert (await client.dead_letters()).total == 2
    await button(page, "Drop all 2").click()
    await expect(page.get_by_role("dialog")).to_be_visible()
    await fail("late")
    await answer(page, "Drop 2 dead letters?", "Drop 2 dead letters")
    await expect(page.locator("tbody tr")).to_have_text([re.compile("^late")])
    assert [letter.key for letter in (await client.dead_letters()).letters] == ["late"]


async def test_a_campaign_is_run_paused_resumed_and_cancelled_and_schedules_are_listed(
    page, open_dashboard, app, workers, client, trail
):
    turns = asyncio.Semaphore(3)

    async def users(cursor: int | None, size: int, firing) -> Page[int]:
        return Page(list(range(firing.args["users"])), next=None)

    @app.campaign(source=users, concurrency=1, timeout="10m")
    async def remind(user: int):
        trail.add(user)
        await turns.acquire()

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
    await campaign.get_by_label("Arguments").fill(f'{{"users": 1000, "list": {2**53 + 1}}}')
    await button(campaign, "Run").click()
    await expect(page.get_by_role("dialog")).to_be_visible()
    assert trail == []
    await answer(page, 'Run "remind" now, for 1,000 items, with {"users"', "Run campaign")
    await trail.reaches(4)
    assert (await client.campaign("remind").status()).args == {"users": 1000, "list": 2**53 + 1}
    await button(campaign, "Pause").click()
    await expect(button(campaign, "Resume")).to_be_visible()
    await eventually(lambda: let_items_end_until("paused"))
    await expect(campaign).to_contain_text(f"paused{len(trail)} of 1,000")
    await button(campaign, "Resume").click()
    await expect(button(campaign, "Pause")).to_be_visible()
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
    await expect(card(page, "remind")).to_contain_text("held, as the app is paused")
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
    async def backup(depth: int):
        raise Fail(MARKUP_ERROR)

    await workers.start(app)
    await open_dashboard()
    await go_to(page, "Schedules")
    await page.get_by_role("link", name="New schedule").click()
    form = card(page, "New schedule")
    for label, text in {"Name": MARKUP_KEY, "Cron": "* * * * * *", "Job or campaign": "backup"}.items():
        await form.get_by_label(label, exact=True).fill(text)
    await button(form, "Save").click()
    await expect(page.get_by_text('The argument "depth" is missing')).to_be_visible()
    await form.get_by_label("Arguments").fill('{"depth": 2}')
    await button(form, "Save").click()
    await expect(page.locator("tbody .badge")).to_have_text("failing")
    await expect(page.locator("tbody .error")).to_contain_text(MARKUP_ERROR)

    await button(page, "Pause").click()
    await answer(page, MARKUP_KEY, "Pause schedule")
    await expect(page.locator("tbody .badge")).to_have_text("paused")
    await page.get_by_role("link", name="Edit").click()
    await page.get_by_label("Cron").fill("@yearly")
    await button(page, "Save").click()
    await expect(page.locator("tbody tr")).to_contain_text("@yearly")
    (changed,) = await client.schedules()
    assert (changed.name, changed.state, changed.args) == (MARKUP_KEY, "paused", {"depth": 2})
    await button(page, "Delete").click()
    await answer(page, MARKUP_KEY, "Delete schedule")
    await expect(page.get_by_text("The app has no schedules.")).to_be_visible()


async def test_a_diverged_job_shows_its_whole_error_and_each_way_out_asks_first(
    page, open_dashboard, app, workers, client
):
    diverging = Diverging(app, workers, client)
    forced, accepted, replayed = await diverging.jobs(MARKUP_KEY, "sw-2", "sw-3")
    status = await accepted.status()
    await open_dashboard()
    await expect(page.get_by_role("status")).to_contain_text("Diverged: 3 jobs.")
    await expect(card(page, "Stuck keys")).to_contain_text(MARKUP_KEY)

    def row(job):
        return card(page, "Diverged").get_by_role("row").filter(has_text=job.key)

    await expect(row(accepted)).to_contain_text(status.error)
    await button(row(forced), "Cancel by force").click()
    await answer(page, f'job "j0" (upgrade) of key "{MARKUP_KEY}" by force? None of its cleanup', "Go back")
    assert (await forced.status()).diverged
    await button(row(forced), "Cancel by force").click()
    await answer(page, "the key will be paused", "Cancel by force")
    assert ((await forced.outcome(PATIENCE)).state, diverging.steps) == ("cancelled", [])
    await expect(button(card(page, "Stuck keys"), "Resume key")).to_be_visible()

    await button(row(accepted), "Accept").click()
    async with page.expect_request(lambda request: request.method == "POST") as sent:
        await answer(page, status.error, "Accept mismatch")
    assert parse_qs(urlsplit((await sent.value).url).query) == {"accept": ["true"], "mismatch": [status.mismatch]}
    await accepted.result(PATIENCE)

    await row(replayed).get_by_role("link").click()
    await expect(card(page, "Now").get_by_text("diverged", exact=True)).to_be_visible()
    await button(page, "Replay now").click()
    diverging.roll_back()
    await answer(page, 'Replay job "j2" (upgrade) of key "sw-3"', "Replay now")
    await replayed.result(5)
    await expect(page.get_by_text("Diverged: ")).to_have_count(0)
