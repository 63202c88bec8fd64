"""The jobs that every contender is given. Standard library only."""

import random
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bench.recorder import FLEET_STEPS

DUE_PER_SECOND = 1000
WARM_UP_KEYS = 100  # enough to reach each of inturn's partitions


class Job(NamedTuple):
    name: str
    key: int
    place: int  # among its key's jobs, from 0
    due: float | None = None  # Unix time


@dataclass(frozen=True)
class Workload:
    job: Literal["instant", "upgrade"]
    keys: int
    jobs_per_key: int
    order: Literal["round-robin", "key by key", "shuffled"] = "round-robin"
    first_due: float | None = None
    rate: float | None = None  # submits a second, if not as many as possible
    lead: int | None = None  # the most jobs by which the submits may be ahead of the worker

    @property
    def size(self) -> int:
        return self.keys * self.jobs_per_key

    @property
    def steps_per_job(self) -> int:
        return FLEET_STEPS if self.job == "upgrade" else 1

    def due(self, key: int) -> float | None:
        return None if self.first_due is None else self.first_due + key / DUE_PER_SECOND

    def warm_up(self) -> list[Job]:
        """Jobs that show a worker to be ready. Their keys are below 0, and they are not measured."""
        return [Job(self.job, -1 - key, 0) for key in range(WARM_UP_KEYS)]

    def jobs(self) -> list[Job]:
        keys = list(range(self.keys))
        if self.order == "shuffled":
            random.Random(0).shuffle(keys)
        jobs = [Job(self.job, key, n, self.due(key)) for key in keys for n in range(self.jobs_per_key)]
        return jobs if self.order == "key by key" else sorted(jobs, key=lambda job: job.place)
