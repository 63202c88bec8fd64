import math
import os
from collections.abc import Callable, Iterator

import amqp
import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker
from dramatiq.common import dq_name
from dramatiq.middleware import Retries

from bench import recorder
from bench.contenders.backlog import publish_backlog
from bench.contenders.sending import from_threads
from bench.workload import Job

URL = os.environ["BENCH_URL"]
DELAYED = os.environ["BENCH_CASE"] == "delay"

# The worker republishes due jobs one at a time, and falls seconds behind if it waits for each confirm.
broker = RabbitmqBroker(url=URL, confirm_delivery=not DELAYED, middleware=[Retries()])
dramatiq.set_broker(broker)


@dramatiq.actor
def instant(key: int, place: int) -> None:
    recorder.instant_step(key, place)


@dramatiq.actor
def upgrade(key: int, place: int) -> None:
    for step in range(recorder.FLEET_STEPS):
        recorder.blocking_device_step(key, place, step)


def encode(job: Job) -> amqp.Message:
    message = broker.get_actor(job.name).message(job.key, job.place)
    if job.due:  # what `send_with_options(delay=)` does
        message = message.copy(queue_name=dq_name("default"), options={"eta": math.ceil(job.due * 1000)})
    return amqp.Message(message.encode())


def fill(jobs: Iterator[Job]) -> None:
    broker.declare_queue("default", ensure=True)
    publish_backlog(URL, dq_name("default") if DELAYED else "default", map(encode, jobs))


def submit(jobs: Iterator[Job]) -> None:
    def connect() -> Callable[[Job], object]:
        broker.channel.queue_declare("default", passive=True)  # opens this thread's connection
        return lambda job: broker.get_actor(job.name).send(job.key, job.place)

    broker.declare_queue("default", ensure=True)
    from_threads(jobs, connect)


submit_singly = submit
