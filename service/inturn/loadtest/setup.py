"""Setting a load test up, and taking it down again however it ends."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import psutil

from inturn import BrokerError, Client, InturnError
from inturn.broker import Dialer, declare
from inturn.broker.errors import plain_errors
from inturn.loadtest.app_spec import WORKER, AppSpec
from inturn.loadtest.recorder import RECORD_VARIABLE
from inturn_topology import Names
from inturn_topology.remove import remove

START_SECONDS = 120
_REMOVE_SECONDS = 120


class LoadTestError(InturnError):
    """The load test itself could not go on."""


class WorkerProcess:
    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self._process, self._log = process, log
        self._engine = psutil.Process(process.pid)

    @cached_property
    def processes(self) -> list[psutil.Process]:
        """The engine and those that it has started. Ask once the worker serves."""
        return [self._engine, *self._engine.children()]

    @property
    def megabytes(self) -> float:
        return sum(each.memory_info().rss for each in self.processes if each.is_running()) / 1e6

    def check(self) -> None:
        if (status := self._process.poll()) is not None:
            said = self._log.read_text(errors="replace")[-2000:]
            raise LoadTestError(f"A worker exited with status {status}.\n{said}")


@contextmanager
def worker_process(app_spec: AppSpec, url: str, record: Path, log: Path) -> Iterator[WorkerProcess]:
    # The user's own INTURN_ settings are for their app, such as the management URL of another broker.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("INTURN_")}
    environment = inherited | app_spec.environment() | {"INTURN_URL": url, RECORD_VARIABLE: str(record)}
    with log.open("wb") as output:
        # In a session of its own, so that Ctrl-C reaches only us.
        process = subprocess.Popen(
            [sys.executable, *WORKER],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield WorkerProcess(process, log)
    finally:
        process.kill()
        process.wait()


async def until_balanced(client: Client, workers: list[WorkerProcess], partitions: int) -> None:
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        for worker in workers:
            worker.check()
        shares = [len(each.owned) for each in await client.workers()]
        if len(shares) == len(workers) and sum(shares) == partitions and max(shares) - min(shares) <= 1:
            return
        await asyncio.sleep(0.1)
    raise LoadTestError(f"The workers did not share out the partitions within {START_SECONDS} s.")


@asynccontextmanager
async def temporary_app(url: str, name: str, partitions: int) -> AsyncIterator[None]:
    # First, so that a broker that cannot be reached is not also reported as left untidy.
    await (await Dialer(url, f"inturn {name}")()).close()
    try:
        await declare(url, name, partitions)
        yield
    finally:
        removing = asyncio.create_task(_remove(url, name, partitions))
        while not removing.done():
            # A Ctrl-C now has nothing left to interrupt but the tidying.
            with suppress(asyncio.CancelledError):
                await asyncio.wait([removing])
        removing.result()


async def _remove(url: str, name: str, partitions: int) -> None:
    try:
        async with asyncio.timeout(_REMOVE_SECONDS):
            link = await Dialer(url, f"inturn {name}")()
            try:
                async with plain_errors():
                    await remove(link.connection, Names(name), partitions)
            finally:
                await link.close()
    except (BrokerError, TimeoutError) as error:
        raise LoadTestError(
            f"The test could not tidy up: {str(error) or 'no answer in time.'} "
            f'Delete the queues and exchanges whose names start with "{name}."'
        ) from None
