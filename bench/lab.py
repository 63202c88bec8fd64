"""For cases that only inturn runs: the load test's app, a client, and the processes around them."""

import asyncio
import inspect
import os
import secrets
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import wraps
from itertools import islice
from pathlib import Path
from typing import Any

import httpx
import psutil
import uvloop

from bench.processes import Child, RunFailed, family, running, total_rss
from bench.servers import free_port
from bench.trial import CHECKOUT, START_SECONDS, Figures, Trial
from inturn import Client, InturnError
from inturn.broker import declare
from inturn.loadtest.app_spec import WORKER, AppSpec
from inturn.loadtest.checker import Record
from inturn.loadtest.recorder import RECORD_VARIABLE

BATCH = 5000
APP = WORKER[-1]


class Lab(AsyncExitStack):
    client: Client

    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.trial, self.url = trial, trial.server.url
        self.token = secrets.token_hex(16)
        self._children: list[Child] = []
        self._peaks: dict[int, int] = {}
        self._families: dict[int, list[psutil.Process]] = {}
        self._families_stale = 0.0

    async def open_app(self, **app_spec: Any) -> None:
        """From here on, the client and new workers are those of a new app."""
        self.trial = replace(self.trial, app_spec=AppSpec(name=f"bench-{secrets.token_hex(3)}", **app_spec))
        await declare(self.url, self.trial.app_spec.name, self.trial.app_spec.partitions, settle=0)
        self.client = await self.enter_async_context(Client(self.trial.app_spec.name, self.url, timeout="2m"))

    def sized(self, count: int) -> int:
        return max(round(count * self.trial.scale), 1)

    def path(self, name: str) -> Path:
        return self.trial.folder / f"{name} {secrets.token_hex(3)}"

    def record(self, steps: int) -> Record:
        return Record(self.path("record"), steps)

    def python(self, name: str, *arguments: object, record: Path | None = None) -> Child:
        environment = self.trial.environment() | {"INTURN_TOKEN": self.token, RECORD_VARIABLE: str(record or "")}
        command = [sys.executable, *map(str, arguments)]
        self._children.append(self.enter_context(running(command, self.path(name), cwd=CHECKOUT, env=environment)))
        return self._children[-1]

    def kill(self, child: Child) -> None:
        self._children.remove(child)
        os.kill(child.pid, signal.SIGKILL)

    async def worker(self, record: Path, *flags: str, app: str = APP) -> Child:
        """Start a worker, and wait until it has joined and every partition has an owner."""
        child = self.python("worker", *WORKER[:-1], app, *flags, record=record)

        async def has_joined() -> bool:
            workers = await self.client.workers()
            owned = sum(len(each.owned) for each in workers)
            return owned == self.trial.app_spec.partitions and any(f"-{child.pid}-" in w.worker for w in workers)

        await self.until(has_joined, "The worker's start", every=0.1)
        return child

    async def http_server(self, *arguments: str) -> httpx.AsyncClient:
        """Start a program that takes `--port`, by default the API. Returns a client for it."""
        port = free_port()
        self.python("server", *(arguments or ("-m", "inturn", "api", APP)), "--port", port)
        headers = {"Authorization": f"Bearer {self.token}"}
        http = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False)
        await self.enter_async_context(http)

        async def answers() -> bool:
            with suppress(httpx.TransportError):
                return bool(await http.get("/readyz"))
            return False

        await self.until(answers, "The server's start", every=0.1)
        return http

    async def submit(self, jobs: Iterable[dict[str, Any]]) -> None:
        jobs = iter(jobs)
        while batch := list(islice(jobs, BATCH)):
            await self.client.submit_many(batch)
            self._look()

    async def holds(self, state: str, count: int) -> bool:
        return sum(partition.jobs.get(state, 0) for partition in await self.client.partitions()) >= count

    async def within(self, seconds: float, check: Callable[[], object], every: float = 0.01) -> bool:
        """Whether the check, plain or async, came true in time."""
        deadline = time.monotonic() + seconds
        while True:
            self._look()
            if await outcome if inspect.isawaitable(outcome := check()) else outcome:
                return True
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(every)

    async def until(
        self, check: Callable[[], object], what: str, seconds: float = START_SECONDS, every: float = 0.01
    ) -> None:
        if not await self.within(seconds, check, every):
            raise RunFailed(f"{what} took more than {seconds:g} s.")

    async def time_to_start(self, record: Record, key: int) -> float:
        """Milliseconds from submitting a job to its step. Nothing else may be running."""
        rows, submitted = record.count(), time.time()
        await self.client.submit("instant", key=key, args={"place": 0})
        # The step notes its own time, so looking seldom costs no accuracy and leaves the cores alone.
        await self.until(lambda: record.holds(rows + 1), "A job's start")
        return (record.steps()[rows].began - submitted) * 1000

    def peak_mb(self, child: Child) -> float:
        self._look()
        return self._peaks[child.pid] / 1e6

    def _look(self) -> None:
        for child in self._children:
            child.check()
            # Finding children reads the whole process table, so it is done only now and then.
            if child.pid not in self._families or time.monotonic() > self._families_stale:
                self._families[child.pid] = family(child.pid)
            self._peaks[child.pid] = max(self._peaks.get(child.pid, 0), total_rss(self._families[child.pid]))
        if time.monotonic() > self._families_stale:
            self._families_stale = time.monotonic() + 0.5


def job(name: str, key: int, place: int = 0, payload: str = "", **options: Any) -> dict[str, Any]:
    args = {"place": place, "payload": payload} if payload else {"place": place}
    return {"job": name, "key": str(key), "args": args, **options}


def in_lab(measure: Callable[[Lab], Awaitable[Figures]]) -> Callable[[Trial], Figures]:
    async def measure_in(trial: Trial) -> Figures:
        async with Lab(trial) as lab:
            return await measure(lab)

    @wraps(measure)
    def run(trial: Trial) -> Figures:
        try:
            return uvloop.run(measure_in(trial))
        except (InturnError, httpx.HTTPError, OSError) as error:
            raise RunFailed(f"{type(error).__name__}: {error}") from None

    return run
