"""A job that polls: a step and a short sleep in each round."""

import os

from inturn import App, Context
from inturn.loadtest.blueprint import BLUEPRINT_VARIABLE, Blueprint

blueprint = Blueprint.model_validate_json(os.environ[BLUEPRINT_VARIABLE])
app: App = blueprint.build()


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
