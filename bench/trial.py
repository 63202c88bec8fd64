"""One run of one contender: its producer, its worker, and what they cost."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from bench.contenders import Contender
from bench.processes import RUNNER_MODULE, Child, cpu_seconds, family, largest_rss, output_of, running, total_rss
from bench.servers import Server
from bench.workload import Workload
from inturn.loadtest.app_spec import AppSpec
from inturn.loadtest.checker import Record, Step, first_runs, order_faults
from inturn.loadtest.recorder import RECORD_VARIABLE

CHECKOUT = Path(__file__).parent.parent
SOURCE_FOLDERS = ("service", "topology")
BASELINE = "ac5efcd"
START_SECONDS = 60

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
    worker_flags: tuple[str, ...] = ()
    source: Path | None = None  # a checkout to run instead of the installed inturn
    settings: dict[str, str] = field(default_factory=dict)  # more variables for the environment

    def sized(self, workload: Workload) -> Workload:
        keys = round(workload.keys * self.scale)
        if self.contender.max_backlog:
            keys = min(keys, self.contender.max_backlog // workload.jobs_per_key)
        return replace(workload, keys=max(keys, 1))

    def produce(self, function: str, workload: Workload, limit: float = float("inf"), timeout: float = 600) -> Figures:
        """Give the jobs to a function of the contender's module, in a process of its own."""
        arguments = [self.contender.module, function, json.dumps(asdict(workload)), str(limit)]
        command = [self.python, "-m", "bench.producer", *arguments]
        printed = output_of(command, "The producer", timeout, cwd=CHECKOUT, env=self.environment())
        return json.loads(printed.splitlines()[-1])

    @contextmanager
    def worker(self, workload: Workload) -> Iterator["Worker"]:
        expected = workload.size * workload.steps_per_job
        record = Record(self.folder / "record", expected)
        words = self.contender.worker[self.case].split() + list(self.worker_flags)
        command = [word.format(python=self.python, module=self.contender.module) for word in words]
        environment = self.environment() | {RECORD_VARIABLE: str(record.path)}
        with running(command, self.folder / "worker.log", cwd=CHECKOUT, env=environment) as child:
            yield Worker(child, self.server, record, expected, workload.steps_per_job)

    def environment(self) -> dict[str, str]:
        # The caller's own INTURN_ settings must not reach a run that claims the defaults.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("INTURN_")}
        ours = {"BENCH_CASE": self.case, self.contender.url_variable: self.server.url}
        if self.source:
            ours["PYTHONPATH"] = os.pathsep.join(str(self.source / folder) for folder in SOURCE_FOLDERS)
        return inherited | ours | self.settings | self.app_spec.environment()


@dataclass(frozen=True)
class Worker:
    child: Child
    server: Server
    record: Record
    expected_steps: int
    steps_per_job: int

    def watch(self, cap: float, start_within: float = START_SECONDS) -> tuple[list[Step], Figures]:
        """Measure from the first step until every step has run, or for `cap` seconds."""
        if not self.child.wait_until(lambda: self.record.holds(1), start_within):
            raise self.child.failure(f"ran no step in {start_within:.0f} s")
        deadline = time.time() + cap
        worker_before, server_before = cpu_seconds(self.child.pid), cpu_seconds(self.server.pid)
        processes, peak_rss, rows = family(self.child.pid), 0, self.expected_steps

        # Both the engine and its runner hold jobs, so all of inturn's processes count.
        rss_of = total_rss if any(RUNNER_MODULE in each.cmdline() for each in processes) else largest_rss

        def all_recorded() -> bool:
            nonlocal peak_rss
            peak_rss = max(peak_rss, rss_of(processes))
            return self.record.holds(rows)

        while True:
            in_time = self.child.wait_until(all_recorded, deadline - time.time())
            stopped = time.time()
            worker_cpu = cpu_seconds(self.child.pid) - worker_before
            server_cpu = cpu_seconds(self.server.pid) - server_before
            steps = [step for step in self.record.steps() if step.ended <= stopped]
            done = first_runs(steps)
            if len(done) == self.expected_steps or not in_time or stopped > deadline:
                break
            rows = len(steps) + self.expected_steps - len(done)  # repeats took some of the rows

        ended = max(step.ended for step in done) if len(done) == self.expected_steps else stopped
        return done, {
            "seconds": ended - min(step.began for step in done),
            "worker_cpu": worker_cpu,
            "server_cpu": server_cpu,
            "rss_mb": peak_rss / 1e6,
            "repeats": len(steps) - len(done),
            "order_faults": order_faults(steps, self.steps_per_job),
        }
