"""The work inside the jobs under test, and its record. Standard library only, as the benchmarks' peers use it too.

Each step writes one row to a memory-mapped file. That takes no system call, and the rows outlive a killed worker.
Threads may share a file; processes may not.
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
RECORD_VARIABLE = "LOADTEST_RECORD"
FLEET_STEPS = 3
STEP_SECONDS = 0.02

_offsets = itertools.count(0, ROW.size)


@functools.cache
def _record() -> mmap.mmap:
    with Path(os.environ[RECORD_VARIABLE]).open("r+b") as file:
        return mmap.mmap(file.fileno(), 0)


def instant_step(key: int, place: int) -> None:
    now = time.time()
    ROW.pack_into(_record(), next(_offsets), key, place, 0, now, now)


async def device_step(key: int, place: int, step: int, seconds: float = STEP_SECONDS) -> None:
    began = time.time()
    if seconds:
        await asyncio.sleep(seconds)
    ROW.pack_into(_record(), next(_offsets), key, place, step, began, time.time())


def blocking_device_step(key: int, place: int, step: int) -> None:
    began = time.time()
    time.sleep(STEP_SECONDS)
    ROW.pack_into(_record(), next(_offsets), key, place, step, began, time.time())


def tally(item: int) -> None:
    """For a campaign the file has a byte for each item instead, since millions of rows would swell the worker."""
    counts = _record()
    counts[item] = min(counts[item] + 1, 255)
