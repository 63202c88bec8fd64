"""`inturn dev --reload`: a worker and an API in processes of their own, replaced when a file is saved.

A new worker starts beside the old one, as in a deploy. So code that cannot be loaded leaves the old code running.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from watchfiles import PythonFilter, awatch

from inturn.client import Client
from inturn.processes.guard import Row
from inturn.processes.spawning import Spawner
from inturn.wire.errors import InturnError
from inturn.wire.presence import WorkerStatus

_POLL_SECONDS = 0.1
_Process = subprocess.Popen[bytes]


class Reloader:
    """`worker` and `api` are the arguments of those two commands. `tell` prints a line for the developer."""

    def __init__(self, client: Client, worker: Sequence[str], api: Sequence[str], tell: Callable[[str], None]) -> None:
        self._client = client
        self._worker_arguments, self._api_arguments = worker, api
        self._tell = tell
        self._spawner = Spawner(check_seconds=60)
        self._started: dict[_Process, Row] = {}
        self._worker: _Process | None = None
        self._api: _Process | None = None

    async def run(self, folders: Sequence[Path], on_started: Callable[[], None]) -> bool:
        """Until SIGTERM or Ctrl-C. False if the first worker did not start."""
        watching = asyncio.create_task(self._watch(folders, on_started))

        def stop() -> None:
            watching.cancel()
            for process in self._started:
                process.terminate()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        try:
            with suppress(asyncio.CancelledError):
                await watching
            for process in list(self._started):
                await self._ended(process)
        finally:
            self._spawner.close()
        return watching.cancelled()

    async def _watch(self, folders: Sequence[Path], on_started: Callable[[], None]) -> None:
        only_code, is_first = PythonFilter(extra_extensions=[".toml"]), True
        # It also yields when nothing has changed, the first time just after it has begun to watch.
        async for changes in awatch(*folders, watch_filter=only_code, rust_timeout=200, yield_on_timeout=True):
            if is_first:
                if not await self._replace():
                    return
                is_first = False
                on_started()
            elif changes:
                self._tell(f"{os.path.relpath(min(path for _, path in changes))} has changed. Reloading...")
                has_worked = await self._replace()
                self._tell("Reloaded." if has_worked else "Not reloaded. The old code runs until you save again.")
            for process in [each for each in self._started if each.poll() is not None]:
                await self._ended(process)

    async def _replace(self) -> bool:
        worker = self._start("worker", *self._worker_arguments)
        if not await self._until(worker, lambda statuses: any(_is_of(worker, each) for each in statuses)):
            return False
        # The old worker finishes its running steps meanwhile.
        for process in filter(None, (self._worker, self._api)):
            process.terminate()
        if self._api:
            await self._ended(self._api)
        old, self._worker, self._api = self._worker, worker, self._start("api", *self._api_arguments)

        def has_taken_over(statuses: list[WorkerStatus]) -> bool:
            # Workers that the developer has started own a share too.
            staying = [each for each in statuses if not (old and _is_of(old, each))]
            return bool(staying) and sum(len(each.owned) for each in staying) >= staying[0].partitions

        return await self._until(worker, has_taken_over)

    def _start(self, *arguments: str) -> _Process:
        # Cached bytecode goes by a file's size and whole seconds, and so can miss a quick edit.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        process, row = self._spawner.spawn([sys.executable, "-m", "inturn", *arguments], env)
        self._started[process] = row
        return process

    async def _until(self, worker: _Process, check: Callable[[list[WorkerStatus]], bool]) -> bool:
        """False if the worker ends first."""
        while worker.poll() is None:
            with suppress(InturnError):
                if check(await self._client.workers()):
                    return True
            await asyncio.sleep(_POLL_SECONDS)
        return False

    async def _ended(self, process: _Process) -> None:
        while process.poll() is None:
            await asyncio.sleep(_POLL_SECONDS)
        if row := self._started.pop(process, None):
            row.assign(0)


def _is_of(process: _Process, status: WorkerStatus) -> bool:
    return f"-{process.pid}-" in status.worker
