"""The same work for inturn and its peers."""

import time
from dataclasses import replace
from functools import partial

from bench.case import FAULTLESS, RSS, Case, Column, Limit, Ratio, cpu_columns
from bench.contenders import FLOOR, ORDERED, PRODUCT, TASK_QUEUE
from bench.processes import RunFailed
from bench.trial import Figures, Trial
from bench.workload import DUE_PER_SECOND, Workload
from inturn.loadtest.checker import CLOCK_GRAIN_MS, percentile

DRAIN = Workload("instant", keys=10_000, jobs_per_key=5)
FLEET = Workload("upgrade", keys=2_000, jobs_per_key=5, order="key by key")
DELAY = Workload("instant", keys=100_000, jobs_per_key=1, order="shuffled")

PEER_DELAY_CAP = 10


def work_off(workload: Workload, trial: Trial) -> Figures:
    """Queue the workload, or as much as the cap leaves time for, then start the worker."""
    workload = trial.sized(workload)
    queued = trial.produce("fill", workload, limit=trial.cap)["jobs"]
    with trial.worker(workload) as worker:
        worker.wait_for(1)
        watched = worker.watch(trial.cap, jobs=int(queued))
    return watched.since(watched.steps[0].began)


def submit(trial: Trial) -> Figures:
    workload = trial.sized(DRAIN)
    sent = trial.produce("submit", workload, limit=trial.cap / 2)  # a submit rate settles sooner
    return {
        "given": workload.size,
        "finished": sent["jobs"],
        "seconds": sent["seconds"],
        "rate": sent["jobs"] / sent["seconds"],
        "producer_us": sent["cpu"] / sent["jobs"] * 1e6,
    }


def delay(trial: Trial) -> Figures:
    """Submit in random order to a running worker, so that long delays stand ahead of short ones."""
    workload = trial.sized(DELAY)
    lead = 20 + workload.size / 4000  # time to start the worker and submit them all
    first_due = time.time() + lead
    workload = replace(workload, first_due=first_due)
    cap = workload.size / DUE_PER_SECOND + 30 if trial.contender.group == PRODUCT else PEER_DELAY_CAP
    with trial.worker(workload) as worker:
        trial.produce("fill", workload, timeout=lead)
        if time.time() > first_due:
            raise RunFailed(f"Submitting took more than {lead:.0f} s, so it would have counted as lateness.")
        worker.wait_for(1, first_due - time.time() + PEER_DELAY_CAP)
        watched = worker.watch(cap)
    began, stopped = {step.key: step.began for step in watched.steps}, watched.ended
    dues = {key: workload.due(key) or 0 for key in range(workload.keys)}
    # A job that was due but had not run by the cap is at least that late.
    late_ms = sorted(
        (began.get(key, stopped) - due) * 1000 for key, due in dues.items() if key in began or due < stopped
    )
    return watched.since(watched.steps[0].began) | {
        "early": sum(late < -CLOCK_GRAIN_MS for late in late_ms),
        "p50_ms": percentile(late_ms, 50),
        "p99_ms": percentile(late_ms, 99),
    }


WORK_COLUMNS = (
    Column("rate", "Jobs/s"),
    Column("order_faults", "Order faults"),
    *cpu_columns("engine", "runner", "server"),
    RSS,
)

CASES = (
    Case(
        "drain",
        "Drain 50,000 queued one-step jobs over 10,000 keys",
        partial(work_off, DRAIN),
        WORK_COLUMNS,
        (Ratio(4, TASK_QUEUE), Ratio(1, FLOOR), *FAULTLESS),
    ),
    Case(
        "fleet",
        "2,000 devices, each with 5 jobs of 3 steps of 20 ms, from a full queue",
        partial(work_off, FLEET),
        WORK_COLUMNS,
        (Ratio(1.5, TASK_QUEUE), Ratio(15, ORDERED), *FAULTLESS),
    ),
    Case(
        "submit",
        "Confirmed submits of 50,000 jobs from one process",
        submit,
        (Column("rate", "Submits/s"), Column("producer_us", "Client CPU, µs/job")),
        (Ratio(2, TASK_QUEUE),),
    ),
    Case(
        "delay",
        "100,000 delays of mixed length, coming due at 1,000/s",
        delay,
        (
            Column("p99_ms", "p99 lateness, ms", 1),
            Column("p50_ms", "p50 lateness, ms", 1),
            Column("early", "Early by over 1 ms"),
            RSS,
        ),
        (Limit("p99_ms", 25), Limit("early", 0), Limit("unfinished", 0)),
        runs=1,
        method=f"The peers hold all the jobs, but are stopped {PEER_DELAY_CAP} s after their first.",
    ),
)
