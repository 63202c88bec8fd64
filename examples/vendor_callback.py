"""A vendor says only "accepted", and posts the real data later. The shop simply awaits it.

    python -m examples.vendor_callback

It runs the shop, a worker and a simulated vendor in one process, on the broker in INTURN_URL or else on an
embedded one. In production each is its own process, and the callback may reach any instance of the shop.
"""

import asyncio
import os
import secrets
from contextlib import AsyncExitStack, ExitStack

import httpx
from fastapi import BackgroundTasks, FastAPI, HTTPException

from inturn import App, CallbackTimeout, Client, Context
from inturn.dev.broker import EmbeddedBroker
from inturn.http import create_api
from inturn.http.server import serve
from inturn.worker import Worker
from inturn.worker.logs import configure_logging

app = App(os.environ.get("SHOP_APP", "shop"), partitions=2)
client = Client(app.name)
shop = FastAPI()

# The vendor posts user details to one fixed URL, as XML, and expects to be told "SUCCESS".
app.hook("vendor", serial_field="SerialNo", source_field="Kind", body_field="Data", secret_env="VENDOR_SECRET")


@shop.get("/users/{user}")
async def user_details(user: str) -> dict[str, str]:
    async with client.expect("USERINFO", timeout="30s") as ticket:
        await call_vendor("/users", user=user, serial=ticket.serial)
        try:
            return (await ticket).json()
        except CallbackTimeout:
            raise HTTPException(504, "The vendor did not call back.") from None


# A credit report can take days, so a job waits for it. The vendor takes a URL for each one.
@app.job
async def credit_report(ctx: Context) -> dict[str, int]:
    ticket = await ctx.expect("REPORT", timeout="3d")
    await order_report(ctx.key, ticket.url)
    return (await ticket).json()


@app.step
async def order_report(user: str, url: str) -> None:
    await call_vendor("/reports", user=user, url=url)


async def call_vendor(path: str, **fields: str) -> None:
    async with httpx.AsyncClient(timeout=30) as http:
        (await http.post(os.environ["VENDOR_URL"] + path, json=fields)).raise_for_status()


# The rest simulates the vendor and runs everything.
vendor = FastAPI()


@vendor.post("/users")
async def accept_lookup(order: dict[str, str], later: BackgroundTasks) -> str:
    hook = f"{os.environ['INTURN_PUBLIC_URL']}/hooks/vendor/{os.environ['VENDOR_SECRET']}"
    data = '{"name": "Ada", "plan": "gold"}'
    xml = f"<Notify><Kind>USERINFO</Kind><SerialNo>{order['serial']}</SerialNo><Data>{data}</Data></Notify>"
    later.add_task(httpx.post, hook, content=xml, timeout=30)
    return "accepted"


@vendor.post("/reports")
async def accept_report(order: dict[str, str], later: BackgroundTasks) -> str:
    later.add_task(httpx.post, order["url"], json={"score": 742}, timeout=30)
    return "accepted"


async def main() -> None:
    for secret in ("INTURN_TOKEN", "INTURN_SIGNING_KEY", "VENDOR_SECRET"):
        os.environ[secret] = secrets.token_hex(24)
    api, worker, stop = create_api(app), Worker(app), asyncio.Event()
    shop.mount("/inturn", api)

    async with asyncio.TaskGroup() as tasks, AsyncExitStack() as at_exit:

        async def start(server: FastAPI) -> str:
            port = asyncio.get_running_loop().create_future()
            tasks.create_task(serve(server, "127.0.0.1", 0, stop, on_listening=port.set_result))
            return f"http://127.0.0.1:{await port}"

        at_exit.callback(worker.stop)
        at_exit.callback(stop.set)
        at_exit.push_async_callback(api.state.client.close)
        await at_exit.enter_async_context(client)
        tasks.create_task(worker.run())
        shop_url = await start(shop)
        os.environ.update(VENDOR_URL=await start(vendor), INTURN_PUBLIC_URL=f"{shop_url}/inturn")
        await worker.balanced()

        async with httpx.AsyncClient(timeout=60) as browser:
            print("GET /users/17 ->", (await browser.get(f"{shop_url}/users/17")).json())
        job = await client.submit("credit_report", key="17")
        print("credit_report ->", await job.result(timeout="1m"))


if __name__ == "__main__":
    configure_logging("warning")
    with ExitStack() as stack:
        if not os.environ.get("INTURN_URL"):
            os.environ["INTURN_URL"] = stack.enter_context(EmbeddedBroker()).url
        asyncio.run(main())
