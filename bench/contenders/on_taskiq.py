import os
from collections.abc import Iterator
from uuid import uuid4

import amqp
from taskiq import TaskiqMessage
from taskiq.serializers import ORJSONSerializer
from taskiq_aio_pika import AioPikaBroker

from bench import recorder
from bench.contenders.backlog import publish_backlog
from bench.contenders.sending import from_tasks
from bench.workload import Job

URL = os.environ["BENCH_URL"]

broker = AioPikaBroker(URL, qos=1000).with_serializer(ORJSONSerializer())


@broker.task("instant")
async def instant(key: int, place: int) -> None:
    recorder.instant_step(key, place)


@broker.task("upgrade")
async def upgrade(key: int, place: int) -> None:
    for step in range(recorder.FLEET_STEPS):
        await recorder.device_step(key, place, step)


def encode(job: Job) -> amqp.Message:
    headers = {"task_id": uuid4().hex, "task_name": job.name}
    message = TaskiqMessage(**headers, labels={}, args=[job.key, job.place], kwargs={})
    return amqp.Message(broker.formatter.dumps(message).message, application_headers=headers)


async def fill(jobs: Iterator[Job]) -> None:
    await broker.startup()
    await broker.shutdown()
    publish_backlog(URL, "taskiq", map(encode, jobs))


async def submit(jobs: Iterator[Job]) -> None:
    tasks = broker.get_all_tasks()
    await broker.startup()
    await from_tasks(jobs, lambda job: tasks[job.name].kiq(job.key, job.place))
    await broker.shutdown()
