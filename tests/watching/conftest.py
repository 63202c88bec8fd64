import asyncio
import os
import shutil
from contextlib import AsyncExitStack

import pytest
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.routing import Mount

from inturn.http import create_api
from inturn.http.server import serve
from tests.support.signals import PATIENCE

NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture
def token():
    return "s3cret+/=&token"


@pytest.fixture
async def serve_api(broker, app_name, token):
    """`await serve_api(app)` gives the address of its API, which is mounted under a prefix."""
    async with AsyncExitStack() as stack:

        async def start(app, url=None):
            api = create_api(app, url or broker.url, token=token, timeout=PATIENCE)
            site = Starlette(routes=[Mount("/ops/jobs", api)], lifespan=lambda _: api.router.lifespan_context(api))
            port, stop = asyncio.get_running_loop().create_future(), asyncio.Event()
            serving = asyncio.create_task(serve(site, "127.0.0.1", 0, stop, on_listening=port.set_result))
            stack.push_async_callback(asyncio.wait_for, serving, PATIENCE)
            stack.callback(stop.set)
            return f"http://127.0.0.1:{await port}/ops/jobs"

        yield start


@pytest.fixture
async def page(serve_api):
    """A browser tab. A script error or a breach of the Content-Security-Policy in it fails the test."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The dashboard's tests need chromium on PATH.")
    faults = []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    expect.set_options(timeout=PATIENCE * 1000)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=NO_BACKGROUND_TRAFFIC)
        tab = await browser.new_page()
        tab.set_default_timeout(PATIENCE * 1000)
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("console", note)
        yield tab
        await browser.close()
    assert faults == []
