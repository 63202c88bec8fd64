"""A worker's Prometheus metrics. They are read off its state when it is scraped."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate, product
from typing import Any

from prometheus_client import ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from inturn.processes.pool import ProcessPool
from inturn.runner.stats import BUCKET_SECONDS, Durations
from inturn.wire.presence import ArchiveStatus
from inturn.wire.status import FINAL_STATES
from inturn.worker.worker import Worker

UNFINISHED_STATES = ("scheduled", "queued", "running", "waiting", "retrying")
# Publishers can send any name, and each would be a time series for ever.
UNKNOWN_JOB = "(unknown)"

_SUMMED = ("process_cpu_seconds", "process_resident_memory_bytes", "process_virtual_memory_bytes")
_BUCKETS = [*map(str, BUCKET_SECONDS), "+Inf"]


class WorkerMetrics(Collector):
    """Collect it in the worker's event loop. The label is `job_name`, as Prometheus has its own use for `job`."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._app = worker.app.name
        worker.stats.is_timing = True

    def collect(self) -> Iterator[Metric]:
        yield from self._health()
        yield from self._archive()
        yield from self._runners()
        yield from self._partitions()
        yield from self._work()

    def _health(self) -> Iterator[Metric]:
        worker, status = self._worker, self._worker.status()
        info = GaugeMetricFamily("inturn_worker_info", "The worker's version of inturn.", labels=["app", "version"])
        info.add_metric([self._app, status.version], 1)
        yield info
        for name, meaning, value in (
            ("connected", "1 while it is connected to the broker.", worker.ready.is_set()),
            ("blocked", "1 while the broker takes no messages from it.", worker.session.obstacle is not None),
            ("problems", "Faults that it reported lately. Its log has them.", len(status.problems)),
            ("slots", "The most runs it does at once.", status.concurrency),
            ("slots_used", "Its runs under way.", status.running),
            ("partitions", "The partitions it owns.", len(status.owned)),
        ):
            gauge = GaugeMetricFamily(f"inturn_worker_{name}", meaning, labels=["app"])
            gauge.add_metric([self._app], value)
            yield gauge

    def _archive(self) -> Iterator[Metric]:
        archive = self._worker.status().history or ArchiveStatus(lag=0, dropped=0)
        for family, name, meaning, value in (
            (GaugeMetricFamily, "lag_seconds", "The age of the oldest record that it has to archive.", archive.lag),
            (GaugeMetricFamily, "failing", "1 while it cannot write to the archive.", bool(archive.problem)),
            (CounterMetricFamily, "dropped", "Records that did not fit the archive's queue.", archive.dropped),
        ):
            metric = family(f"inturn_history_{name}", meaning, labels=["app"])
            metric.add_metric([self._app], value)
            yield metric

    def _runners(self) -> Iterator[Metric]:
        """The `process_*` metrics of CPU time and memory count the engine and its runners together."""
        pool, own = self._worker.tracker.runners, list(ProcessCollector(registry=None).collect())
        if not isinstance(pool, ProcessPool):
            yield from own
            return
        pids = [each.pid for each in pool.processes if each.pid]
        others: defaultdict[str, float] = defaultdict(float)
        for pid in pids:
            for metric in ProcessCollector(pid=partial(int, pid), registry=None).collect():
                others[metric.name] += metric.samples[0].value
        # The time of runners that have ended stays in the sum, or the counter would fall.
        times = os.times()
        others["process_cpu_seconds"] += times.children_user + times.children_system
        for metric in own:
            if metric.name in _SUMMED:
                metric.samples = [each._replace(value=each.value + others[metric.name]) for each in metric.samples]
            yield metric
        runners = GaugeMetricFamily("inturn_worker_runners", "Its runner processes.", labels=["app"])
        runners.add_metric([self._app], len(pids))
        deaths = CounterMetricFamily("inturn_runner_deaths", "Runner processes that died unasked.", labels=["app"])
        deaths.add_metric([self._app], pool.deaths)
        yield from (runners, deaths)

    def _partitions(self) -> Iterator[Metric]:
        ownership = self._worker.ownership
        held = ownership.partitions.values() if ownership else ()
        statuses: list[dict[str, Any]] = [each.machine.status() for each in held if each.is_serving]
        jobs = GaugeMetricFamily("inturn_jobs", "Unfinished jobs in the worker's partitions.", labels=["app", "state"])
        for state in UNFINISHED_STATES:
            jobs.add_metric([self._app, state], sum(status["jobs"].get(state, 0) for status in statuses))
        yield jobs
        for name, meaning, field in (
            ("jobs_diverged", "Jobs whose replay does not match what they did before.", "diverged"),
            ("paused_keys", "Keys paused by hand, by a failure or by a forced cancel.", "paused_keys"),
            ("mailboxes", "Callbacks that are awaited or kept.", "mailboxes"),
            ("partitions_paused", "Partitions that start nothing, as the app is paused.", "paused"),
            ("partitions_full", "Partitions that hold all the jobs they may.", "full"),
        ):
            gauge = GaugeMetricFamily(f"inturn_{name}", meaning, labels=["app"])
            gauge.add_metric([self._app], sum(status[field] for status in statuses))
            yield gauge

    def _work(self) -> Iterator[Metric]:
        worker, stats = self._worker, self._worker.stats
        # Counters start at zero, because Prometheus would not see the first failure as an increase otherwise.
        ended: Counter[tuple[str, str]] = Counter(
            dict.fromkeys(product([*worker.app.jobs, UNKNOWN_JOB], FINAL_STATES), 0)
        )
        for (name, state), count in worker.context.ended.items():
            ended[name if name in worker.context.worker.roster.policies else UNKNOWN_JOB, state] += count
        yield self._counter("inturn_jobs_finished", "Jobs that ended in the worker's partitions.", "state", ended)
        unread = CounterMetricFamily("inturn_callbacks_unread", "Later callbacks that no wait took.", labels=["app"])
        unread.add_metric([self._app], worker.context.logged["callback_unread"])
        yield unread
        retries = {(name, ""): 0 for name in worker.app.jobs} | stats.retries
        yield self._counter("inturn_retries", "Attempts that are to be made again.", "step", retries)
        yield self._histogram(
            "inturn_start_delay_seconds", "From a job's due time to its first run.", "job_name", stats.start_delays
        )
        yield self._histogram(
            "inturn_run_duration_seconds", "A job's code, until it ends or is suspended.", "job_name", stats.runs
        )
        yield self._histogram("inturn_step_duration_seconds", "One attempt of a step.", "step", stats.steps)

    def _counter(self, name: str, meaning: str, label: str, counts: Mapping[tuple[str, str], int]) -> Metric:
        counter = CounterMetricFamily(name, meaning, labels=["app", "job_name", label])
        for labels, count in counts.items():
            counter.add_metric([self._app, *labels], count)
        return counter

    def _histogram(self, name: str, meaning: str, label: str, durations: Mapping[str, Durations]) -> Metric:
        histogram = HistogramMetricFamily(name, meaning, labels=["app", label])
        for value, each in durations.items():
            histogram.add_metric(
                [self._app, value], list(zip(_BUCKETS, accumulate(each.counts), strict=True)), each.total
            )
        return histogram
