"""Submitting and running at once, as users meet it."""

from dataclasses import replace
from functools import partial

from bench.case import FAULTLESS, AtLeast, AtMostTimes, Case, Column, Ratio, cpu_columns
from bench.cases.peers import FLEET
from bench.contenders import RESTATE
from bench.contenders.posting import CONNECTIONS
from bench.trial import START_SECONDS, Figures, Trial, report_of
from bench.workload import WARM_UP_KEYS, Workload

STEADY_RATE, STEADY_SECONDS = 300, 6
STEADY = Workload("instant", keys=STEADY_RATE * STEADY_SECONDS, jobs_per_key=1, rate=STEADY_RATE)
CALLS = Workload("instant", keys=500, jobs_per_key=1)


def end_to_end(function: str, workload: Workload, trial: Trial) -> Figures:
    """From the first submit to the end of the last step, on a worker that has run the warm-up jobs."""
    workload = trial.sized(workload)
    record, warm_up_rows = trial.record(workload), WARM_UP_KEYS * workload.steps_per_job
    with (
        trial.producer(function, workload, trial.cap, warm_up=record.path) as producer,
        trial.worker(workload, record) as worker,
        trial.api() as api,
    ):
        worker.wait_for(warm_up_rows, producer=producer)
        watched = worker.watch(trial.cap, api, warm_up_rows)
        sent = report_of(producer, START_SECONDS)
    figures = watched.since(sent["began"])
    return figures | {
        "producer_us": sent["cpu"] / sent["jobs"] * 1e6,
        "service_us": figures["worker_us"] + figures["server_us"],
        "p50_ms": sent["p50"] * 1000,
        "p99_ms": sent["p99"] * 1000,
    }


def over_http(function: str, workload: Workload, trial: Trial) -> Figures:
    return end_to_end(function, workload, trial.with_api())


RATE = (Column("rate", "Jobs/s"), Column("order_faults", "Order faults"))
HTTP_CPU = cpu_columns("engine", "runner", "api", "server", "producer")
HTTP_METHOD = f"Each of {CONNECTIONS} connections takes a device, and posts its jobs one after another."

CASES = (
    Case(
        "http-fleet",
        "2,000 devices, each with 5 jobs of 3 steps of 20 ms, and an HTTP call for each job",
        partial(over_http, "post", FLEET),
        (*RATE, *HTTP_CPU),
        (Ratio(5, RESTATE), *FAULTLESS),
        method=HTTP_METHOD,
    ),
    Case(
        "http-jobs",
        "2,000 devices, each with 5 one-step jobs, and an HTTP call for each job",
        partial(over_http, "post", replace(FLEET, job="instant")),
        (*RATE, *HTTP_CPU),
        (Ratio(2, RESTATE), *FAULTLESS),
        method=HTTP_METHOD,
    ),
    Case(
        "http-wait",
        "One HTTP call that waits for an empty job",
        partial(over_http, "call", CALLS),
        (Column("p50_ms", "p50, ms", 2), Column("p99_ms", "p99, ms", 2), *HTTP_CPU),
        (AtMostTimes(1.25, RESTATE), *FAULTLESS),
        method=f"{CALLS.size} calls, one after another, each on a new key.",
    ),
    Case(
        "steady",
        f"A steady {STEADY_RATE} one-step jobs a second",
        partial(end_to_end, "submit_singly", STEADY),
        (
            Column("service_us", "Worker and broker CPU, µs/job"),
            Column("rate", "Jobs/s"),
            *cpu_columns("engine", "runner", "server", "producer"),
        ),
        (AtMostTimes(1, "Dramatiq"), AtLeast("rate", STEADY_RATE * 0.95), *FAULTLESS),
        method=f"For {STEADY_SECONDS} s. Each job has a key and a confirmed submit of its own.",
    ),
)
