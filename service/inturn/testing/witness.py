"""Watches a test's jobs run: which steps did, what they raised, and when to pull the plug."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

from inturn.app.context import current
from inturn.app.errors import Interrupted, StepFailed
from inturn.runner.execution import Execution, execution_of
from inturn.wire.submission import Job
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


class Witness:
    def __init__(self, clock: Callable[[], int], kill: Callable[[], None], on_cut: Callable[[str, int], None]) -> None:
        self.steps: list[StepRun] = []
        self.crashes: list[tuple[str, bool]] = []
        """Those still to come: the step, and whether its result is recorded first."""
        self.closed = False
        self._clock = clock
        self._kill = kill
        self._on_cut = on_cut
        self._errors: dict[tuple[str, str], Exception] = {}

    @contextmanager
    def run(self, key: str, job: Job) -> Iterator[None]:
        self._errors.pop((key, job.id), None)
        try:
            yield
        except Exception as error:
            self._errors[key, job.id] = error
            raise
        except asyncio.CancelledError:
            # A cancel that is not the runner's own ends the run without a report.
            if not (self.closed or execution_of(current()).flow.halt) and (task := asyncio.current_task()):
                task.add_done_callback(partial(self._task_done, execution_of(current())))
            raise

    @contextmanager
    def step(self, key: str, job: Job, name: str, attempt: int) -> Iterator[None]:
        run = StepRun(key, job.id, job.name, name, attempt, from_instant(self._clock()))
        self.steps.append(run)
        try:
            yield
        except BaseException as error:
            if not self.closed:
                run.error = error
            raise
        if crash := next((crash for crash in self.crashes if crash[0] == name), None):
            self.crashes.remove(crash)
            if crash[1]:
                self._kill_once_recorded()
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

    def _task_done(self, execution: Execution, _: object) -> None:
        if execution.code_has_stopped:
            self._on_cut(execution.key, execution.run.fence)

    def _kill_once_recorded(self) -> None:
        execution = execution_of(current())
        record = execution.record

        def record_and_die(*args: Any) -> asyncio.Future[None]:
            durable = record(*args)
            # Ahead of the job's own wait for it, so that none of its code runs on.
            durable.add_done_callback(lambda _: self._kill())
            return durable

        vars(execution)["record"] = record_and_die
