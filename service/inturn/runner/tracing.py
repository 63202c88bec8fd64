"""OpenTelemetry spans for runs and steps. A suspension, a handover or a cancel is no error."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from inturn.app.context import running_step
from inturn.app.errors import RetryAfter
from inturn.app.secret_values import without_secrets
from inturn.runner.execution import Execution
from inturn.runner.failures import describe
from inturn.runner.failures import trace as traceback_of
from inturn.runner.observer import Observer
from inturn.wire import tracing
from inturn.wire.internal import Suspend
from inturn.wire.submission import INTERNAL, Job
from inturn.wire.times import format_instant

if TYPE_CHECKING:
    from opentelemetry.trace import Span


def observers() -> list[Observer]:
    """What a worker adds to its observers: nothing, unless the program has set up tracing."""
    return [Spans()] if tracing.is_on() else []


class Spans(Observer):
    """A job that goes on from the cache is still inside `run`, so its next span is started and ended by hand."""

    def __init__(self) -> None:
        self._open: dict[Execution, Span] = {}

    @contextmanager
    def run(self, execution: Execution) -> Iterator[None]:
        if _is_housekeeping(execution.job):
            yield
            return
        from opentelemetry.trace import use_span

        with use_span(self._start(execution), record_exception=False, set_status_on_exception=False):
            try:
                yield
            except BaseException as error:
                if execution in self._open:
                    _note(self._open[execution], error)
                raise
            finally:
                self._end(execution, execution.suspension)

    @contextmanager
    def step(self, execution: Execution, name: str, attempt: int) -> Iterator[None]:
        from opentelemetry import trace

        this, current = running_step.get(), trace.get_current_span()
        attempts = [call.attempt for call in execution.calls if this and call.attempt_id == this[0]]
        parent = current if current.is_recording() else self._open.get(execution, current)
        attributes = _attributes(execution.key, execution.job, attempt) | {"inturn.step": name}
        with tracing.tracer().start_as_current_span(
            f"step {name}",
            trace.set_span_in_context(parent),
            attributes=attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield
            except asyncio.CancelledError:
                span.set_attribute("inturn.interrupted", True)
                raise
            except Exception as error:
                _note(span, error)
                raise
            finally:
                if attempts and attempts[0] and attempts[0].interrupted == "timeout":
                    _mark_failed(span, "It timed out.")

    def parked(self, execution: Execution, wait: Suspend) -> None:
        self._end(execution, wait)

    def resumed(self, execution: Execution) -> None:
        if not execution.code_has_stopped:
            self._start(execution)

    def _start(self, execution: Execution) -> "Span":
        from opentelemetry.trace import SpanKind

        job = execution.job
        attributes: dict[str, Any] = _attributes(execution.key, job, execution.attempt) | {
            "inturn.app": execution.app,
            "inturn.due": format_instant(job.due),
            "inturn.resumed": bool(execution.run.records),
        }
        remote = tracing.parent(job.trace)
        kind = SpanKind.INTERNAL if remote is None else SpanKind.CONSUMER
        span = self._open[execution] = tracing.tracer().start_span(f"run {job.name}", remote, kind, attributes)
        return span

    def _end(self, execution: Execution, wait: Suspend | None) -> None:
        if (span := self._open.pop(execution, None)) is None:
            return
        if wait:
            span.set_attributes({"inturn.suspended": wait.state, "inturn.reason": wait.reason})
        elif execution.stop_reason == "timeout":
            _mark_failed(span, "It timed out.")
        elif execution.stop_reason:
            span.set_attribute("inturn.cancelled", True)
        span.end()


def _is_housekeeping(job: Job) -> bool:
    return job.trace is None and job.name.startswith(INTERNAL)


def _attributes(key: str, job: Job, attempt: int) -> dict[str, Any]:
    return {"inturn.key": key, "inturn.job": job.name, "inturn.id": job.id, "inturn.attempt": attempt}


def _note(span: "Span", error: BaseException) -> None:
    if isinstance(error, RetryAfter):
        span.set_attribute("inturn.retry_after_ms", error.millis)
    elif isinstance(error, Exception):
        message = without_secrets(str(error), error)
        span.record_exception(error, {"exception.message": message, "exception.stacktrace": traceback_of(error)})
        _mark_failed(span, describe(error))


def _mark_failed(span: "Span", description: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_status(StatusCode.ERROR, description)
