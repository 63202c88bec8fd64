"""Who is measured. This table is all that the harness imports; the modules beside it run elsewhere.

A peer's module defines the jobs `instant` and `upgrade` from `bench.recorder`. Each module has two functions,
plain or async, that take an iterator of jobs: `fill` queues them in order by the fastest means, and
`submit` uses the contender's own client and returns once all are confirmed. Some cases also need `submit_singly`
(a call for each job), `post` (an HTTP call for each) or `call` (an HTTP call that waits for the job).
A module's `prepare`, if it has one, is called once before the first job.
"""

from collections import defaultdict
from dataclasses import dataclass

PRODUCT = "product"
TASK_QUEUE = "the fastest task queue"
ORDERED = "the fastest peer that keeps order"
FLOOR = "the bare consumer"
RESTATE = "Restate"


@dataclass(frozen=True)
class Contender:
    name: str
    label: str
    group: str
    packages: tuple[str, ...]  # whose versions are reported
    durability: str
    settings: str
    worker: dict[str, str]  # for each case it takes part in, the worker's command
    server: str = "rabbitmq"
    api: str = ""  # the command of its HTTP API, unless its server is that too
    url_variable: str = "BENCH_URL"
    cap: float = 4  # seconds; a run that lasts longer is rated on what it has finished
    # How far the submits may be ahead of the worker. Jobs that a capped run never reaches would only take CPU from it.
    lead: int | None = 2_000
    runs_once: bool = False  # for one so far behind that a second run would change no verdict

    def takes_part_in(self, case: str) -> bool:
        return self.group == PRODUCT or case in self.worker

    @property
    def module(self) -> str:
        return f"bench.contenders.on_{self.name}"


END_TO_END = ("end-to-end", "end-to-end-fleet")
FLEETS = ("fleet", "end-to-end-fleet")
OVER_HTTP = ("http-fleet", "http-jobs", "http-wait")


def always(command: str) -> dict[str, str]:
    return dict.fromkeys(("drain", "fleet", "submit", *END_TO_END), command)


INTURN = "{python} -m inturn worker {app}"
CELERY = "{python} -m celery -A {module} worker -l ERROR --without-gossip --without-mingle --without-heartbeat"
DRAMATIQ = "{python} -m gevent.monkey --module dramatiq {module} --processes 1 --skip-logging"
GRANIAN = (
    "{python} -m granian --interface asginl --host 127.0.0.1 --workers 1 --loop uvloop --http 2 --no-ws "
    "--backpressure 30000 --log-level error {module}:app"
)
TASKIQ = "{python} -m taskiq worker {module}:broker --workers 1 --log-level ERROR --no-parse"

CONTENDERS = (
    Contender(
        "inturn",
        "inturn",
        PRODUCT,
        ("inturn",),
        durability="Quorum queues; each step recorded",
        settings="Defaults. Submits with `submit_many`, 5,000 at a time.",
        worker=defaultdict(lambda: INTURN),
        api="{python} -m inturn api {app}",
        url_variable="INTURN_URL",
        cap=120,
        lead=None,
    ),
    Contender(
        "restate",
        RESTATE,
        ORDERED,
        ("restate-sdk", "granian"),
        durability="Its log, synced to disk; each step recorded",
        settings="A virtual object per key, `ctx.run` for each step, one granian process with uvloop. A partition for "
        "every two cores, 500 invocations at once, no journal kept after the job, no statistics. Submits over 200 "
        "HTTP connections.",
        # It pushes each job to its worker at once, so it has no full queue to start from.
        worker=dict.fromkeys((*END_TO_END, *OVER_HTTP), GRANIAN),
        server="restate",
        cap=6,
    ),
    Contender(
        "dbos",
        "DBOS",
        ORDERED,
        ("dbos",),
        durability="PostgreSQL, synchronous commit; each step recorded",
        settings="A partitioned queue that is polled every 50 ms, 300 workflows at once in threads, 8 connections. "
        "Submits 100 in a transaction.",
        worker=always("{python} -m {module}"),
        server="postgresql",
        cap=5,
        lead=1_000,
        runs_once=True,
    ),
    Contender(
        "celery",
        "Celery",
        TASK_QUEUE,
        ("celery",),
        durability="Durable classic queue; ack after the job",
        settings="Solo pool for one-step jobs, else gevent; orjson, protocol 1, no results, events or gossip. "
        "Submits from 32 threads. Delays: the gevent pool is the least late, but starts some jobs early.",
        worker=always(f"{CELERY} -P solo --prefetch-multiplier 1000")
        | dict.fromkeys(FLEETS, f"{CELERY} -P gevent -c 250 --prefetch-multiplier 10")
        | {"delay": f"{CELERY} -P gevent -c 1000 --prefetch-multiplier 4"},
    ),
    Contender(
        "dramatiq",
        "Dramatiq",
        TASK_QUEUE,
        ("dramatiq",),
        durability="Durable classic queue; ack after the job",
        settings="gevent; retries as the only middleware. Submits from 32 threads. Delays: polls every "
        "10 ms, holds at most 65,535 at once, and republishes due jobs without confirms.",
        worker=always(f"env dramatiq_queue_prefetch=1000 {DRAMATIQ} --threads 8")
        | dict.fromkeys(FLEETS, f"{DRAMATIQ} --threads 1000")
        | {
            "steady": f"{DRAMATIQ} --threads 8",
            "delay": f"env dramatiq_delay_queue_prefetch=65535 dramatiq_worker_timeout=10 {DRAMATIQ} -t 16",
        },
    ),
    Contender(
        "taskiq",
        "Taskiq",
        TASK_QUEUE,
        ("taskiq", "taskiq-aio-pika"),
        durability="Quorum queue; ack after the job",
        settings="uvloop, orjson, prefetch 1,000, no argument parsing, no results. 500 submits in flight.",
        worker=always(f"{TASKIQ} --ack-type when_executed --max-async-tasks 1000 --max-prefetch 1000"),
    ),
    Contender(
        "procrastinate",
        "Procrastinate",
        ORDERED,
        ("procrastinate",),
        durability="PostgreSQL, synchronous commit per job",
        settings="A lock per key, uvloop, 100 jobs at once, analysed tables. Submits in batches of 1,000.",
        worker=always("{python} -m {module}"),
        server="postgresql",
        runs_once=True,
    ),
    Contender(
        "temporal",
        "Temporal (dev server)",
        ORDERED,
        ("temporalio",),
        durability="None: the dev server's in-memory SQLite",
        settings="An open workflow per key, a signal per job, a local activity per step, no sandbox, uvloop. "
        "A production cluster would differ.",
        worker=always("{python} -m {module}"),
        server="temporal",
        cap=3,
        runs_once=True,
    ),
    Contender(
        "aio_pika",
        "Bare aio-pika",
        FLOOR,
        ("aio-pika",),
        durability="Quorum queue; ack after the job",
        settings="uvloop, orjson, prefetch 1,000, an ack per message. 500 submits in flight.",
        worker=always("{python} -m {module}"),
    ),
)
