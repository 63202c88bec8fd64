"""What a machine needs to know of the worker that owns it."""

from collections.abc import Callable
from typing import Protocol

from inturn.machine.roster import Roster
from inturn.wire.internal import Activity
from inturn.wire.submission import Job


class WorkerInfo(Protocol):
    id: str
    lease: int
    roster: Roster
    keeps_history: bool

    def rejection(self, job: Job) -> str | None:
        """Why this worker could not run it: its name or its arguments."""

    @property
    def activity_of(self) -> Callable[[str, int], Activity | None]:
        """By key and fence: what a run of this worker is doing."""
