"""Two campaigns that write each item to a file. With STALL set, they hang halfway through."""

import asyncio
import os
from pathlib import Path

from inturn import App
from tests.recipes.sources import numbers

AUDIENCE, STALL_FROM = 10_000, 4_500

app = App(os.environ.get("APP_NAME", "unnamed"), partitions=2)


def handler_for(name):
    async def send(number: int):
        folder = Path(os.environ["FOLDER"])
        with (folder / name).open("a") as sent:
            sent.write(f"{number}\n")
        if number >= STALL_FROM and os.environ.get("STALL"):
            (folder / f"{name}.stalled").touch()
            await asyncio.Event().wait()

    return send


app.campaign(name="repeating", source=numbers(AUDIENCE), concurrency=200)(handler_for("repeating"))
app.campaign(name="skipping", source=numbers(AUDIENCE), concurrency=400, at_most_once=True)(handler_for("skipping"))
if os.environ.get("ADDED"):
    app.campaign(name="added", source=numbers(1))(handler_for("added"))
