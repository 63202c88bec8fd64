"""How quickly the archive takes jobs in and finds them, and what it costs workers."""

import asyncio
import random
import statistics
import time
from dataclasses import replace

import orjson
from sqlalchemy import text

from bench.case import AtLeast, Case, Column, Limit
from bench.cases.costs import drain
from bench.cases.peers import DRAIN
from bench.processes import RunFailed
from bench.servers import Servers
from bench.trial import Figures, Trial
from inturn import Client, SyncClient
from inturn.history.database import Database
from inturn.history.pipe import Order, Piece
from inturn.history.schema import JOBS
from inturn.history.settings import checked_url
from inturn.wire.times import wall_clock
from inturn.worker.archiver import WriterProcess

APP = "bench"
ROWS, JOBS_PER_KEY, TAKEN_IN, LOOKUPS = 5_000_000, 100, 100_000, 100
PER_MESSAGE, MESSAGES_AT_ONCE = 500, 16


def load(url: str, rows: int, keys: int) -> None:
    """The database makes the rows itself, and its indexes afterwards. Each key's are spread over the whole table."""
    database = Database(url, writes=True)
    database.migrate()
    numbers = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :rows)"
    summary = """'{"key":"sw-' || (n % :keys) || '","id":"' || n || :rest"""
    rest = '","job":"upgrade","state":"succeeded","worker":"host-4711-ab12","args":{"version":"2.10"},"args_count":1}'
    insert = (
        f"{numbers} INSERT INTO inturn_jobs (app, key, at, serial, id, job, state, summary) "
        f"SELECT :app, 'sw-' || (n % :keys), :first + n, n, '' || n, 'upgrade', 'succeeded', {summary} FROM numbers"
    )
    with database.transaction() as connection:
        for index in JOBS.indexes:
            index.drop(connection)
        connection.execute(
            text(insert), {"app": APP, "rows": rows, "keys": keys, "first": wall_clock() - rows, "rest": rest}
        )
        for index in JOBS.indexes:
            index.create(connection)
        if not database.is_sqlite:
            connection.exec_driver_sql("ANALYZE inturn_jobs")
    database.engine.dispose()


async def lookup_millis(url: str, keys: int) -> list[float]:
    client, times = Client(APP, history_url=url), []
    await client.history(limit=1)  # imports the driver
    for _ in range(LOOKUPS):
        began = time.perf_counter()
        page = await client.history(key=f"sw-{random.randrange(keys)}")
        times.append((time.perf_counter() - began) * 1000)
        if len(page.jobs) != JOBS_PER_KEY:
            raise RunFailed(f"A key's history has {len(page.jobs)} jobs.")
    return times


async def intake_rate(url: str, count: int, keys: int) -> float:
    now, labels = wall_clock(), '{"job":"upgrade","args":{"version":"2.10"},"meta":{"ticket":"CHG-4711"}}'
    record = {"kind": "job", "job": "upgrade", "state": "succeeded", "due": now, "started": now, "labels": labels}
    lines = [
        orjson.dumps(record | {"key": f"sw-{random.randrange(keys)}", "at": now + n, "serial": n, "id": f"new-{n}"})
        for n in range(count)
    ]
    pieces = [Piece(b"\n".join(lines[start : start + PER_MESSAGE])) for start in range(0, count, PER_MESSAGE)]
    writer = WriterProcess()

    async def write(some: list[Piece]) -> None:
        answer = await writer.carry_out(Order(url, APP, now, some, prune=False, oldest_kept=None))
        if answer.error or answer.unreadable:
            raise RunFailed(f"The writer answered {answer}.")

    try:
        await write([])  # starts the process
        began = time.perf_counter()
        for start in range(0, len(pieces), MESSAGES_AT_ONCE):
            await write(pieces[start : start + MESSAGES_AT_ONCE])
        return count / (time.perf_counter() - began)
    finally:
        await writer.stop()


def measure_at(url: str, trial: Trial) -> Figures:
    keys = max(round(ROWS * trial.scale / JOBS_PER_KEY), 1)
    load(url := checked_url(url), keys * JOBS_PER_KEY, keys)
    times = asyncio.run(lookup_millis(url, keys))
    rate = asyncio.run(intake_rate(url, max(round(TAKEN_IN * trial.scale), 1), keys))
    return {"slowest_ms": max(times), "median_ms": statistics.median(times), "rate": rate}


def in_sqlite(trial: Trial) -> Figures:
    return measure_at(f"sqlite:///{trial.folder}/history.db", trial)


def in_postgresql(trial: Trial) -> Figures:
    with Servers() as servers, servers.empty("postgresql") as server:
        return measure_at(server.url, trial)


def cost(trial: Trial) -> Figures:
    url = f"sqlite:///{trial.folder}/history.db"
    trials = [("off", trial), ("on", replace(trial, settings={"INTURN_HISTORY_URL": url}))]
    random.shuffle(trials)  # whichever goes second finds a broker that is still writing
    drains = {name: drain(each, name, DRAIN) for name, each in trials}
    if trial.scale >= 1 and not SyncClient("on", history_url=url).history(limit=1).jobs:
        raise RunFailed("No job reached the archive.")
    figures = {f"{name}_{figure}": drains[name][figure] for name in drains for figure in ("rate", "worker_us")}
    return figures | {"cost": (1 - figures["on_rate"] / figures["off_rate"]) * 100}


CASES = (
    *(
        Case(
            f"history-{name.lower()}",
            f"An archive of 5,000,000 jobs in {name}",
            measure,
            (
                Column("slowest_ms", "A key's 100 jobs, slowest of 100, ms", 1),
                Column("median_ms", "Median, ms", 1),
                Column("rate", "Jobs taken in a second"),
            ),
            (Limit("slowest_ms", 100), AtLeast("rate", 5_000)),
            runs=1,
            method="Keys are looked up with `client.history`. A writer process then stores 100,000 more, with meta.",
        )
        for name, measure in (("SQLite", in_sqlite), ("PostgreSQL", in_postgresql))
    ),
    Case(
        "history-cost",
        "A drain with an archive in SQLite, against one without",
        cost,
        (
            Column("cost", "Slower by, %", 1),
            Column("on_rate", "With, jobs/s"),
            Column("off_rate", "Without, jobs/s"),
            Column("on_worker_us", "Worker and writer CPU with, µs a job"),
            Column("off_worker_us", "Without"),
        ),
        (Limit("cost", 10),),
        method="The writer process and the database share the machine's cores with the worker and the broker.",
    ),
)
