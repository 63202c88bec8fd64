"""The W3C `traceparent` that travels with a job, and the spans of whoever sends one."""

import re
import sys
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import TYPE_CHECKING

from inturn.wire.envelope import TRACE_HEADER

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.trace import Tracer

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")
_NO_SPAN = nullcontext()

_incoming: ContextVar[str | None] = ContextVar("inturn_traceparent", default=None)


def is_on() -> bool:
    """Whether the program has set up a tracer provider. If it never imported OpenTelemetry, neither does inturn."""
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(
        trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
    )


@cache
def tracer() -> "Tracer":
    from opentelemetry import trace

    return trace.get_tracer("inturn")


def parent(traceparent: str | None) -> "Context":
    """The context that a header names. With none, or one that cannot be read, a span in it begins a new trace."""
    from opentelemetry.context import Context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    return TraceContextTextMapPropagator().extract({TRACE_HEADER: traceparent or ""}, Context())


def carry_on(traceparent: str | None) -> None:
    """Put what this task sends into its caller's trace, even if this process records no spans."""
    _incoming.set(traceparent if traceparent and _TRACEPARENT.fullmatch(traceparent) else None)


def headers() -> dict[str, str]:
    """The headers that put a message into the current trace."""
    if is_on():
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        carrier: dict[str, str] = {}
        TraceContextTextMapPropagator().inject(carrier)
        if carrier:
            return {TRACE_HEADER: carrier[TRACE_HEADER]}
    incoming = _incoming.get()
    return {TRACE_HEADER: incoming} if incoming else {}


def sending(operation: str, app: str) -> AbstractContextManager[object]:
    """A span around sending something, which gives a job's trace its root if the sender has none."""
    if not is_on():
        return _NO_SPAN
    from opentelemetry import trace

    in_span = trace.get_current_span().get_span_context().is_valid
    return tracer().start_as_current_span(
        f"{operation} {app}",
        None if in_span else parent(_incoming.get()),
        trace.SpanKind.PRODUCER,
        {"messaging.system": "rabbitmq", "inturn.app": app},
    )
