"""The app under simulation. Its steps write in the ledger of the worker that runs them."""

import asyncio
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import cache

from inturn import App, Context, Fail, Retry, StepFailed, current
from tests.replay import steps as generated
from tests.simulation import limited as limits
from tests.simulation import recurring, workflows
from tests.simulation.ledger import Return, Span

LIMIT = 2
# A generated job's unit of time, in seconds.
UNIT = 0.1
this_worker = ContextVar("this_worker")


@contextmanager
def span(step, key=None, job_id=None):
    ctx = current()
    worker = ctx.resources
    world, spans = worker.world, worker.ledger.spans
    key, job_id = key or ctx.key, job_id or ctx.id
    entry = Span(len(spans), key, job_id, step, ctx.fence, worker.number, world.clock(), world.seconds)
    spans.append(entry)
    try:
        yield entry.number
        entry.completed = True
    finally:
        entry.ended = world.seconds


async def returned(step):
    number = await step
    worker = current().resources
    worker.ledger.returns.append(Return(number, worker.world.seconds, worker.number, len(worker.ledger.spans)))
    return number


@asynccontextmanager
async def lifespan():
    yield this_worker.get()


@cache
def build(partitions, with_recurring):
    app = App("sim", partitions=partitions, lifespan=lifespan)

    @app.step
    async def work(name: str, seconds: float) -> int:
        with span(name) as number:
            await asyncio.sleep(seconds)
        return number

    @app.step
    def work_in_thread() -> int:
        with span("thread") as number:
            return number

    @app.step(retry=Retry(attempts=3, backoff="200ms"))
    async def work_at_second_try() -> int:
        with span("flaky") as number:
            if current().attempt == 1:
                raise OSError("busy")
        return number

    @app.step(at_most_once=True, timeout="4s")
    async def work_once(seconds: float) -> int:
        with span("once") as number:
            await asyncio.sleep(seconds)
        return number

    @app.job
    async def plain(seconds: float):
        with span("whole"):
            await asyncio.sleep(seconds)

    @app.job
    async def stepped(ctx: Context, seconds: float):
        first = await returned(work("first", seconds))
        second = await returned(work("second", seconds / 4))
        return [first, second, await returned(work_in_thread())]

    @app.job
    async def sleepy(ctx: Context, seconds: float):
        first = await returned(work_at_second_try())
        await ctx.sleep(seconds)
        return [first, await returned(work("after", 0.01))]

    @app.job
    async def forked(seconds: float):
        return await asyncio.gather(returned(work("left", seconds)), returned(work("right", seconds / 2)))

    @app.job
    async def once(seconds: float):
        try:
            return [await returned(work_once(min(seconds, 3)))]
        except StepFailed:
            return []

    @app.job
    async def guarded(ctx: Context, seconds: float):
        try:
            await returned(work("lock", seconds))
            await ctx.sleep(seconds)
            await returned(work("flash", seconds))
        finally:
            await returned(work("unlock", 0.05))

    @app.job(concurrency=LIMIT)
    async def limited(seconds: float):
        return [await returned(work("first", seconds / 2)), await returned(work("second", 0.05))]

    @app.job
    async def asking(ctx: Context, seconds: float):
        ticket = await ctx.expect("vendor", serial=ctx.id, timeout="1h")
        asked = await returned(work("ask", 0.02))
        ctx.resources.ledger.callbacks.append((await ticket).text)
        return [asked]

    @app.job
    async def failing(seconds: float):
        await returned(work("first", seconds))
        raise Fail("on purpose")

    generated.add_to(app, lambda job_id, event: current().resources.ledger.trails[job_id].append(event), UNIT, span)
    workflows.add_to(app)
    limits.add_to(app, span, returned)
    if with_recurring:
        recurring.add_to(app)
    return app
