"""How quickly the archive takes jobs in and finds them, and what it costs workers."""

import asyncio
import gc
import os
import random
import resource
import statistics
import time
from dataclasses import replace

import orjson
from sqlalchemy import func, select, text

from bench.case import AtLeast, Case, Column, Limit
from bench.cases.peers import DRAIN
from bench.processes import RunFailed, cpu_seconds, family
from bench.servers import Servers
from bench.trial import START_SECONDS, Figures, Trial
from inturn import Client
from inturn.history.database import Database
from inturn.history.pipe import Order, Piece
from inturn.history.schema import JOBS
from inturn.history.settings import checked_url
from inturn.loadtest.app_spec import AppSpec
from inturn.wire.times import wall_clock
from inturn.worker.archiver import WRITER_MODULE, WriterProcess

APP = "bench"
ROWS, JOBS_PER_KEY, TAKEN_IN, LOOKUPS = 5_000_000, 100, 100_000, 100
# About 2 MB at once, as a worker gives its writer when records are waiting.
PER_MESSAGE, MESSAGES_AT_ONCE = 500, 14
# Longer than a record takes from its job's end to the database.
SETTLE_SECONDS = 1.5


def record(key: str, at: int, serial: int, job_id: str, **labels: object) -> bytes:
    body = orjson.dumps({"job": "upgrade", "id": job_id, "args": {"version": "2.10"}, **labels}).decode()
    fields = {"kind": "job", "key": key, "at": at, "serial": serial, "id": job_id, "job": "upgrade"}
    ended = {"state": "succeeded", "due": (now := wall_clock()), "labels": body, "started": now}
    return orjson.dumps(fields | ended | {"worker": "host-4711-ab12"})


def load(url: str, rows: int, keys: int) -> None:
    """The database makes the rows itself, and its indexes afterwards. Each key's are spread over the whole table."""
    database = Database(url, writes=True)
    database.migrate()
    if database.is_sqlite:
        # SQLite cannot add a primary key later, so all of that is kept in memory meanwhile.
        before = ["PRAGMA cache_size = -1000000", "PRAGMA journal_mode = OFF", "PRAGMA synchronous = OFF"]
        numbers = "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :rows)"
        after = []
    else:
        before = ["SET maintenance_work_mem = '1GB'", "ALTER TABLE inturn_jobs DROP CONSTRAINT inturn_jobs_pkey"]
        numbers = "WITH numbers(n) AS (SELECT generate_series(1, CAST(:rows AS bigint)))"
        after = ["ALTER TABLE inturn_jobs ADD PRIMARY KEY (app, key, at, serial)", "ANALYZE inturn_jobs"]
    key, first = "'sw-' || (n % :keys)", wall_clock() - rows
    insert = (
        f"{numbers} INSERT INTO inturn_jobs (app, key, at, serial, id, job, state, summary) "
        f"SELECT :app, {key}, :first + n, n, '' || n, 'upgrade', 'succeeded', :head || {key} || :tail FROM numbers"
    )
    head, tail = record("KEY", first, first * 1000, "0" * 20).decode().split("KEY")
    with database.engine.connect() as connection:
        # SQLite takes its settings only outside a transaction.
        cursor = connection.connection.cursor()
        for statement in before:
            cursor.execute(statement)
        for index in JOBS.indexes:
            index.drop(connection)
        values = {"app": APP, "rows": rows, "keys": keys, "first": first, "head": head, "tail": tail}
        connection.execute(text(insert), values)
        for index in JOBS.indexes:
            index.create(connection)
        for statement in after:
            cursor.execute(statement)
        connection.commit()
        cursor.execute("PRAGMA journal_mode = WAL" if database.is_sqlite else "CHECKPOINT")
        cursor.close()
    database.engine.dispose()
    # What is measured next must not wait for these rows to reach the disk.
    os.sync()


async def lookup_millis(url: str, keys: int) -> list[float]:
    client, times = Client(APP, history_url=url), []
    await client.history(limit=1)  # imports the driver and connects
    gc.collect()  # of the benchmark's own garbage
    for _ in range(LOOKUPS):
        began = time.perf_counter()
        page = await client.history(key=f"sw-{random.randrange(keys)}")
        times.append((time.perf_counter() - began) * 1000)
        if len(page.jobs) != JOBS_PER_KEY:
            raise RunFailed(f"A key's history has {len(page.jobs)} jobs.")
    return times


async def write_all(url: str, pieces: list[Piece]) -> Figures:
    """With a new writer process. Its start is left out of the seconds, but not out of its processor time."""
    writer, before = WriterProcess(), resource.getrusage(resource.RUSAGE_CHILDREN)

    async def write(some: list[Piece]) -> None:
        answer = await writer.carry_out(Order(url, APP, wall_clock(), some, prune=False, oldest_kept=None))
        if answer.error or answer.unreadable:
            raise RunFailed(f"The writer answered {answer}.")

    try:
        await write([])
        began = time.perf_counter()
        for start in range(0, len(pieces), MESSAGES_AT_ONCE):
            await write(pieces[start : start + MESSAGES_AT_ONCE])
        seconds = time.perf_counter() - began
    finally:
        await writer.stop()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {"seconds": seconds, "cpu": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}


def cpu_to_start_a_writer(url: str) -> float:
    return asyncio.run(write_all(url, []))["cpu"]


