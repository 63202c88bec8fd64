"""The app whose jobs are in the fixtures. Its names are part of them, so add to it and change nothing."""

import asyncio

from inturn import App, Context, Fail, Interrupted, Retry, current

START = "2030-01-07T00:00:00Z"


def build():
    app = App("stored", partitions=1)

    @app.step
    async def note(text: str) -> str:
        return text

    @app.step(timeout="1d")
    async def linger(seconds: int) -> None:
        await asyncio.sleep(seconds)

    @app.step(at_most_once=True, timeout="2h")
    async def charge() -> None:
        await asyncio.sleep(3600)

    @app.step(retry=Retry(attempts=2, backoff="1h"))
    async def falter(attempts_needed: int) -> None:
        if current().attempt < attempts_needed:
            raise OSError("busy")

    @app.job
    async def echo(text: str = "hello"):
        return text

    @app.job
    async def sleeper(ctx: Context):
        began, before = ctx.now(), await note("before")
        try:
            await ctx.sleep("1d")
        finally:
            await note("after")
        return [before, began.date().isoformat()]

    @app.job
    async def asker(ctx: Context):
        return (await (await ctx.expect("vendor", serial=ctx.key, timeout="1d"))).text

    @app.job
    async def faltering():
        await falter(2)
        return "recovered"

    @app.job
    async def charging():
        try:
            await charge()
        except Interrupted:
            return "interrupted"

    @app.job
    async def lingering(seconds: int):
        await linger(seconds)
        return "lingered"

    @app.job(concurrency=1)
    async def limited(ctx: Context):
        await ctx.sleep("1h")
        return "limited"

    @app.step
    async def fail_until(day: str) -> None:
        if current().now().isoformat() < day:
            raise Fail("not yet")

    @app.job(on_failure="pause")
    async def fragile(day: str):
        await note("before")
        await fail_until(day)
        return "mended"

    @app.job
    async def parent(ctx: Context):
        await ctx.state.set("gone", 1)
        await ctx.state.delete("gone")
        await ctx.state.set("kept", (10**5000, "text"), expires="1d")
        stream = await ctx.expect("vendor", serial="stream", timeout="1d", many=True)
        quick, slow = await ctx.submit_many({"job": name, "key": f"child-{name}"} for name in ("echo", "sleeper"))
        seen = [await ctx.signal("go"), (await stream).text, await quick.result(), (await ctx.state.get("kept"))[1]]
        return [*seen, (await slow.outcome()).state, (await stream).text, await ctx.signal("go")]

    app.schedule("nightly", echo, cron="0 3 * * *")
    return app
