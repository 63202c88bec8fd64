"""What a machine needs to know of the worker that owns it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from inturn.wire.submission import Job
from inturn.wire.times import Duration, Moment


@dataclass(frozen=True, slots=True)
class Policy:
    expires: Duration | Moment | None = None
    pause_on_failure: bool = False
    concurrency: int | None = None
    rate: float | None = None
    then: str | None = None
    """A job to submit with each outcome as its argument."""


class WorkerInfo(Protocol):
    id: str
    lease: int
    policies: Mapping[str, Policy]

    def rejection(self, job: Job) -> str | None:
        """Why no worker can run this job. None if this one can, or if another might."""

    @property
    def step_of(self) -> Callable[[str, int], str | None]:
        """By key and fence: the step that a run in this process is in."""

    @property
    def should_publish(self) -> Callable[[str, int], bool]:
        """Whether an outcome with this routing key is worth publishing at this time."""
