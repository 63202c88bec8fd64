"""What a job's history costs: as it grows, and against an earlier commit."""

import atexit
import functools
import itertools
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from bench.case import AtLeast, Case, Column, Limit, cpu_columns, prefixed
from bench.cases.costs import drain
from bench.cases.peers import DRAIN, FLEET
from bench.lab import Lab, in_lab
from bench.processes import RunFailed, cpu_seconds, output_of
from bench.trial import BASELINE, CHECKOUT, SOURCE_FOLDERS, Figures, Trial
from bench.workload import Workload

WORKLOADS = {"drain": DRAIN, "fleet": FLEET}
ONE_KEY = Workload("instant", keys=1, jobs_per_key=3_000)

_pairs = itertools.count()


@in_lab
async def polling(lab: Lab) -> Figures:
    await lab.open_app()
    worker = await lab.worker(lab.record(1).path, app="bench.polling_app:app")

    async def cost(rounds: int, jobs: int) -> tuple[float, float]:
        """Milliseconds for each job, by the clock and of the worker's CPU."""
        began, cpu = time.monotonic(), cpu_seconds(worker.pid)
        for _ in range(jobs):
            job = await lab.client.submit("poll", key="0", args={"rounds": rounds})
            if await job.result(timeout="10m") != sum(range(rounds)):
                raise RunFailed(f"A loop of {rounds} rounds gave the wrong sum.")
        return (time.monotonic() - began) * 1000 / jobs, (cpu_seconds(worker.pid) - cpu) * 1000 / jobs

    rounds = lab.sized(100)
    await cost(rounds, 1)  # warms the worker up
    # Ten of the short ones, as CPU time is counted in ticks of 10 ms.
    (short, short_cpu), (long, long_cpu) = await cost(rounds, 10), await cost(10 * rounds, 1)
    if not short_cpu:
        raise RunFailed("The short loops took too little CPU time to measure.")
    times = {"short_ms": short, "long_ms": long, "short_cpu_ms": short_cpu, "long_cpu_ms": long_cpu}
    return times | {"ratio": long / short, "cpu_ratio": long_cpu / short_cpu}


@functools.cache
def check_out(commit: str) -> Path:
    """Once for all runs, so that its bytecode is compiled once."""
    folder = Path(tempfile.mkdtemp(prefix="inturn-baseline-"))
    atexit.register(shutil.rmtree, folder)
    command = ["git", "archive", "--output", folder / "sources.tar", "--end-of-options", commit, *SOURCE_FOLDERS]
    output_of(command, f"Checking out {commit}", cwd=CHECKOUT)
    output_of(["tar", "-xf", "sources.tar"], f"Unpacking {commit}", cwd=folder)
    return folder


def from_source(trial: Trial, source: Path) -> Trial:
    """An installed inturn must not stand in for either side, or a commit would be compared with itself."""
    trial = replace(trial, source=source)
    command = [trial.python, "-c", "import inturn; print(inturn.__file__)"]
    found = output_of(command, "Finding inturn", cwd=CHECKOUT, env=trial.environment()).strip()
    if not Path(found).is_relative_to(source):
        raise RunFailed(f"inturn was imported from {found}, not from {source}.")
    return trial


def both_commits(trial: Trial) -> list[tuple[str, Trial]]:
    sides = [("before", from_source(trial, check_out(trial.baseline))), ("now", from_source(trial, CHECKOUT))]
    if next(_pairs) % 2:
        sides.reverse()  # whichever goes second finds a broker that is still writing
    return sides


def one_key(trial: Trial) -> Figures:
    figures: Figures = {}
    for side, its_trial in both_commits(trial):
        figures |= prefixed(side, drain(its_trial, side, ONE_KEY))
    return figures | {"ratio": figures["now_rate"] / figures["before_rate"]}


def against_baseline(trial: Trial) -> Figures:
    sides = both_commits(trial)
    figures: Figures = {}
    for name, workload in WORKLOADS.items():
        for side, its_trial in sides:
            figures[f"{name}_{side}"] = drain(its_trial, f"{name}-{side}", workload)["rate"]
        figures[name] = (1 - figures[f"{name}_now"] / figures[f"{name}_before"]) * 100
    return figures


CASES = (
    Case(
        "polling",
        "A polling loop of 1,000 rounds, against one of 100",
        polling,
        (
            Column("ratio", "Times as long", 1),
            Column("cpu_ratio", "Times the worker's CPU", 1),
            Column("short_ms", "100 rounds, ms"),
            Column("long_ms", "1,000 rounds, ms"),
            Column("short_cpu_ms", "100 rounds: worker CPU, ms"),
            Column("long_cpu_ms", "1,000 rounds: worker CPU, ms"),
        ),
        (Limit("ratio", 12), Limit("cpu_ratio", 12)),
        runs=1,
        method="A round is a step and a `ctx.sleep` of 1 ms. The short loop is the mean of ten.",
    ),
    Case(
        "one-key",
        "3,000 queued jobs on one key, against an earlier commit",
        one_key,
        (
            Column("ratio", "Times the earlier jobs/s", 2),
            Column("now_rate", "Jobs/s"),
            Column("before_rate", "Jobs/s before"),
            *cpu_columns("engine", "runner", "server", side="now_"),
            Column("before_worker_us", "Before: Worker CPU, µs/job"),
            *cpu_columns("server", side="before_", words="Before: "),
        ),
        (AtLeast("ratio", 2),),
        method=f"Each run is a pair, in alternating order. The commit is {BASELINE}, or that of `--baseline`.",
    ),
    Case(
        "baseline",
        "The drain and the fleet, against an earlier commit",
        against_baseline,
        tuple(
            column
            for name in WORKLOADS
            for column in (
                Column(name, f"The {name}: throughput lost, %", 1),
                Column(f"{name}_before", f"The {name}: jobs/s before"),
                Column(f"{name}_now", f"The {name}: jobs/s now"),
            )
        ),
        tuple(Limit(name, 20) for name in WORKLOADS),
        method=f"Each run is a pair, in alternating order. The commit is {BASELINE}, or that of `--baseline`.",
    ),
)
