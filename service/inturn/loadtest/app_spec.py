"""The app under test. Its workers are other processes, which get its specification through the environment."""

import asyncio
import os
import signal
import sqlite3
import threading
import time
from contextlib import closing
from pathlib import Path

from pydantic import BaseModel, Field

from inturn import App, Context, Firing, Page
from inturn.loadtest import recorder
from inturn_topology import DEFAULT_PARTITIONS

# The benchmarks also start earlier commits' workers, which read this name.
APP_SPEC_VARIABLE = "LOADTEST_BLUEPRINT"
WORKER = ("-m", "inturn", "worker", "inturn.loadtest.app:app")
CAMPAIGN = "notify"

Row = tuple[int, str]


class AppSpec(BaseModel):
    name: str
    partitions: int = DEFAULT_PARTITIONS
    step_seconds: float = recorder.STEP_SECONDS
    audience: Path | None = None
    campaign_rate: float | None = None
    parent: int = Field(default_factory=os.getpid)

    def environment(self) -> dict[str, str]:
        return {APP_SPEC_VARIABLE: self.model_dump_json()}

    def build(self) -> App:
        if os.getppid() == self.parent:
            threading.Thread(target=_end_with, args=(self.parent,), daemon=True).start()
        app = App(self.name, partitions=self.partitions)
        seconds = self.step_seconds

        @app.job
        async def instant(ctx: Context, place: int, payload: str = "") -> None:
            recorder.instant_step(int(ctx.key), place)

        @app.job
        async def visit(ctx: Context, place: int, payload: str = "") -> None:
            await recorder.device_step(int(ctx.key), place, 0, seconds)

        @app.step
        async def device_step(key: int, place: int, step: int) -> None:
            await recorder.device_step(key, place, step, seconds)

        @app.job
        async def upgrade(ctx: Context, place: int, payload: str = "") -> None:
            for step in range(recorder.FLEET_STEPS):
                await device_step(int(ctx.key), place, step)

        @app.step(timeout="1d")
        async def long_step(key: int, place: int) -> None:
            recorder.instant_step(key, place)
            await asyncio.Event().wait()

        @app.job
        async def hold(ctx: Context, place: int, payload: str = "") -> None:
            await long_step(int(ctx.key), place)

        if audience := self.audience:

            async def rows(cursor: int | None, size: int, firing: Firing) -> Page[Row]:
                page = await asyncio.to_thread(read_audience, audience, cursor, size)
                return Page(page, next=page[-1][0] if len(page) == size else None)

            @app.campaign(source=rows, name=CAMPAIGN, rate=self.campaign_rate)
            async def notify(row: Row) -> None:
                if seconds:
                    await asyncio.sleep(seconds)
                recorder.tally(row[0])

        return app


def write_audience(path: Path, items: int, payload: int = 0) -> Path:
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE audience (id INTEGER PRIMARY KEY, payload TEXT)")
        database.execute(
            "WITH RECURSIVE ids(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids WHERE id + 1 < ?) "
            "INSERT INTO audience SELECT id, ? FROM ids",
            (items, "x" * payload),
        )
    return path


def read_audience(path: Path, after: int | None, size: int) -> list[Row]:
    with closing(sqlite3.connect(path)) as database:
        query = "SELECT id, payload FROM audience WHERE id > ? ORDER BY id LIMIT ?"
        return database.execute(query, (-1 if after is None else after, size)).fetchall()


def _end_with(parent: int) -> None:
    """A load test that is killed must not leave its workers running."""
    while os.getppid() == parent:
        time.sleep(1)
    signal.raise_signal(signal.SIGKILL)
