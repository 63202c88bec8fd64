"""What metrics and idleness cost."""

import asyncio
import random
import threading
import time
from contextlib import suppress
from dataclasses import replace

import httpx

from bench.case import RSS, Case, Column, Limit
from bench.cases.peers import DRAIN, work_off
from bench.lab import Lab, in_lab
from bench.processes import RunFailed, cpu_seconds
from bench.servers import free_port
from bench.trial import Figures, Trial
from bench.workload import Workload
from inturn.loadtest.app_spec import AppSpec

IDLE_SECONDS = 10


def drain(trial: Trial, name: str, workload: Workload) -> Figures:
    figures = work_off(workload, replace(trial, app_spec=AppSpec(name=name)))
    if figures["unfinished"] or figures["order_faults"]:
        raise RunFailed(f'The "{name}" drain left jobs unfinished or out of order.')
    return figures


def scraped_drain(trial: Trial) -> Figures:
    port, done, scrapes = free_port(), threading.Event(), 0

    def scrape() -> None:
        nonlocal scrapes
        with httpx.Client(trust_env=False) as http:
            while not done.wait(1 if scrapes else 0.05):
                with suppress(httpx.TransportError):
                    scrapes += http.get(f"http://127.0.0.1:{port}/metrics").is_success

    (scraper := threading.Thread(target=scrape)).start()
    try:
        figures = drain(replace(trial, worker_flags=("--port", str(port))), "scraped", DRAIN)
    finally:
        done.set()
        scraper.join()
    if not scrapes:
        raise RunFailed("No scrape succeeded.")
    return figures


def metrics(trial: Trial) -> Figures:
    drains = [("plain", lambda: drain(trial, "plain", DRAIN)), ("scraped", lambda: scraped_drain(trial))]
    random.shuffle(drains)  # whichever goes second finds a broker that is still writing
    rates = {name: measure()["rate"] for name, measure in drains}
    return rates | {"cost": (1 - rates["scraped"] / rates["plain"]) * 100}


@in_lab
async def idle(lab: Lab) -> Figures:
    await lab.open_app()
    worker = await lab.worker(lab.record(1).path)
    await asyncio.sleep(1)
    pids = {"worker": worker.pid, "broker": lab.trial.server.pid}
    began, before = time.monotonic(), {who: cpu_seconds(pid) for who, pid in pids.items()}
    await asyncio.sleep(max(IDLE_SECONDS * lab.trial.scale, 1))
    seconds = time.monotonic() - began
    shares = {who: (cpu_seconds(pid) - before[who]) / seconds * 100 for who, pid in pids.items()}
    return shares | {"rss_mb": lab.peak_mb(worker)}


CASES = (
    Case(
        "metrics",
        "The cost of metrics",
        metrics,
        (
            Column("cost", "Throughput lost, %", 1),
            Column("plain", "Jobs/s with no metrics port"),
            Column("scraped", "Jobs/s, scraped each second"),
        ),
        (Limit("cost", 5),),
        method="Each run drains 50,000 one-step jobs both ways, in random order.",
    ),
    Case(
        "idle",
        "An idle worker with 16 partitions",
        idle,
        (Column("worker", "Worker CPU, % of a core", 2), Column("broker", "Broker CPU, % of a core", 2), RSS),
        (Limit("worker", 1), Limit("rss_mb", 130)),
        runs=1,
        method=f"Over {IDLE_SECONDS} s. Both figures are sums over the engine, its runner and the guard.",
        timed=False,
    ),
)
