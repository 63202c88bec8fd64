"""Jobs that keep a core busy, or last for ever. Each step adds its time to a file that processes can share."""

import asyncio
import os
import struct
import time

from inturn import App
from inturn.loadtest.app_spec import APP_SPEC_VARIABLE, AppSpec
from inturn.loadtest.recorder import RECORD_VARIABLE

STEP_SECONDS = 0.002

spec = AppSpec.model_validate_json(os.environ[APP_SPEC_VARIABLE])
app = App(spec.name, partitions=spec.partitions)
record = os.open(os.environ[RECORD_VARIABLE], os.O_WRONLY | os.O_APPEND)


@app.step
async def compute() -> None:
    # By the thread's own clock, so that the work is the same however the cores are shared.
    until = time.thread_time() + STEP_SECONDS
    while time.thread_time() < until:
        pass
    os.write(record, struct.pack("d", time.time()))


@app.step(timeout="1d")
async def last() -> None:
    os.write(record, struct.pack("d", time.time()))
    await asyncio.Event().wait()


@app.job
async def work() -> None:
    await compute()


@app.job
async def hold() -> None:
    await last()
