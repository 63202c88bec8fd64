"""Finds the job that kills runner processes, by halving.

When a runner dies, its jobs go on in two halves, each in a process of its own. The half that dies again is halved
again. So half of the others are started once more, a quarter twice more, and so on. A job fails only for deaths in
which it was alone.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from inturn.machine import Launch
from inturn.runner.tracker import TrackedRun

MAX_DEATHS_ALONE = 3
# A job that has not come back by then has gone to another worker.
_REMEMBERED_SECONDS = 3600.0
_LONGEST_TEST_SECONDS = 600.0


@dataclass(eq=False, slots=True)
class Half:
    seconds: float
    """If its process lasts this long, its jobs go back to a shared runner as their steps end."""
    reason: str
    process: Any = None


@dataclass(slots=True)
class Suspicion:
    half: Half
    deaths_alone: int = 0
    records: frozenset[str] = frozenset()
    since: float = field(default_factory=time.monotonic)

    def note_records(self, names: Collection[str]) -> None:
        if not self.records.issuperset(names):
            # It has got further since, so those deaths say little about the step that it is in now.
            self.records, self.deaths_alone = self.records.union(names), 0


class Suspects:
    def __init__(self) -> None:
        self.waiting: dict[tuple[str, str], Suspicion] = {}
        """By key and job id, from a death until the job's next launch."""

    def take(self, launch: Launch) -> Suspicion | None:
        suspicion = self.waiting.pop((launch.key, launch.job.id), None)
        if suspicion:
            suspicion.note_records(launch.records)
        return suspicion

    def halve(self, runs: list[TrackedRun], lasted: float, death: str) -> None:
        """`lasted` is the age of the oldest of these runs when their process died."""
        reason = f"it runs apart, as one of {len(runs):,} jobs in a runner process that {death}"
        halves = [_half(lasted, reason), _half(lasted, reason)]
        self._forget_old()
        for place, run in enumerate(runs):
            self.waiting[run.key, run.job.id] = Suspicion(halves[2 * place // len(runs)])

    def is_to_fail(self, run: TrackedRun, earlier: Suspicion | None, lasted: float, death: str) -> bool:
        """Count the death of a process that was started for this job, and in which it was alone."""
        deaths, records = (earlier.deaths_alone + 1, earlier.records) if earlier else (1, frozenset())
        if deaths < MAX_DEATHS_ALONE:
            half = _half(lasted, f"it runs apart, because it was alone in a runner process that {death}")
            self.waiting[run.key, run.job.id] = Suspicion(half, deaths, records)
        return deaths >= MAX_DEATHS_ALONE

    def _forget_old(self) -> None:
        oldest = time.monotonic() - _REMEMBERED_SECONDS
        self.waiting = {job: each for job, each in self.waiting.items() if each.since > oldest}


def _half(lasted: float, reason: str) -> Half:
    return Half(min(2 * lasted + 5, _LONGEST_TEST_SECONDS), reason)
