from collections.abc import Sequence
from dataclasses import dataclass

from inturn.app.jobs import checked_count
from inturn.wire.tags import checked_tag
from inturn.wire.times import Duration, to_seconds
from inturn.worker.memory import memory_budget

SHORTEST_LEASE_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Settings:
    concurrency: int = 10_000
    """The most runs at once, and the most threads for plain `def` steps."""
    lease: Duration = "30s"
    """How long a vanished worker's running keys stay held. A broker outage of half of it interrupts nothing."""
    grace: Duration = "25s"
    """How long running steps get to finish at shutdown."""
    max_waiting: int = 10_000
    """The most waiting jobs that stay in memory. The others are replayed when their wait is over."""

    memory: int | str | None = None
    """The budget for the jobs that it holds, such as "1GB". By default half of the container's or machine's memory."""
    tags: Sequence[str] = ()
    """It runs the jobs whose `on` is one of these, besides those with no `on`. "*" stands for every tag."""

    def __post_init__(self) -> None:
        if isinstance(self.tags, str):
            raise TypeError(f"tags takes a list, such as tags=[{self.tags!r}].")
        for tag in self.tags:
            checked_tag(tag)
        memory_budget(self.memory)
        checked_count(self.concurrency, "concurrency")
        if type(self.max_waiting) is not int or self.max_waiting < 0:
            raise ValueError(f"max_waiting must be a whole number of 0 or more, not {self.max_waiting!r}.")
        to_seconds(self.grace)
        if to_seconds(self.lease) < SHORTEST_LEASE_SECONDS:
            raise ValueError("The lease must be at least 1s.")
