"""For each job name with a concurrency or a rate: who holds a permit, and who waits for one."""

from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field

from inturn.machine.state.changes import Part, journaled
from inturn.wire.journal import Change


@dataclass(slots=True)
class Limiter:
    concurrency: int | None = None
    rate: float | None = None
    next_grant: float = 0
    # Both map a token to the key that asked with it.
    holders: dict[str, str] = field(default_factory=dict)
    waiting: OrderedDict[str, str] = field(default_factory=OrderedDict)


class Limiters(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.by_job: dict[str, Limiter] = {}

    @journaled("limit")
    def configure(self, job: str, concurrency: int | None, rate: float | None, next_grant: float) -> None:
        limiter = self.by_job.setdefault(job, Limiter())
        limiter.concurrency, limiter.rate, limiter.next_grant = concurrency, rate, next_grant

    @journaled("line_up")
    def enqueue(self, job: str, token: str, key: str) -> None:
        self.by_job[job].waiting[token] = key

    @journaled("grant")
    def grant(self, job: str, token: str, key: str) -> None:
        limiter = self.by_job[job]
        limiter.waiting.pop(token, None)
        limiter.holders[token] = key

    @journaled("release")
    def release(self, job: str, token: str) -> None:
        limiter = self.by_job[job]
        limiter.holders.pop(token, None)
        limiter.waiting.pop(token, None)

    def snapshot(self) -> Iterator[Change]:
        changes: list[Change] = []
        for job, limiter in self.by_job.items():
            changes.append(("limit", job, limiter.concurrency, limiter.rate, limiter.next_grant))
            changes += [("grant", job, *item) for item in limiter.holders.items()]
            changes += [("line_up", job, *item) for item in limiter.waiting.items()]
        return iter(changes)
