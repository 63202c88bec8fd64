"""The work inside every contender's jobs, and its record. Standard library only.

Each step writes one row to a memory-mapped file that the harness reads. That takes no system call, and
the rows outlive a killed worker. Threads may share the file; processes may not.
"""

import asyncio
import functools
import itertools
import mmap
import os
import struct
import time
from pathlib import Path

ROW = struct.Struct("=iiidd")  # key, the job's place in its key, step, began, ended
FLEET_STEPS = 3
STEP_SECONDS = 0.02

_offsets = itertools.count(0, ROW.size)


@functools.cache
def _rows() -> mmap.mmap:
    with Path(os.environ["BENCH_RECORD"]).open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def instant_step(key: int, place: int) -> None:
    now = time.time()
    ROW.pack_into(_rows(), next(_offsets), key, place, 0, now, now)


async def device_step(key: int, place: int, step: int) -> None:
    began = time.time()
    await asyncio.sleep(STEP_SECONDS)
    ROW.pack_into(_rows(), next(_offsets), key, place, step, began, time.time())


def blocking_device_step(key: int, place: int, step: int) -> None:
    began = time.time()
    time.sleep(STEP_SECONDS)
    ROW.pack_into(_rows(), next(_offsets), key, place, step, began, time.time())
