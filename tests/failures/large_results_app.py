import os
from pathlib import Path

from inturn import App, Context

app = App(os.environ["RIG_APP"], partitions=int(os.environ["RIG_PARTITIONS"]))
SIZE = 400_000


@app.step
async def fetch(key: str) -> str:
    with Path(os.environ["RIG_FETCHES"]).open("a") as fetches:
        fetches.write(f"{key}\n")
    return key.ljust(SIZE, ".")


@app.job
async def sleeper(ctx: Context, padding: str = "") -> bool:
    data = await fetch(ctx.key)
    await (await ctx.expect("alarm", serial=ctx.key, timeout="1h"))
    return data == ctx.key.ljust(SIZE, ".") and not padding.strip("x")


@app.job
async def quick() -> bool:
    return True
