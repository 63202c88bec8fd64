"""Temporal keeps a key's order with one workflow per key, which takes its jobs as signals."""

import os
from collections import deque
from collections.abc import Iterator
from datetime import timedelta

import uvloop
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from bench import recorder
from bench.contenders.sending import in_key_order
from bench.workload import Job

ADDRESS = os.environ["BENCH_URL"]
QUEUE = "bench"
TIMEOUT = timedelta(minutes=10)


@activity.defn
async def instant_step(key: int, place: int) -> None:
    recorder.instant_step(key, place)


@activity.defn
async def device_step(key: int, place: int, step: int) -> None:
    await recorder.device_step(key, place, step)


@workflow.defn
class Lane:
    def __init__(self) -> None:
        self.waiting: deque[tuple[str, int]] = deque()

    @workflow.signal
    def add(self, name: str, place: int) -> None:
        self.waiting.append((name, place))

    @workflow.run
    async def run(self, key: int) -> None:
        execute = workflow.execute_local_activity
        # It stays open. One that tries to end as a signal comes is replayed, and its local activities run again.
        while True:
            await workflow.wait_condition(lambda: bool(self.waiting))
            name, place = self.waiting.popleft()
            if name == "instant":
                await execute(instant_step, args=[key, place], start_to_close_timeout=TIMEOUT)
            else:
                for step in range(recorder.FLEET_STEPS):
                    await execute(device_step, args=[key, place, step], start_to_close_timeout=TIMEOUT)


async def submit(jobs: Iterator[Job]) -> None:
    client = await Client.connect(ADDRESS)

    async def send(job: Job) -> None:
        await client.start_workflow(
            Lane.run,
            job.key,
            id=str(job.key),
            task_queue=QUEUE,
            start_signal="add",
            start_signal_args=[job.name, job.place],
        )

    await in_key_order(jobs, [send] * 32)


fill = submit


async def work() -> None:
    await Worker(
        await Client.connect(ADDRESS),
        task_queue=QUEUE,
        workflows=[Lane],
        activities=[instant_step, device_step],
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_workflow_tasks=500,
        max_concurrent_local_activities=500,
        max_concurrent_workflow_task_polls=16,
    ).run()


if __name__ == "__main__":
    uvloop.run(work())
