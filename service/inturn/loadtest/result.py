"""What a load test found. This is also the shape of its JSON."""

from collections import defaultdict
from dataclasses import asdict
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from inturn.loadtest.checker import CheckResult, percentile
from inturn.loadtest.scenarios import Latency

PERCENTILES = (0, 10, 25, 50, 75, 90, 95, 99, 99.9, 100)
_MOST_WINDOWS = 120


class Sample(BaseModel):
    seconds: float
    sent: int
    finished: int
    worker_mb: float
    """Of the largest worker."""


class Window(BaseModel):
    """The latency of the work that was due in one stretch of the test."""

    seconds: float
    p50: float
    p99: float


class Result(BaseModel):
    scenario: str
    options: dict[str, Any]
    app: str
    broker: str
    started: datetime
    unit: str
    passed: bool
    check: dict[str, int]
    seconds: float
    rate: float
    latency_name: str
    latency_ms: dict[str, float]
    cpu_us: dict[str, float]
    """For each unit of work. The broker's is known only if it is embedded."""
    worker_mb: float
    samples: list[Sample]
    latency_over_time: list[Window]

    @property
    def summary(self) -> str:
        faults = {
            "lost": "lost or unfinished",
            "order_faults": "out of order",
            "early": "early",
            "strays": "that nobody sent",
        }
        if self.passed:
            ordered = ", in order and none early" if self.unit == "jobs" else ""
            return f"Passed: all {self.check['expected']:,} {self.unit} finished{ordered}."
        found = ", ".join(f"{self.check[name]:,} {words}" for name, words in faults.items() if self.check[name])
        return f"Failed: of {self.check['expected']:,} {self.unit}, {found}."

    def figures(self) -> list[tuple[str, str]]:
        rows = [("Throughput", f"{self.rate:,.0f} {self.unit}/s over {self.seconds:,.1f} s")]
        if self.latency_ms:
            shown = (f"{name} {self.latency_ms[name]:,.1f}" for name in ("p50", "p90", "p99", "p99.9", "max"))
            rows.append((f"{self.latency_name}, ms", ", ".join(shown)))
        return [
            *rows,
            (f"CPU per {self.unit[:-1]}, µs", ", ".join(f"{who} {us:,.0f}" for who, us in self.cpu_us.items())),
            ("Largest worker", f"{self.worker_mb:,.0f} MB"),
            ("Repeats", f"{self.check['repeats']:,}"),
        ]


def counts_of(checked: CheckResult) -> dict[str, int]:
    return asdict(checked) | {"lost": checked.lost}


def percentiles_of(latencies: list[Latency]) -> dict[str, float]:
    ordered = sorted(latency.millis for latency in latencies)
    names = {0: "min", 100: "max"}
    return {names.get(int(p), f"p{p:g}"): round(percentile(ordered, p), 2) for p in PERCENTILES if ordered}


def windows_of(latencies: list[Latency], start: float, duration: float) -> list[Window]:
    width, windows = max(duration / _MOST_WINDOWS, 0.25), defaultdict(list)
    for latency in sorted(latencies, key=lambda latency: latency.millis):
        windows[(latency.due - start) // width].append(round(latency.millis, 2))
    return [
        Window(seconds=round((number + 0.5) * width, 3), p50=percentile(millis, 50), p99=percentile(millis, 99))
        for number, millis in sorted(windows.items())
    ]
