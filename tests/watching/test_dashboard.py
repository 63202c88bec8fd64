"""The page as a whole: signing in, rights, and saying what is wrong or not known."""

import asyncio
import re
from hashlib import sha256

from playwright.async_api import expect

from inturn import Fail
from tests.watching.browsing import (
    PHONE,
    button,
    card,
    go_to,
    look_again,
)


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
    await expect(page.get_by_role("link", name="Queued")).to_have_text("Queuedunknownat least 3, perhaps many more")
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


async def test_jobs_that_a_stopped_worker_had_read_do_not_count_as_none(page, open_dashboard, app, workers, client):
    @app.job
    async def ping():
        pass

    worker = await workers.start(app)
    await client.pause_app()
    await client.submit_many({"job": "ping", "key": f"k{n}"} for n in range(300))
    await open_dashboard()
    await expect(page.get_by_role("link", name="Queued")).to_have_text("Queued300")
    await go_to(page, "Dead letters")
    await workers.stop(worker)
    await look_again(page)
    await expect(page.get_by_role("status")).to_contain_text("No worker is running.")
    await go_to(page, "Overview")
    await expect(page.get_by_role("link", name="Queued")).to_contain_text("Queuedunknownwas 300, ")
    await expect(card(page, "Backlog")).to_contain_text("queued \N{EN DASH}")


async def test_a_frozen_worker_is_not_blamed_on_the_broker(page, open_dashboard, app, workers, proxy):
    # The broker must not give the worker up before the page has loaded.
    await workers.start(app, f"{proxy.url}?heartbeat=600")
    proxy.blackhole()
    await open_dashboard()
    await expect(page.get_by_role("status")).to_have_text(re.compile("^No worker answers.* frozen"))
    proxy.restore()


async def test_a_failed_load_can_be_tried_again_and_a_hanging_api_marks_the_figures_as_old(page, serve_api, app, token):
    await page.clock.install()
    await page.route("**/v1/**", lambda route: route.abort())
    await page.goto(f"{await serve_api(app)}/")
    await page.get_by_label("API token").fill(token)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("status")).to_have_text("The API does not answer.Try again")
    await expect(button(page, "Try again")).to_be_visible()
    await page.unroute_all()
    await page.route("**/v1/dead?*", lambda route: route.abort(), times=1)
    # Afterwards it could load the letters a second time, and so take the button away.
    await look_again(page)
    await go_to(page, "Dead letters")
    await button(page.get_by_role("main"), "Try again").click()
    await expect(page.get_by_role("main")).to_contain_text("There are no dead letters.")

    await go_to(page, "Overview")
    hung = asyncio.Queue()
    await page.route("**/v1/overview", lambda route: hung.put_nowait(route))
    await look_again(page)
    await hung.get()
    await page.clock.fast_forward(11_000)
    await expect(page.get_by_role("status")).to_contain_text(re.compile(r"out of date. It was read \d+s ago"))
    await expect(card(page, "Backlog")).to_have_css("opacity", "0.55")
    await page.unroute_all(behavior="ignoreErrors")
    await look_again(page)
    await expect(page.get_by_role("status")).not_to_contain_text("out of date")
    await expect(card(page, "Backlog")).to_have_css("opacity", "1")


async def test_long_texts_leave_the_buttons_in_sight_on_a_desktop_and_a_phone(
    page, open_dashboard, app, workers, client
):
    name, key = "j" * 100, "k" * 200

    @app.job(name=name, on_failure="pause")
    async def fail(text: str):
        raise Fail("e" * 1500)

    await workers.start(app)
    await (await client.submit(name, key=key, id="i" * 100, args={"text": "a" * 800}, tenant="t" * 60)).outcome()
    await open_dashboard()
    address = page.url.partition("#")[0]
    views = {"": "Overview", "stuck": "Stuck keys", "jobs?state=failed": "Jobs", f"key?key={key}": key}
    views["dead"] = "Dead letters"
    for size in ({"width": 1280, "height": 720}, PHONE):
        await page.set_viewport_size(size)
        for view, title in views.items():
            await page.goto(f"{address}#/{view}")
            await expect(page.get_by_role("heading", level=1)).to_have_text(title)
            box = await button(page, "Retry").bounding_box()
            assert box["x"] >= 0 and box["x"] + box["width"] <= size["width"], view
            scrolled = (
                "[...document.querySelectorAll('html, .scroll')].filter(n => n.scrollWidth > n.clientWidth).length"
            )
            assert await page.evaluate(scrolled) == 0, view
            assert (await page.locator("tbody tr, .job").first.bounding_box())["height"] < size["height"], view
    await page.get_by_text("1,500 characters").click()
    await expect(page.locator("pre").first).to_have_text("e" * 1500)
