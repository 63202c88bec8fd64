"""Finding things on the dashboard as a user does."""

from playwright.async_api import expect

MARKUP_KEY = 'rack/1 <img src=x onerror="document.title=1"> 100%?#&'
MARKUP_ERROR = "<script>document.title=2</script><b>no route</b>"
PHONE = {"width": 390, "height": 800}


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def row(scope, text):
    return scope.get_by_role("row").filter(has_text=text)


def notice(page):
    return page.locator("#notice")


async def go_to(page, section):
    await page.get_by_role("navigation").get_by_role("link", name=section).click()


async def go_to_key(page, key):
    await page.get_by_role("searchbox").fill(key)
    await page.keyboard.press("Enter")


async def asks(page, question):
    await expect(page.get_by_role("dialog")).to_contain_text(question)


async def answer(page, question, choice):
    await asks(page, question)
    await button(page.get_by_role("dialog"), choice).click()


async def look_again(page):
    """Saves waiting for the next poll."""
    await page.evaluate("dispatchEvent(new Event('inturn:changed'))")
