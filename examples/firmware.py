"""Firmware upgrades: one at a time for each switch, two for each rack, and never both switches of a pair.

    inturn dev examples.firmware:app

and in another terminal:

    inturn submit upgrade sw-17 version=2.10 rack=r1 pair=core-a --wait
    inturn submit upgrade --file examples/devices.csv
    inturn status sw-18
    inturn limits

The switches are simulated. They drop a connection now and then, and reject any version that ends in "-bad".
"""

import asyncio
import random
from typing import Annotated

from pydantic import Field

from inturn import App, Context, Fail, Retry, current

app = App("fleet")

rack = app.limit("rack", concurrency=2, by="rack")
pair = app.limit("pair", concurrency=1, by="pair")  # a switch with no pair is not held back by it
reconnecting = Retry(attempts=10, backoff="200ms", max_backoff="5s")


@app.step(timeout="1m", retry=reconnecting)
async def drain(switch: str) -> None:
    await send(switch, "move traffic away")


@app.step(timeout="20m", retry=reconnecting)
async def flash(switch: str, version: str) -> str:
    await send(switch, f"install {version}")
    if version.endswith("-bad"):
        raise Fail(f"{switch} rejected the signature of image {version}.")  # trying again would not help
    return version


@app.step(timeout="1m", retry=reconnecting)
async def restore(switch: str) -> None:
    await send(switch, "take traffic again")


# After a failure the switch's later upgrades wait, until someone runs `inturn retry` or `inturn resume`.
@app.job(concurrency=50, limits=[rack, pair], on_failure="pause")
async def upgrade(
    ctx: Context, version: Annotated[str, Field(min_length=1)], rack: str | None = None, pair: str | None = None
) -> dict[str, str]:
    await drain(ctx.key)
    try:
        installed = await flash(ctx.key, version)
        await ctx.sleep("1s")  # the reboot: it holds the key, but no worker
        return {"switch": ctx.key, "version": installed}
    finally:
        await restore(ctx.key)  # also after a failure or a cancel


async def send(switch: str, command: str) -> None:
    """In place of SSH or NETCONF."""
    await asyncio.sleep(random.uniform(0.1, 0.3))
    if random.random() < 0.1:
        raise ConnectionError(f"{switch} dropped the connection.")
    current().log.info("command_sent", command=command)
