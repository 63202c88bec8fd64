"""Losing a worker, and running for long."""

import os
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from bench.case import Case, Column, Limit
from bench.lab import Lab, in_lab, job
from bench.processes import RunFailed
from bench.trial import Figures
from inturn.loadtest.options import Options
from inturn.loadtest.recorder import FLEET_STEPS, ROW
from inturn.loadtest.result import Sample
from inturn.loadtest.run import ProgressListener, run

SIZES = (0, 25_000, 50_000, 100_000)
PAUSED_KEYS = 100
SOAK_SECONDS, SOAK_RATE = 1200, 300


@in_lab
async def takeover(lab: Lab) -> Figures:
    await lab.open_app(partitions=1)
    owner, waiting, figures = await lab.worker(lab.record(1).path), 0, {}
    for key in range(PAUSED_KEYS):
        await lab.client.pause(key)
    for number, stated in enumerate(SIZES):
        size = stated and lab.sized(stated)
        await lab.submit(job("instant", n % PAUSED_KEYS, n // PAUSED_KEYS) for n in range(waiting, size))
        await lab.until(lambda size=size: lab.holds("queued", size), "Reading the jobs", every=0.1)
        heir = await lab.worker((record := lab.record(1)).path)
        if f"-{owner.pid}-" not in (await lab.client.partitions())[0].owner:
            raise RunFailed("The partition moved before the kill.")
        lab.kill(owner)
        figures[f"with_{stated}"] = await lab.time_to_start(record, PAUSED_KEYS + number) / 1000
        if not await lab.holds("queued", size):
            raise RunFailed("The new owner has lost jobs.")
        owner, waiting = heir, size
    return figures | {"growth": figures["with_100000"] / figures["with_25000"]}


class Gauges(ProgressListener):
    """Worker memory and broker disk, in MB, once a second."""

    def __init__(self, broker_folder: Path) -> None:
        self.memory: list[float] = []
        self.disk: list[float] = []
        self.wal: list[float] = []
        self._folder, self._next = broker_folder, 0.0

    def progress(self, sample: Sample, total: int) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + 1
            self.memory.append(sample.worker_mb - sample.finished * FLEET_STEPS * ROW.size / 1e6)
            sizes = disk_use(self._folder)
            self.wal.append(sizes.pop(".wal", 0) / 1e6)
            self.disk.append(sizes.total() / 1e6)


def disk_use(folder: Path) -> Counter[str]:
    """Bytes by the files' suffix."""
    sizes: Counter[str] = Counter()
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                sizes[Path(name).suffix] += Path(parent, name).stat().st_blocks * 512
    return sizes


@in_lab
async def soak(lab: Lab) -> Figures:
    gauges, seconds = Gauges(lab.trial.server.folder), max(SOAK_SECONDS * lab.trial.scale, 5)
    result = await run(Options.of("fleet", rate=SOAK_RATE, duration=seconds, partitions=2), lab.url, listener=gauges)
    figures: Figures = {name: result.check[name] for name in ("lost", "order_faults")}
    for name, samples in (("memory", gauges.memory), ("disk", gauges.disk)):
        peaks = [max(samples[len(samples) * n // 4 : len(samples) * (n + 1) // 4]) for n in range(4)]
        figures |= {f"{name}_{n}": peak for n, peak in enumerate(peaks, 1)}
        figures[name] = (peaks[3] / max(peaks[:3]) - 1) * 100
    return figures | {"wal": max(gauges.wal)}


def soak_columns(name: str, words: str) -> tuple[Column, ...]:
    quarters = (Column(f"{name}_{n}", f"{words}, peak in quarter {n}, MB") for n in range(1, 5))
    return (*quarters, Column(name, f"{words}, growth in the last quarter, %", 1))


CASES = (
    Case(
        "takeover",
        "Taking over a partition with waiting jobs",
        takeover,
        (
            *(Column(f"with_{size}", f"Seconds with {size:,} waiting", 2) for size in SIZES),
            Column("growth", "Times as long for four times the jobs", 1),
        ),
        (Limit("with_100000", 2), Limit("growth", 4.8)),
        runs=1,
        method=f"From kill -9 of the owner until a running worker starts a new job there. The jobs wait behind "
        f"{PAUSED_KEYS} paused keys. The time with none waiting is mostly that of noticing the death.",
    ),
    Case(
        "soak",
        "A 20-minute soak",
        soak,
        (
            *soak_columns("memory", "Worker RSS"),
            *soak_columns("disk", "Broker disk"),
            Column("wal", "Write-ahead log, peak, MB"),
        ),
        (Limit("memory", 5), Limit("disk", 10), Limit("lost", 0), Limit("order_faults", 0)),
        runs=1,
        by_default=False,
        method=f"The load test's fleet at {SOAK_RATE} jobs/s, less the recorder's memory. It has 2 partitions, "
        "so that their memory of finished ids fills up in the first half. The broker's disk leaves out its write-ahead "
        "log, which grows to a fixed size and then starts again.",
        timed=False,
    ),
)
