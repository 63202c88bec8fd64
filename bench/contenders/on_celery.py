import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from uuid import uuid4

import amqp
import orjson
from celery import Celery
from kombu.serialization import dumps, register

from bench import recorder
from bench.contenders.backlog import publish_backlog
from bench.contenders.sending import from_threads
from bench.workload import Job

URL = os.environ["BENCH_URL"]

register("orjson", orjson.dumps, orjson.loads, "application/x-orjson", "binary")

app = Celery(broker=URL)
app.conf.update(
    broker_transport_options={"confirm_publish": True},
    accept_content=["orjson"],
    task_serializer="orjson",
    task_protocol=1,  # keeps the fields in the body, which is cheaper than AMQP headers
    task_acks_late=True,
    task_ignore_result=True,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)


@app.task(name="instant")
def instant(key: int, place: int) -> None:
    recorder.instant_step(key, place)


@app.task(name="upgrade")
def upgrade(key: int, place: int) -> None:
    for step in range(recorder.FLEET_STEPS):
        recorder.blocking_device_step(key, place, step)


def encode(job: Job) -> amqp.Message:
    eta = datetime.fromtimestamp(job.due, UTC) if job.due else None
    task = app.amqp.create_task_message(str(uuid4()), job.name, (job.key, job.place), eta=eta, ignore_result=True)
    content_type, encoding, body = dumps(task.body, "orjson")
    return amqp.Message(body, content_type=content_type, content_encoding=encoding, application_headers=task.headers)


def fill(jobs: Iterator[Job]) -> None:
    with app.connection_for_write() as connection:
        app.amqp.queues["celery"](connection.default_channel).declare()
    publish_backlog(URL, "celery", map(encode, jobs))


def submit(jobs: Iterator[Job]) -> None:
    def connect() -> Callable[[Job], object]:
        producer = app.amqp.Producer(app.connection_for_write().default_channel, auto_declare=False)
        return lambda job: app.tasks[job.name].apply_async((job.key, job.place), producer=producer)

    from_threads(jobs, connect)
