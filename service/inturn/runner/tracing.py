"""OpenTelemetry spans for runs and steps. A suspension, a handover or a cancel is no error."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from inturn.app.context import current, running_step
from inturn.app.errors import RetryAfter
from inturn.runner.execution import execution_of
from inturn.runner.failures import describe
from inturn.runner.observer import Observer
from inturn.wire import tracing
from inturn.wire.submission import INTERNAL, Job
from inturn.wire.times import format_instant

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Span


def observers() -> list[Observer]:
    """What a worker adds to its observers: nothing, unless the program has set up tracing."""
    return [Spans()] if tracing.is_on() else []


class Spans:
    @contextmanager
    def run(self, key: str, job: Job) -> Iterator[None]:
        if _is_housekeeping(job):
            yield
            return
        execution = execution_of(current())
        attributes = _attributes(key, job, execution.attempt) | {
            "inturn.app": execution.app,
            "inturn.due": format_instant(job.due),
            "inturn.resumed": bool(execution.run.records),
        }
        with _span(f"run {job.name}", attributes, tracing.parent(job.trace)) as span:
            try:
                yield
            finally:
                if halt := execution.flow.halt:
                    span.set_attributes({"inturn.suspended": halt.state, "inturn.reason": halt.reason})
                elif execution.stopping == "timeout":
                    _mark_failed(span, "It timed out.")
                elif execution.stopping:
                    span.set_attribute("inturn.cancelled", True)

    @contextmanager
    def step(self, key: str, job: Job, name: str, attempt: int) -> Iterator[None]:
        if _is_housekeeping(job):
            yield
            return
        this = running_step.get()
        calls = [call for call in execution_of(current()).flow.calls if this and call.name == this[0]]
        with _span(f"step {name}", _attributes(key, job, attempt) | {"inturn.step": name}) as span:
            try:
                yield
            except asyncio.CancelledError:
                span.set_attribute("inturn.interrupted", True)
                raise
            finally:
                if calls and calls[0].interrupted == "timeout":
                    _mark_failed(span, "It timed out.")


def _is_housekeeping(job: Job) -> bool:
    return job.trace is None and job.name.startswith(INTERNAL)


def _attributes(key: str, job: Job, attempt: int) -> dict[str, Any]:
    return {"inturn.key": key, "inturn.job": job.name, "inturn.id": job.id, "inturn.attempt": attempt}


@contextmanager
def _span(name: str, attributes: dict[str, Any], remote: "Context | None" = None) -> Iterator["Span"]:
    from opentelemetry.trace import SpanKind

    kind = SpanKind.INTERNAL if remote is None else SpanKind.CONSUMER
    with tracing.tracer().start_as_current_span(
        name, remote, kind, attributes, record_exception=False, set_status_on_exception=False
    ) as span:
        try:
            yield span
        except RetryAfter as asked:
            span.set_attribute("inturn.retry_after_ms", asked.millis)
            raise
        except Exception as error:
            span.record_exception(error)
            _mark_failed(span, describe(error))
            raise


def _mark_failed(span: "Span", description: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_status(StatusCode.ERROR, description)
