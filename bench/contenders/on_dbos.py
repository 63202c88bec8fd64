"""DBOS keeps a key's order with a partitioned queue that runs one workflow of a partition at a time."""

import os
import threading
from collections.abc import Iterator
from itertools import islice

import sqlalchemy
from dbos import DBOS, DBOSClient, EnqueueOptions, run_dbos_database_migrations

from bench import recorder
from bench.workload import Job

URL = os.environ["BENCH_URL"]
NAME = "bench"
BATCH = 100
AT_ONCE = 300


@DBOS.workflow(name="instant")
def instant(key: int, place: int) -> None:
    # As in inturn, a job of one step needs no record but its outcome.
    recorder.instant_step(key, place)


@DBOS.step()
def device_step(key: int, place: int, step: int) -> None:
    recorder.blocking_device_step(key, place, step)


@DBOS.workflow(name="upgrade")
def upgrade(key: int, place: int) -> None:
    for step in range(recorder.FLEET_STEPS):
        device_step(key, place, step)


def prepare() -> None:
    run_dbos_database_migrations(URL)
    client = DBOSClient(system_database_url=URL, application_name=NAME)
    # With one at a time and no global limit, it takes the heads of all partitions in one query.
    client.register_queue(NAME, partition_concurrency=1, worker_concurrency=AT_ONCE, polling_interval_sec=0.05)
    client.destroy()


def options(job: Job) -> EnqueueOptions:
    # Workflows that were enqueued in the same millisecond run in the order of their ids.
    workflow_id = f"{job.key}.{job.place:09}"
    return EnqueueOptions(
        workflow_name=job.name, queue_name=NAME, queue_partition_key=str(job.key), workflow_id=workflow_id
    )


def submit(jobs: Iterator[Job]) -> None:
    client = DBOSClient(system_database_url=URL, application_name=NAME)
    with database().connect() as connection:
        while batch := list(islice(jobs, BATCH)):
            with connection.begin():
                for job in batch:
                    client.enqueue_in_transaction(connection, options(job), job.key, job.place)
    client.destroy()


def fill(jobs: Iterator[Job]) -> None:
    submit(jobs)
    with database().begin() as connection:
        connection.exec_driver_sql("ANALYZE")  # as autovacuum would, given a minute


def database() -> sqlalchemy.Engine:
    return sqlalchemy.create_engine(sqlalchemy.make_url(URL).set(drivername="postgresql+psycopg"))


if __name__ == "__main__":
    DBOS(config={"name": NAME, "system_database_url": URL, "log_level": "ERROR", "sys_db_pool_size": 8})
    DBOS.launch()
    threading.Event().wait()
