"""Jobs that start children and write state, beside the same work done without."""

import asyncio
import os

from inturn import App, Context
from inturn.loadtest.app_spec import APP_SPEC_VARIABLE, AppSpec

app_spec = AppSpec.model_validate_json(os.environ[APP_SPEC_VARIABLE])
app: App = app_spec.build()


@app.job
async def empty() -> None: ...


@app.job
async def pause(ctx: Context, seconds: float) -> None:
    await ctx.sleep(seconds)


@app.job
async def parent(ctx: Context, children: int, apart: float = 0) -> int:
    """With `apart`, the children end that many seconds after one another, so each wakes the parent."""
    jobs = ({"job": "pause", "args": {"seconds": n * apart}} if apart else {"job": "empty"} for n in range(children))
    handles = await ctx.submit_many(job | {"key": n} for n, job in enumerate(jobs))
    return len(await asyncio.gather(*(child.result() for child in handles)))


@app.step
async def echo(number: int) -> int:
    return number


@app.job
async def steps(rounds: int) -> None:
    for number in range(rounds):
        await echo(number)


@app.job
async def writes(ctx: Context, rounds: int) -> None:
    for number in range(rounds):
        await ctx.state.set("number", number)
