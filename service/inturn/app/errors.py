"""What a job's code raises, and what is raised in it."""

import asyncio

from inturn.wire.errors import InturnError
from inturn.wire.times import Duration, to_millis


class Fail(InturnError):
    """Raise it to fail for good, with no more attempts."""


class RetryAfter(InturnError):
    """Raise it to be tried again after a while, without spending an attempt."""

    def __init__(self, delay: Duration, message: str = "") -> None:
        super().__init__(message or f"asked to be retried after {delay}")
        self.millis = to_millis(delay)


class StepFailed(Fail):
    """A step is out of attempts. It carries text, not the exception, so that it is the same after a restart."""

    def __init__(self, step: str, error: str, attempts: int, traceback: str | None = None) -> None:
        tries = f" after {attempts} attempts" if attempts > 1 else ""
        # Not super(): it may also be one of the app's own kinds of Fail, which take other arguments.
        Exception.__init__(self, f'Step "{step}" failed{tries}: {error}')
        self.step = step
        self.error = error
        self.attempts = attempts
        self.traceback = traceback


class Interrupted(StepFailed):
    """An at-most-once step began, but its worker vanished. Whether it took effect is unknown."""


class Diverged(InturnError):
    """A replay did not make the calls that its history has. Only `TestApp` raises it; a worker holds the job."""


class Cancelled(asyncio.CancelledError):
    """Raised in a job that is cancelled or out of time. `except Exception` does not catch it."""
