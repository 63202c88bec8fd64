"""Submitting and running at once, as users meet it."""

from dataclasses import replace
from functools import partial

from bench.case import FAULTLESS, AtLeast, AtMostTimes, Case, Column, Ratio, cpu_columns
from bench.cases.peers import DRAIN, FLEET
from bench.contenders import ORDERED, RESTATE, TASK_QUEUE
from bench.contenders.posting import CONNECTIONS
from bench.producer import PREPARED
from bench.trial import START_SECONDS, Figures, Trial, report_of
from bench.workload import WARM_UP_KEYS, Workload

STEADY_RATE, STEADY_SECONDS = 300, 4
STEADY = Workload("instant", keys=STEADY_RATE * STEADY_SECONDS, jobs_per_key=1, rate=STEADY_RATE)
CALLS = Workload("instant", keys=500, jobs_per_key=1)


def end_to_end(function: str, workload: Workload, trial: Trial) -> Figures:
    """From the first submit to the end of the last step, on a worker that has run the warm-up jobs."""
    workload = replace(trial.sized(workload), lead=trial.contender.lead)
    record, warm_up_rows = trial.record(workload), WARM_UP_KEYS * workload.steps_per_job
    with trial.producer(function, workload, trial.cap, warm_up=record.path) as producer:
        if not producer.wait_until(lambda: PREPARED in producer.log.read_text(errors="replace"), START_SECONDS):
            raise producer.failure("did not start")
        with trial.worker(workload, record) as worker, trial.api() as api:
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


def steady(trial: Trial) -> Figures:
    cap = max(trial.cap, 2 * STEADY_SECONDS * trial.scale)
    return end_to_end("submit_singly", STEADY, replace(trial, cap=cap))


RATE = (Column("rate", "Jobs/s"), Column("order_faults", "Order faults"))
HTTP_CPU = cpu_columns("engine", "runner", "api", "server", "producer")
HTTP_METHOD = f"Each of {CONNECTIONS} connections takes a device, and posts its jobs one after another."

CLIENT_CPU = cpu_columns("engine", "runner", "server", "producer")
CLIENT_METHOD = "One process submits with the contender's own client, while the worker runs."

CASES = (
    Case(
        "end-to-end",
        "Submit and run 50,000 one-step jobs over 10,000 keys",
        partial(end_to_end, "submit", DRAIN),
        (*RATE, *CLIENT_CPU),
        (Ratio(2, TASK_QUEUE), Ratio(2, ORDERED), *FAULTLESS),
        method=CLIENT_METHOD,
        charted=True,
    ),
    Case(
        "end-to-end-fleet",
        "Submit and run 5 jobs of 3 steps of 20 ms for each of 2,000 devices",
        partial(end_to_end, "submit", FLEET),
        (*RATE, *CLIENT_CPU),
        (Ratio(1.5, TASK_QUEUE), Ratio(2, ORDERED), *FAULTLESS),
        method=CLIENT_METHOD,
        charted=True,
    ),
    Case(
        "http-fleet",
        "2,000 devices, each with 5 jobs of 3 steps of 20 ms, and an HTTP call for each job",
        partial(over_http, "post", FLEET),
        (*RATE, *HTTP_CPU),
        (Ratio(5, RESTATE), *FAULTLESS),
        method=HTTP_METHOD,
        charted=True,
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
        steady,
        (
            Column("service_us", "Worker and broker CPU, µs/job"),
            Column("rate", "Jobs/s"),
            *CLIENT_CPU,
        ),
        (AtMostTimes(1, "Dramatiq"), AtLeast("rate", STEADY_RATE * 0.95), *FAULTLESS),
        method=f"For {STEADY_SECONDS} s. Each job has a key and a confirmed submit of its own.",
    ),
)
