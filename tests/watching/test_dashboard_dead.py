"""Dead letters on the dashboard."""

import re

from playwright.async_api import expect

from inturn import Context, Fail
from tests.support.signals import eventually, reaches
from tests.watching.browsing import MARKUP_ERROR, MARKUP_KEY, answer, button, card, go_to, link, notice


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
    await answer(page, 'of key "resumed"', "Resume from step")
    await trail.has("flash resumed")
    await page.get_by_label("Error contains").fill("NO ROUTE")
    await page.keyboard.press("Enter")
    await button(page, "Retry all 1").click()
    await answer(page, "Retry 1 dead letter?", "Retry 1 dead letter")
    await trail.has(f"flash {MARKUP_KEY}")

    await page.get_by_role("searchbox").fill("again")
    await page.keyboard.press("Enter")
    await button(card(page, "Finished"), "Retry").click()
    await answer(page, 'of key "again"', "Retry")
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


async def test_a_typed_filter_is_applied_and_named_and_an_emptied_page_gives_way(
    page, open_dashboard, app, workers, client
):
    @app.job
    async def upgrade(ctx: Context):
        raise Fail(f"no route to {ctx.key}")

    async def fail(*keys):
        total = (await client.dead_letters(limit=0)).total + len(keys)
        await client.submit_many({"job": "upgrade", "key": key} for key in keys)
        await eventually(lambda: holds(total))

    async def holds(total):
        return (await client.dead_letters(limit=0)).total == total

    await workers.start(app)
    await fail(*(f"sw-{n}" for n in range(49)), "lab-1", "lab-2")
    await open_dashboard()
    await go_to(page, "Dead letters")
    await link(page, "Next page").click()
    await expect(page.get_by_text("51 to 51 of 51")).to_be_visible()
    dropped = await page.locator("tbody a").first.inner_text()
    await button(page, "Drop").click()
    await answer(page, f'(upgrade) of key "{dropped}"?', "Drop")
    await expect(page.get_by_text("1 to 50 of 50")).to_be_visible()
    await button(page, "Drop all 50").click()
    await answer(page, "There is no filter", "Go back")

    await page.get_by_label("Error contains").fill("to lab")
    await button(page, "Drop all 50").click()
    await expect(notice(page)).to_contain_text("Press Search first")
    await button(page, "Refresh").click()
    labs = 1 if dropped.startswith("lab") else 2
    await expect(page.locator("tbody tr")).to_have_count(labs)
    await fail("lab-3")
    await button(page, "Search").click()
    await expect(page.locator("tbody tr")).to_have_count(labs + 1)

    await fail("lab-unseen")
    await button(page, f"Drop all {labs + 1}").click()
    await answer(page, 'The filter is: error contains "to lab".', f"Drop {labs + 1} dead letters")
    await expect(page.locator("tbody tr")).to_have_text([re.compile("^lab-unseen")])
    assert await holds(51 - labs)
