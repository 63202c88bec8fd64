"""Watches a test's jobs run: which steps did, what they raised, and when to kill the worker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from inturn.app.context import running_step
from inturn.app.errors import Interrupted, StepFailed
from inturn.runner import Execution, Observer
from inturn.wire.internal import Finish, Suspend
from inturn.wire.times import from_instant


@dataclass(slots=True)
class StepRun:
    """One attempt at a step. An answer from the step's record is none."""

    key: str
    id: str
    job: str
    step: str
    attempt: int
    at: datetime
    error: BaseException | None = None


class PlannedCrash(NamedTuple):
    step: str
    once_recorded: bool


class StepRecorder(Observer):
    def __init__(
        self, clock: Callable[[], int], kill: Callable[[], None], on_unreported_end: Callable[[str, int], None]
    ) -> None:
        self.steps: list[StepRun] = []
        self.crashes: list[PlannedCrash] = []
        """The crashes that are still to come."""
        self.closed = False
        self._clock = clock
        self._kill = kill
        self._on_unreported_end = on_unreported_end
        self._errors: dict[tuple[str, str], Exception] = {}

    @contextmanager
    def run(self, execution: Execution) -> Iterator[None]:
        key, job = execution.key, execution.job
        self._errors.pop((key, job.id), None)
        try:
            yield
        except Exception as error:
            self._errors[key, job.id] = error
            raise

    @contextmanager
    def step(self, execution: Execution, name: str, attempt: int) -> Iterator[None]:
        key, job = execution.key, execution.job
        run = StepRun(key, job.id, job.name, name, attempt, from_instant(self._clock()))
        self.steps.append(run)
        try:
            yield
        except BaseException as error:
            if not self.closed:
                run.error = error
            raise
        if crash := next((crash for crash in self.crashes if crash.step == name), None):
            self.crashes.remove(crash)
            if crash.once_recorded:
                self._kill_once_recorded(execution)
            else:
                self._kill()

    def error_of(self, key: str, job_id: str) -> Exception | None:
        """What the user's code raised to fail this job, if it did."""
        error = self._errors.get((key, job_id))
        if isinstance(error, Interrupted):
            return None
        if not isinstance(error, StepFailed):
            return error
        runs = (run for run in self.steps if (run.key, run.id, run.step) == (key, job_id, error.step))
        raised = [run.error for run in runs if run.error is not None]
        # A step that timed out saw only a cancel.
        return raised[-1] if raised and isinstance(raised[-1], Exception) else None

    def ended(self, execution: Execution, ending: Finish | Suspend | None) -> None:
        # A cancel that is not the runner's own ends the run without a report.
        if ending is None and not self.closed:
            execution.shared.loop.call_soon(self._on_unreported_end, execution.key, execution.fence)

    def _kill_once_recorded(self, execution: Execution) -> None:
        """In place of telling the job, so that none of its code runs on."""
        step = running_step.get()
        (call,) = (call for call in execution.calls if step and call.attempt_id == step[0])
        vars(call)["on_durable"] = self._kill
