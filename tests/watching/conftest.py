import asyncio
import os
import shutil
import subprocess
import threading
from contextlib import AsyncExitStack
from urllib.parse import quote

import pytest
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.routing import Mount

from inturn.http import create_api
from inturn.http.server import serve
from tests.support.signals import PATIENCE

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--disable-extensions",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture
def token():
    return "s3cret+/=&token"


@pytest.fixture
async def serve_api(broker, workers, token):
    """`await serve_api(app)` gives the address of its API, which is mounted under a prefix.

    It stops before the workers do, or it would wait for questions that nobody answers.
    """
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


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    """The address of one browser for all tests. Each has an event loop of its own, and so connects anew."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("The dashboard's tests need chromium on PATH.")
    profile = tmp_path_factory.mktemp("chromium")
    options = [
        "--headless",
        "--hide-scrollbars",
        "--no-sandbox",
        "--remote-debugging-port=0",
        f"--user-data-dir={profile}",
    ]
    with subprocess.Popen([program, *options, *QUIET, "about:blank"], stderr=subprocess.PIPE, text=True) as process:
        try:
            address = next(line.split()[-1] for line in process.stderr if line.startswith("DevTools listening"))
            # A full pipe would stop the browser.
            threading.Thread(target=process.stderr.read, daemon=True).start()
            yield address
        finally:
            process.terminate()


@pytest.fixture
async def page(chromium, serve_api):
    """A browser tab. A script error or a breach of the Content-Security-Policy in it fails the test."""
    faults = []

    def note(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    expect.set_options(timeout=PATIENCE * 1000)
    async with async_playwright() as playwright:
        context = await (await playwright.chromium.connect_over_cdp(chromium)).new_context()
        tab = await context.new_page()
        tab.set_default_timeout(PATIENCE * 1000)
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("console", note)
        yield tab
        await context.close()
    assert faults == []


@pytest.fixture
def open_dashboard(page, serve_api, app, token):
    async def open_it():
        await page.goto(f"{await serve_api(app)}/#token={quote(token, safe='')}")
        await expect(page.get_by_role("heading", name="Overview")).to_be_visible()

    return open_it
