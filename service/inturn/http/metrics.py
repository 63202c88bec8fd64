"""The API's Prometheus metrics: its own requests, and what only an outsider can tell of the app."""

from functools import cache
from time import perf_counter

from fastapi import APIRouter, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import Counter
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from inturn.http.dashboard import Overview, OverviewReader

_BUCKET_SECONDS = (0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"}


class ApiMetrics:
    """Include `router`, and add `middleware` to the API."""

    def __init__(self, app: str, overviews: OverviewReader) -> None:
        self._app = app
        self._overviews = overviews
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ["app", "method", "route"]
        self._requests = Counter("inturn_http_requests", "Requests answered.", [*labels, "status"], registry=registry)
        self._durations = Histogram(
            "inturn_http_request_duration_seconds",
            "Time to answer, with any wait that was asked for.",
            labels,
            buckets=_BUCKET_SECONDS,
            registry=registry,
        )
        self._series = cache(self._find_series)
        self.router = APIRouter(include_in_schema=False)
        self.router.add_api_route("/metrics", self._scrape)

    def middleware(self, app: ASGIApp) -> ASGIApp:
        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                return await app(scope, receive, send)
            began, status, outer_route = perf_counter(), 500, scope.get("route")

            async def send_noting_status(message: Message) -> None:
                nonlocal status
                status = message.get("status", status)
                await send(message)

            try:
                await app(scope, receive, send_noting_status)
            finally:
                # The template, never the path: that has keys and secrets in it.
                route = scope.get("route")
                template = "(none)" if route is outer_route else getattr(route, "path", "(none)")
                method = scope["method"] if scope["method"] in _METHODS else "(other)"
                requests, durations = self._series(method, template, status)
                requests.inc()
                durations.observe(perf_counter() - began)

        return counted

    def _find_series(self, method: str, route: str, status: int) -> tuple[Counter, Histogram]:
        return self._requests.labels(self._app, method, route, status), self._durations.labels(self._app, method, route)

    async def _scrape(self) -> Response:
        of_app = _gauges(await self._overviews.read())
        return Response(generate_latest(of_app) + generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)


def _gauges(overview: Overview) -> CollectorRegistry:
    """What is not known is left out, rather than shown as zero."""
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, value: float) -> None:
        Gauge(f"inturn_{name}", meaning, ["app"], registry=registry).labels(overview.app).set(value)

    gauge("broker_up", "1 while the API can use the broker.", overview.broker_problem is None)
    if overview.broker_problem is None:
        gauge("workers", "Workers that answered a roll call.", len(overview.workers))
        unowned = overview.partition_count - len(overview.partitions)
        gauge("partitions_unowned", "Partitions for which no owner answered.", unowned)
    if overview.declared:
        gauge("jobs_unread", "Jobs that no partition has read yet.", overview.unread)
        gauge("dead_letters", "Messages in the dead letter queue.", overview.dead)
    return registry
