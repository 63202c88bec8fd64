"""What a caller gets for a job's outcome: its result, or an error that says why there is none."""

from collections.abc import Callable
from typing import Any

from inturn.wire.errors import InturnError
from inturn.wire.status import Outcome


class ResultTimeout(InturnError, TimeoutError):
    """The job has not ended yet. It goes on."""


class JobEnded(InturnError):
    """A job ended, but there is no result to give."""

    def __init__(self, outcome: Outcome) -> None:
        ending = "was cancelled" if outcome.state == "cancelled" else outcome.state
        detail = (
            ", but its details are no longer kept."
            if outcome.forgotten
            else f": {outcome.error}"
            if outcome.error
            else "."
        )
        super().__init__(f'Job "{outcome.id}" of key "{outcome.key}" {ending}{detail}')
        self.outcome = outcome
        self.error = outcome.error


class JobFailed(JobEnded):
    pass


class JobExpired(JobFailed):
    """It never started, because it would have been too late."""


class JobCancelled(JobEnded):
    pass


class ResultForgotten(JobEnded):
    """It succeeded, but too many others have since for its result to be kept."""


_ERRORS: dict[str, type[JobEnded]] = {"failed": JobFailed, "cancelled": JobCancelled, "expired": JobExpired}


def result_of(outcome: Outcome, read: Callable[[Any], Any] | None = None) -> Any:
    if outcome.state != "succeeded":
        raise _ERRORS[outcome.state](outcome)
    if outcome.forgotten:
        raise ResultForgotten(outcome)
    return read(outcome.result) if read else outcome.result
