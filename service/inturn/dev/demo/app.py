"""The demo's job, which its worker processes run."""

import asyncio
import os

import orjson

from inturn import App, Context, Fail, Retry

FLEET_PORT = "INTURN_DEMO_FLEET_PORT"

app = App("demo", partitions=6)
patiently = Retry(attempts=20, backoff="300ms", max_backoff="1s")


@app.step(retry=patiently)
async def drain(device: str, version: int) -> None:
    await command(device, version, "drain")


@app.step(retry=patiently)
async def flash(device: str, version: int) -> None:
    await command(device, version, "flash")


@app.step(retry=patiently)
async def restore(device: str, version: int) -> None:
    await command(device, version, "restore")


@app.job
async def upgrade(ctx: Context, version: int) -> None:
    await drain(ctx.key, version)
    try:
        await flash(ctx.key, version)
        await ctx.sleep("300ms")  # the device reboots
    finally:
        await restore(ctx.key, version)


async def command(device: str, version: int, step: str) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ[FLEET_PORT]))
    try:
        writer.write(orjson.dumps([device, version, step, os.getppid()]) + b"\n")
        answer = (await reader.readline()).decode().strip()
    finally:
        writer.close()
    if answer == "rejected":
        raise Fail(f"{device} rejected image {version}.")
    if answer != "done":
        raise ConnectionError(f"{device} answered: {answer or 'nothing'}.")
