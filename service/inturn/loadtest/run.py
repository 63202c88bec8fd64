"""One load test, from an empty broker to its result."""

import asyncio
import math
import secrets
import tempfile
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from datetime import UTC, datetime
from pathlib import Path

import psutil

from inturn import Client
from inturn.broker.urls import parse_urls, place_of
from inturn.loadtest.options import Options
from inturn.loadtest.result import Result, Sample, counts_of, percentiles_of, windows_of
from inturn.loadtest.scenarios import SCENARIOS, Scenario
from inturn.loadtest.setup import WorkerProcess, temporary_app, until_balanced, worker_process

SAMPLE_SECONDS = 0.1
_MOST_SAMPLES = 600


class ProgressListener:
    """Is told how a test is going."""

    def phase(self, words: str) -> None:
        pass

    def progress(self, sample: Sample, total: int) -> None:
        pass


async def run(
    options: Options, url: str, *, broker_pid: int | None = None, listener: ProgressListener | None = None
) -> Result:
    name, listener = f"loadtest-{secrets.token_hex(4)}", listener or ProgressListener()
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="inturn-loadtest-")))
        listener.phase(f'Setting up app "{name}"')
        scenario = SCENARIOS[options.scenario](options, folder)
        await stack.enter_async_context(temporary_app(url, name, options.partitions))
        workers = [
            stack.enter_context(
                worker_process(scenario.app_spec(name), url, scenario.record_for_a_worker(), folder / f"{number}.log")
            )
            for number in range(options.workers)
        ]
        client = await stack.enter_async_context(Client(name, url, timeout=max(options.patience, 30)))
        stack.callback(listener.phase, "Tidying up")
        await until_balanced(client, workers, options.partitions)

        listener.phase(f"Running {options.size:,} {scenario.unit}")
        processes_of = {"workers": [each for worker in workers for each in worker.processes]}
        if broker_pid:
            processes_of["broker"] = [psutil.Process(broker_pid)]
        before = {who: _cpu_seconds(processes) for who, processes in processes_of.items()}
        samples = await _drive(scenario, client, workers, lambda sample: listener.progress(sample, options.size))
        cpu = {who: _cpu_seconds(processes) - before[who] for who, processes in processes_of.items()}
        broker = "embedded" if broker_pid else ", ".join(map(place_of, parse_urls(url)))
        return _result(scenario, name, broker, samples, cpu)


async def _drive(
    scenario: Scenario, client: Client, workers: list[WorkerProcess], show: Callable[[Sample], None]
) -> list[Sample]:
    """Send the load, and sample until all of it is done or nothing has moved for too long."""
    options, samples = scenario.options, []
    scenario.start = time.time()
    # Work is not overdue before the last of it is due.
    last_progress, finished = scenario.start + options.duration + options.delay, 0.0
    awaited: float = options.size
    sending = asyncio.create_task(scenario.send(client))
    try:
        while True:
            await asyncio.sleep(SAMPLE_SECONDS)
            for worker in workers:
                worker.check()
            before, finished, now = finished, scenario.finished(), time.time()
            memory = max(worker.megabytes for worker in workers)
            seconds, done = round(now - scenario.start, 3), min(int(finished), options.size)
            samples.append(Sample(seconds=seconds, sent=scenario.sent, finished=done, worker_mb=round(memory, 1)))
            show(samples[-1])
            if finished > before:
                last_progress = max(last_progress, now)
            if sending.done():
                sending.result()
                if finished >= awaited:
                    # Repeats count toward progress, so only the checker can say that the work is all done.
                    checked = scenario.check()[0]
                    if not checked.lost:
                        return samples
                    awaited = math.nextafter(finished, math.inf)
                if now > last_progress + options.patience + options.step_time:
                    return samples
    finally:
        sending.cancel()
        await asyncio.gather(sending, return_exceptions=True)


def _result(scenario: Scenario, name: str, broker: str, samples: list[Sample], cpu: dict[str, float]) -> Result:
    options, (checked, latencies) = scenario.options, scenario.check()
    ended = next(sample.seconds for sample in samples if sample.finished == samples[-1].finished)
    seconds = max(ended - options.delay, SAMPLE_SECONDS)
    every = len(samples) // _MOST_SAMPLES + 1
    return Result(
        scenario=options.scenario,
        options=options.described(),
        app=name,
        broker=broker,
        started=datetime.fromtimestamp(scenario.start, UTC),
        unit=scenario.unit,
        passed=checked.passed,
        check=counts_of(checked),
        seconds=round(seconds, 3),
        rate=round(checked.finished / seconds, 1),
        latency_name=scenario.latency_name,
        latency_ms=percentiles_of(latencies),
        cpu_us={who: round(spent / max(checked.finished, 1) * 1e6, 1) for who, spent in cpu.items()},
        worker_mb=max(sample.worker_mb for sample in samples),
        samples=samples[::-every][::-1],
        latency_over_time=windows_of(latencies, scenario.start, options.duration),
    )


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(
        times.user + times.system for times in (process.cpu_times() for process in processes if process.is_running())
    )
