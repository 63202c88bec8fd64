import asyncio
import subprocess
import sys

import httpx
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

from inturn import Context, Fail, JobFailed, Retry, RetryAfter
from inturn.wire import tracing
from tests.support.signals import PATIENCE, reaches

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
TRACEPARENT = f"00-{TRACE_ID}-00f067aa0ba902b7-01"


@pytest.fixture
def spans(monkeypatch):
    """`spans(key)` gives the finished spans of a key, or all. A real provider can be set only once a process."""
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    tracing.tracer.cache_clear()
    yield lambda key=None: [s for s in exporter.get_finished_spans() if key in (None, s.attributes.get("inturn.key"))]
    tracing.tracer.cache_clear()


def named(spans, name):
    return [span for span in spans if span.name == name]


async def test_one_trace_leads_from_the_submitter_through_a_delay_steps_and_a_callback(spans, app, workers, client):
    @app.step
    async def ask():
        with trace.get_tracer("user").start_as_current_span("vendor call"):
            pass

    @app.step
    def store():
        with trace.get_tracer("user").start_as_current_span("insert"):
            pass

    @app.job
    async def report(ctx: Context):
        ticket = await ctx.expect("vendor", serial="A17")
        await ask()
        await ticket
        await store()

    first = await workers.start(app)
    with trace.get_tracer("user").start_as_current_span("request") as request:
        job = await client.submit("report", key="sw-17", delay="1200ms")
    await reaches(job, "waiting")
    await workers.stop(first)
    await workers.start(app)
    await client.deliver("vendor", "A17", b"{}")
    await job.result()

    names = {span.context.span_id: span.name for span in spans()}
    ours = [span for span in spans() if span.context.trace_id == request.get_span_context().trace_id]
    submit = f"submit {app.name}"
    assert [(span.name, span.parent and names[span.parent.span_id]) for span in ours] == [
        (submit, "request"),
        ("request", None),
        ("vendor call", "step ask"),
        ("step ask", "run report"),
        ("run report", submit),
        ("insert", "step store"),
        ("step store", "run report"),
        ("run report", submit),
    ]
    assert len(named(spans(), f"deliver {app.name}")) == 1
    suspended, resumed = named(ours, "run report")
    assert 'waiting for the callback "vendor/A17"' in suspended.attributes["inturn.reason"]
    assert resumed.attributes["inturn.resumed"]
    assert {span.status.status_code for span in ours} == {StatusCode.UNSET}


async def test_failures_and_timeouts_are_errors_but_cancels_and_asked_for_retries_are_not(
    spans, app, workers, client, trail
):
    attempts = iter([RetryAfter("1ms"), OSError("no route"), None])

    @app.step(retry=Retry(attempts=2, backoff="1ms"), timeout="200ms")
    async def flash():
        if error := next(attempts):
            raise error
        await asyncio.Event().wait()

    @app.step
    async def hang():
        trail.add("hanging")
        await asyncio.Event().wait()

    @app.job
    async def upgrade(ctx: Context):
        await (flash() if ctx.key == "fails" else hang())

    await workers.start(app)
    with pytest.raises(JobFailed):
        await (await client.submit("upgrade", key="fails")).result()
    job = await client.submit("upgrade", key="cancelled")
    await trail.has("hanging")
    await job.cancel()
    await reaches(job, "cancelled")

    steps = named(spans("fails"), "step flash")
    assert [step.status.description for step in steps] == [None, "OSError: no route", "It timed out."]
    assert spans("fails")[-1].status.status_code == StatusCode.ERROR
    assert len({span.context.trace_id for span in spans("fails")}) == 1
    assert [span.status.status_code for span in spans("cancelled")] == [StatusCode.UNSET] * 2


async def test_a_plain_publisher_joins_by_header_and_a_bad_header_does_no_harm(spans, app, workers, client, management):
    @app.job
    async def ping():
        pass

    await workers.start(app)
    for key, header in (("good", TRACEPARENT), ("bad", "nonsense")):
        body, headers = '{"job": "ping", "id": "1"}', {"traceparent": header}
        await asyncio.to_thread(management.publish, app.names.jobs, key, body, headers=headers)
        await client.job(key, "1").result()

    assert [f"{span.context.trace_id:032x}" for span in spans("good")] == [TRACE_ID]
    assert [span.parent for span in spans("bad")] == [None]


async def test_a_job_sent_over_http_stays_in_its_callers_trace_when_it_is_retried(
    spans, app, workers, client, serve_api, token
):
    @app.job
    async def upgrade():
        raise Fail("no space")

    await workers.start(app)
    headers = {"Authorization": f"Bearer {token}", "traceparent": TRACEPARENT}
    async with httpx.AsyncClient(base_url=await serve_api(app), trust_env=False, timeout=PATIENCE) as http:
        await http.post("/v1/jobs", json={"job": "upgrade", "key": "sw-17", "id": "1"}, headers=headers)
    await reaches(client.job("sw-17", "1"), "failed")
    await (await client.retry("sw-17", "1")).outcome()

    assert [f"{span.context.trace_id:032x}" for span in spans("sw-17")] == [TRACE_ID] * 2


def test_inturn_works_without_opentelemetry():
    code = (
        "import sys; sys.modules['opentelemetry'] = None\n"
        "import inturn.worker, inturn.client\n"
        "from inturn.runner.tracing import observers\n"
        "from inturn.wire import tracing\n"
        "with tracing.sending('submit', 'fleet'): print(observers(), tracing.headers())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[] {}\n"
