"""An app for worker processes. Each job appends its number to its key's file."""

import os
from pathlib import Path

from inturn import App, Context
from inturn.hooks import Request, Submit

app = App(os.environ["APP_NAME"], partitions=2)


@app.job
async def record(ctx: Context, n: int) -> None:
    with (Path(os.environ["FOLDER"]) / ctx.key).open("a") as file:
        file.write(f"{ctx.id} {n}\n")


@app.subscribe(f"{app.name}.orders", name="orders")
def on_order(request: Request) -> Submit:
    return Submit(record, key=request.routing_key, args=request.json())
