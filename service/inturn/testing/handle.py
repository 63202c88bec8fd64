from datetime import datetime
from typing import Any, Generic

from inturn.app.job_calls import R_co
from inturn.client.handle import JobHandle
from inturn.testing.harness import Harness
from inturn.wire.control import CancelGuard
from inturn.wire.ended import ResultTimeout
from inturn.wire.status import JobState, JobStatus, Outcome
from inturn.wire.times import Duration, format_duration, to_millis

# Of virtual time. Without a limit, a stuck job in an app with a schedule would be waited for without end.
LONGEST_WAIT = "31d"


class TestJob(Generic[R_co]):
    """A job in a `TestApp`."""

    __test__ = False

    def __init__(self, harness: Harness, handle: JobHandle[R_co]) -> None:
        self._harness = harness
        self._handle = handle
        self.key = handle.key
        self.id = handle.id

    def __repr__(self) -> str:
        return f"TestJob(key={self.key!r}, id={self.id!r})"

    @property
    def steps(self) -> list[str]:
        """The name of each step that has run, once for each attempt."""
        return [run.step for run in self._harness.recorder.steps if (run.key, run.id) == (self.key, self.id)]

    @property
    def state(self) -> JobState:
        return self.status().state

    def status(self) -> JobStatus:
        return self._harness.wait(self._handle.status(history=True), to_millis(LONGEST_WAIT) / 1000).result()

    def cancel(
        self, *, force: bool = False, only_if: CancelGuard | None = None, started: datetime | None = None
    ) -> JobStatus:
        cancelling = self._handle.cancel(force=force, only_if=only_if, started=started)
        return self._harness.wait(cancelling, to_millis(LONGEST_WAIT) / 1000).result()

    def signal(self, name: str, value: Any = None, *, number: int | None = None) -> JobStatus:
        sending = self._handle.signal(name, value, number=number)
        return self._harness.wait(sending, to_millis(LONGEST_WAIT) / 1000).result()

    def outcome(self, timeout: Duration = LONGEST_WAIT) -> Outcome:
        """Move the clock on until the job has ended, however it does."""
        millis = to_millis(timeout)
        waiting = self._harness.wait(self._handle.outcome(), millis / 1000)
        if waiting.cancelled():
            status = self.status()
            why = f": {status.reason}" if status.reason else ""
            raise ResultTimeout(
                f'Job "{status.job}" of key "{self.key}" is still {status.state} after {format_duration(millis)} '
                f"of virtual time{why}."
            )
        return waiting.result()

    def result(self, timeout: Duration = LONGEST_WAIT) -> R_co:
        """What the job returns. If an exception of its own code failed it, that very exception is raised."""
        outcome = self.outcome(timeout)
        if outcome.state == "failed" and (error := self._harness.recorder.error_of(self.key, self.id)) is not None:
            raise error
        return self._handle.result_of(outcome)
