"""Plain counts of what a worker's runs did. They are kept for every job and step, so they have to be cheap."""

from bisect import bisect_left
from collections import Counter, defaultdict
from copy import copy

# From a no-op to flashing firmware.
BUCKET_SECONDS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0)


class Durations:
    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKET_SECONDS) + 1)
        """For each bucket, and then for what is longer than the last."""
        self.total = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKET_SECONDS, seconds)] += 1
        self.total += seconds


class RunStats:
    """Everything is by the name of a job or step in the app's code, so no publisher can add to the names."""

    def __init__(self) -> None:
        self.is_timing = False
        """Durations are kept only once there is someone to read them."""
        self.start_delays: defaultdict[str, Durations] = defaultdict(Durations)
        self.runs: defaultdict[str, Durations] = defaultdict(Durations)
        self.steps: defaultdict[str, Durations] = defaultdict(Durations)
        self.retries: Counter[tuple[str, str]] = Counter()
        """By job and step. The step is empty for a job that has none."""

    def take(self) -> "RunStats | None":
        """What has been counted since the last call, if anything."""
        if not (self.start_delays or self.runs or self.steps or self.retries):
            return None
        taken, empty = copy(self), RunStats()
        self.start_delays, self.runs, self.steps, self.retries = empty.start_delays, empty.runs, empty.steps, Counter()
        return taken

    def add(self, other: "RunStats") -> None:
        self.retries += other.retries
        for ours, theirs in (self.start_delays, other.start_delays), (self.runs, other.runs), (self.steps, other.steps):
            for name, durations in theirs.items():
                ours[name].counts = [sum(pair) for pair in zip(ours[name].counts, durations.counts, strict=True)]
                ours[name].total += durations.total