def stored(database: Database) -> int:
    with database.transaction() as connection:
        return connection.scalar(select(func.count()).select_from(JOBS)) or 0


def intake(url: str, count: int, keys: int) -> Figures:
    now, database = wall_clock(), Database(url, writes=False)
    lines = [
        record(f"sw-{random.randrange(keys)}", now + n, n, f"{n:020}", meta={"ticket": f"CHG-{n // 1000}"})
        for n in range(count)
    ]
    pieces = [Piece(b"\n".join(lines[start : start + PER_MESSAGE])) for start in range(0, count, PER_MESSAGE)]
    took = asyncio.run(write_all(url, pieces))
    if (missing := keys * JOBS_PER_KEY + count - stored(database)) != 0:
        raise RunFailed(f"{missing} jobs are missing from the archive.")
    database.engine.dispose()
    return {"rate": count / took["seconds"], "writer_us": (took["cpu"] - cpu_to_start_a_writer(url)) / count * 1e6}


def measure_at(url: str, trial: Trial) -> Figures:
    keys = max(round(ROWS * trial.scale / JOBS_PER_KEY), 1)
    load(url := checked_url(url), keys * JOBS_PER_KEY, keys)
    times = asyncio.run(lookup_millis(url, keys))
    lookups = {"slowest_ms": max(times), "median_ms": statistics.median(times)}
    return lookups | intake(url, max(round(TAKEN_IN * trial.scale), 1), keys)


def in_sqlite(trial: Trial) -> Figures:
    return measure_at(f"sqlite:///{trial.folder}/history.db", trial)


def in_postgresql(trial: Trial) -> Figures:
    with Servers() as servers, servers.empty("postgresql") as server:
        return measure_at(server.url, trial)


def drain_cpu(trial: Trial, name: str, url: str | None) -> Figures:
    """Microseconds for each job, from the first until all have ended and are in the archive, if there is one."""
    trial = replace(trial, app_spec=AppSpec(name=name), settings={"INTURN_HISTORY_URL": url} if url else {})
    workload, database = trial.sized(DRAIN), url and Database(url, writes=False)
    trial.produce("fill", workload)
    with trial.worker(workload) as worker:
        child = worker.child

        def cpu() -> Figures:
            writer = sum(cpu_seconds(each.pid) for each in family(child.pid) if WRITER_MODULE in each.cmdline())
            return {
                "writer": writer,
                "engine": cpu_seconds(child.pid) - writer,
                "broker": cpu_seconds(trial.server.pid),
            }

        if not child.wait_until(lambda: worker.record.holds(1), START_SECONDS):
            raise child.failure("ran no job")
        # The writer may still be starting, so all of its time counts here, and the caller takes a start off.
        before = cpu() | {"writer": 0}
        if not child.wait_until(lambda: worker.record.holds(workload.size), trial.cap):
            raise child.failure("left jobs unfinished")
        time.sleep(SETTLE_SECONDS)
        if database and not child.wait_until(lambda: stored(database) == workload.size, trial.cap):
            raise child.failure(f"archived {stored(database)} of {workload.size} jobs")
        return {who: (seconds - before[who]) / workload.size * 1e6 for who, seconds in cpu().items()}


def cost(trial: Trial) -> Figures:
    url = f"sqlite:///{trial.folder}/history.db"
    Database(url, writes=True).migrate()
    start_us = cpu_to_start_a_writer(url) / trial.sized(DRAIN).size * 1e6
    urls = [("off", None), ("on", url)]
    random.shuffle(urls)  # whichever goes second finds a broker that is still writing
    drains = {name: drain_cpu(trial, name, each) for name, each in urls}
    figures = {f"{name}_{who}": micros for name in drains for who, micros in drains[name].items()}
    figures["on_writer"] -= start_us
    return figures | {
        "cost": ((figures["on_engine"] + figures["on_writer"]) / figures["off_engine"] - 1) * 100,
        "engine_cost": (figures["on_engine"] / figures["off_engine"] - 1) * 100,
    }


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
                Column("writer_us", "Writer CPU, µs a job", 1),
            ),
            (Limit("slowest_ms", 100), AtLeast("rate", 5_000)),
            runs=1,
            method=(
                "Random keys are looked up with `client.history`, in a database that has just been filled. "
                "A writer process then stores 100,000 more jobs, with meta, each under a random key of the 50,000."
            ),
        )
        for name, measure in (("SQLite", in_sqlite), ("PostgreSQL", in_postgresql))
    ),
    Case(
        "history-cost",
        "A drain with an archive in SQLite, against one without",
        cost,
        (
            Column("cost", "More CPU a job, writer included, %", 1),
            Column("engine_cost", "More CPU a job in engine and runner alone, %", 1),
            Column("off_engine", "Engine and runner without, µs a job", 1),
            Column("on_engine", "With", 1),
            Column("on_writer", "Writer", 1),
            Column("off_broker", "Broker without", 1),
            Column("on_broker", "With", 1),
        ),
        (Limit("engine_cost", 10), Limit("cost", 10)),
        method=(
            "Each run drains 50,000 jobs that do nothing both ways, in random order, until all are in the archive. "
            "The writer's time includes SQLite's own, and leaves out that of starting its process."
        ),
    ),
)
