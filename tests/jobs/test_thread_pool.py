"""The pool loses no wake-up. Nothing here calls `start_waiting`, which would hide that."""

import asyncio
import sys
import threading
from functools import partial
from random import Random

import pytest

from inturn.runner import threads
from tests.support.signals import PATIENCE


@pytest.fixture
async def pool(monkeypatch):
    # So that threads change turns at odd places, and end just as they are wanted.
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.001)
    interval, pool = sys.getswitchinterval(), threads.Threads()
    sys.setswitchinterval(1e-6)
    yield pool
    sys.setswitchinterval(interval)
    pool.shutdown()


async def results_of(pool, functions):
    results = [asyncio.get_running_loop().create_future() for _ in functions]
    for function, result in zip(functions, results, strict=True):
        pool.run(function, result.set_result)
    return await asyncio.wait_for(asyncio.gather(*results), PATIENCE)


async def test_work_that_blocks_never_keeps_other_work_from_a_thread(pool):
    random = Random(0)
    for _ in range(100):
        together = threading.Barrier(count := random.randint(1, 12))
        assert sorted(await results_of(pool, [together.wait] * count)) == list(range(count))


async def test_each_piece_of_work_runs_once_when_the_system_refuses_threads(pool, monkeypatch):
    start, ran = threading.Thread.start, []

    def start_few(thread):
        if thread.name == "inturn-step" and pool.count > 2:
            raise RuntimeError("can't start new thread")
        start(thread)

    def work(number):
        threading.Event().wait(0.001)
        ran.append(number)
        return number

    monkeypatch.setattr(threading.Thread, "start", start_few)
    monkeypatch.setattr(threads, "IDLE_SECONDS", PATIENCE)
    numbers = list(range(100))
    assert await results_of(pool, [partial(work, number) for number in numbers]) == numbers
    assert sorted(ran) == numbers
    assert pool.count == 1
