"""A job that polls: a step and a short sleep in each round."""

import os

from inturn import App, Context
from inturn.loadtest.app_spec import APP_SPEC_VARIABLE, AppSpec

app_spec = AppSpec.model_validate_json(os.environ[APP_SPEC_VARIABLE])
app: App = app_spec.build()


@app.step
async def look(number: int) -> int:
    return number


@app.job
async def poll(ctx: Context, rounds: int) -> int:
    total = 0
    for number in range(rounds):
        total += await look(number)
        await ctx.sleep("1ms")
    return total
