"""One run of one contender: its producer, its worker, and what they cost."""

import json
import math
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from yarl import URL

from bench.contenders import Contender
from bench.meter import Meter, per_job, runners_of
from bench.processes import Child, RunFailed, family, largest_rss, running, total_rss
from bench.servers import Server, free_port
from bench.workload import WARM_UP_KEYS, Workload
from inturn.loadtest.app_spec import WORKER, AppSpec
from inturn.loadtest.checker import Record, Step, first_runs, order_faults
from inturn.loadtest.recorder import RECORD_VARIABLE

CHECKOUT = Path(__file__).parent.parent
SOURCE_FOLDERS = ("service", "topology")
BASELINE = "ac5efcd"
START_SECONDS = 60
API_VARIABLE = "BENCH_API"

Figures = dict[str, float]


@dataclass(frozen=True)
class Trial:
    case: str
    contender: Contender
    python: Path
    server: Server
    folder: Path
    scale: float
    cap: float
    baseline: str  # the commit to compare with
    app_spec: AppSpec = field(default_factory=lambda: AppSpec(name="bench"))  # inturn's app
    app: str = WORKER[-1]
    worker_flags: tuple[str, ...] = ()
    source: Path | None = None  # a checkout to run instead of the installed inturn
    settings: dict[str, str] = field(default_factory=dict)  # more variables for the environment

    def sized(self, workload: Workload) -> Workload:
        if workload.keys == 1:
            return replace(workload, jobs_per_key=max(round(workload.jobs_per_key * self.scale), 2))
        return replace(workload, keys=max(round(workload.keys * self.scale), 1))

    def produce(self, function: str, workload: Workload, limit: float = math.inf, timeout: float = 600) -> Figures:
        with self.producer(function, workload, limit) as producer:
            return report_of(producer, timeout)

    def producer(
        self, function: str, workload: Workload, limit: float, warm_up: Path | None = None
    ) -> AbstractContextManager[Child]:
        """Give the jobs to a function of the contender's module, in a process of its own."""
        arguments = [self.contender.module, function, json.dumps(asdict(workload)), str(limit), str(warm_up or "")]
        command = [self.python, "-m", "bench.producer", *arguments]
        return running(command, self.folder / "producer.log", cwd=CHECKOUT, env=self.environment())

    def record(self, workload: Workload) -> Record:
        return Record(self.folder / "record", (workload.size + WARM_UP_KEYS) * workload.steps_per_job)

    @contextmanager
    def worker(self, workload: Workload, record: Record | None = None) -> Iterator["Worker"]:
        record = record or self.record(workload)
        command = [*self._command(self.contender.worker[self.case]), *self.worker_flags]
        environment = self.environment() | {RECORD_VARIABLE: str(record.path)}
        with running(command, self.folder / "worker.log", cwd=CHECKOUT, env=environment) as child:
            yield Worker(child, self.server, record, workload)

    def with_api(self) -> "Trial":
        """The same trial, with an address and a token for an HTTP API."""
        address = f"http://127.0.0.1:{free_port()}" if self.contender.api else self.server.url
        return replace(self, settings=self.settings | {API_VARIABLE: address, "INTURN_TOKEN": secrets.token_hex(16)})

    def api(self) -> AbstractContextManager[Child | None]:
        if not self.contender.api or API_VARIABLE not in self.settings:
            return nullcontext()
        command = [*self._command(self.contender.api), "--port", str(URL(self.settings[API_VARIABLE]).port)]
        return running(command, self.folder / "api.log", cwd=CHECKOUT, env=self.environment())

    def _command(self, template: str) -> list[str]:
        return [
            word.format(python=self.python, module=self.contender.module, app=self.app) for word in template.split()
        ]

    def environment(self) -> dict[str, str]:
        # The caller's own INTURN_ settings must not reach a run that claims the defaults.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("INTURN_")}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program has its bytecode
        ours = {**self.server.settings, "BENCH_CASE": self.case, self.contender.url_variable: self.server.url}
        if self.source:
            ours["PYTHONPATH"] = os.pathsep.join(str(self.source / folder) for folder in SOURCE_FOLDERS)
        return inherited | ours | self.settings | self.app_spec.environment()


def report_of(producer: Child, timeout: float) -> Figures:
    # A library may write a warning as the process ends.
    return json.loads(next(line for line in producer.output(timeout).splitlines() if line.startswith('{"jobs"')))


@dataclass(frozen=True)
class Worker:
    child: Child
    server: Server
    record: Record
    workload: Workload

    def wait_for(self, rows: int, seconds: float = START_SECONDS, producer: Child | None = None) -> None:
        def recorded() -> bool:
            if producer:
                producer.check_not_failed()
            return self.record.holds(rows)

        if not self.child.wait_until(recorded, seconds):
            raise self.child.failure(f"ran {self.record.count()} of its first {rows} steps in {seconds:.0f} s")

    def watch(self, cap: float, api: Child | None = None, warm_up_rows: int = 0, jobs: int | None = None) -> "Watched":
        """Measure from now until all the jobs, or that many, have run, or until `cap` seconds after the first step."""
        meter = Meter(self.server.pid, self.child.pid, api and api.pid)
        processes, peak_rss = family(self.child.pid), 0
        expected = (jobs or self.workload.size) * self.workload.steps_per_job
        rows = warm_up_rows + expected
        self.wait_for(warm_up_rows + 1)
        deadline = time.time() + cap

        if len(runners := runners_of(self.child.pid)) > 1:
            raise RunFailed("Each contender gets one process for its jobs, but this worker has more.")
        # Both the engine and its runner hold jobs, so all of inturn's processes count.
        rss_of = total_rss if runners else largest_rss

        def all_recorded() -> bool:
            nonlocal peak_rss
            peak_rss = max(peak_rss, rss_of(processes))
            return self.record.holds(rows)

        while True:
            in_time = self.child.wait_until(all_recorded, deadline - time.time())
            stopped, cpu = time.time(), meter.seconds()
            recorded = [step for step in self.record.steps() if step.ended <= stopped]
            steps = [step for step in recorded if step.key >= 0]
            done = first_runs(steps)
            if len(done) == expected or not in_time or stopped > deadline:
                break
            rows = len(recorded) + expected - len(done)  # repeats took some of the rows

        finished = len(done) / self.workload.steps_per_job  # a job cut off by the cap counts for the steps it ran
        figures = per_job(cpu, finished) | {
            "given": self.workload.size,
            "finished": finished,
            "unfinished": self.workload.size - finished,
            "rss_mb": peak_rss / 1e6,
            "repeats": len(steps) - len(done),
            "order_faults": order_faults(steps, self.workload.steps_per_job),
        }
        return Watched(done, max(step.ended for step in done) if len(done) == expected else stopped, figures)


@dataclass(frozen=True)
class Watched:
    steps: list[Step]  # in the order in which they began, without repeats
    ended: float
    figures: Figures

    def since(self, began: float) -> Figures:
        seconds = self.ended - began
        return self.figures | {"seconds": seconds, "rate": self.figures["finished"] / seconds}
