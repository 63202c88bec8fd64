"""What a worker serves on its port: probes for an orchestrator, and metrics."""

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from inturn.worker import Worker
from inturn.worker.metrics import WorkerMetrics


def worker_probes(worker: Worker) -> Starlette:
    """Serve it in the worker's event loop, so that `/healthz` answers only while that loop turns."""
    registry = CollectorRegistry()
    registry.register(WorkerMetrics(worker))

    async def healthz(_: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readyz(_: Request) -> Response:
        if worker.status().leaving:
            return JSONResponse({"status": "stopping"}, 503)
        if not worker.ready.is_set():
            return JSONResponse({"status": "not connected to the broker"}, 503)
        return JSONResponse({"status": "ok"})

    async def metrics(_: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return Starlette(routes=[Route("/healthz", healthz), Route("/readyz", readyz), Route("/metrics", metrics)])
