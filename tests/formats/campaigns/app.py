"""The app whose runs are in the fixture. Its names are part of it, so change nothing."""

import asyncio

from inturn import App, Context, Fail, Page, Retry

START, REOPENED = "2030-01-07T00:00:00Z", "2030-01-07T00:01:00Z"
USERS, DEVICES = 120, 9


def build(sent):
    """It adds what it does to `sent`, each with its idempotency key."""
    app = App("runs", partitions=1)

    def source(count):
        async def page(cursor: int | None, size: int) -> Page[int]:
            end = min((cursor or 0) + size, count)
            return Page(range(cursor or 0, end), end if end < count else None)

        return page

    @app.campaign(source=source(USERS), page_size=50, concurrency=2, rate="20/s", retry=Retry(backoff="1h"))
    async def remind(ctx: Context, user: int):
        if user == 1 and ctx.now().hour == 0:
            raise Fail("not yet")
        if user % 7 == 0 and ctx.attempt == 1:
            raise OSError("busy")
        sent.append([f"user {user}", ctx.idempotency_key])
        await asyncio.sleep(0.4)

    @app.job
    async def upgrade(ctx: Context):
        await ctx.sleep("8s")
        sent.append([ctx.key, ctx.id])

    app.rollout("firmware", upgrade, source=source(DEVICES), key=lambda number: f"sw-{number}", waves=[2, 5])
    return app
