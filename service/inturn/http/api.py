"""Putting the API together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, FastAPI, Response
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline
from pydantic_core import to_json

from inturn.app.app import App
from inturn.broker.urls import configured_url, parse_urls
from inturn.http import callbacks, caller, campaigns, dead, health, history, hooks, keys, operations
from inturn.http.access import ApiClient
from inturn.http.asyncapi import asyncapi
from inturn.http.auth import AuthMiddleware
from inturn.http.dashboard import OverviewReader, overview_router, page_router
from inturn.http.direct_route import DirectRoute
from inturn.http.metrics import ApiMetrics
from inturn.http.openapi import complete
from inturn.http.problems import answer_with_problems
from inturn.http.redaction import carries_secret, hide_secrets_from_access_log
from inturn.http.routing import refuse_unguarded
from inturn.http.submitting import submit_jobs
from inturn.http.tokens import Tokens
from inturn.wire.envelope import JSON
from inturn.wire.times import Duration


def create_api(
    app: App,
    url: str | None = None,
    *,
    token: str | None = None,
    tokens_file: str | Path | None = None,
    timeout: Duration = "10s",
) -> FastAPI:
    """The app's HTTP API and dashboard, to serve or to mount under any prefix. It connects on first use.

    Args:
        url: The broker's. By default INTURN_URL.
        token: A bearer token that may do everything. By default INTURN_TOKEN.
        tokens_file: Named tokens and their rights. By default INTURN_TOKENS_FILE.
        timeout: How long to wait for the broker's confirm or a worker's answer, before answering 503.
    """
    tokens = Tokens(token, tokens_file)
    parse_urls(configured_url(url))
    app.check()
    for verifier in filter(None, (hook.verify for hook in app.hooks.values())):
        verifier.check()
    client = ApiClient(app.name, url, timeout=timeout)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await client.close()

    api = FastAPIOffline(
        title=f"{app.name} API",
        version=version("inturn"),
        redoc_url=None,
        static_url="/docs/static",
        # Otherwise the page sends the document's address to an online validator.
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        redirect_slashes=False,
        lifespan=lifespan,
        dependencies=[Depends(refuse_unguarded)],
        telemetry={"exclude": carries_secret},
    )
    api.state.app, api.state.client = app, client
    api.state.hook_secrets = {name: hook.url_secrets() for name, hook in app.hooks.items()}
    overviews = OverviewReader(app, client)
    metrics = ApiMetrics(app.name, overviews)

    submitting = APIRoute(
        "/v1/jobs", submit_jobs, methods=["POST"], status_code=202, tags=["Jobs and keys"], operation_id="submit_jobs"
    )
    api.router.routes.append(submitting)
    for part in (caller, callbacks, hooks, keys, history, dead, campaigns, operations, health, metrics):
        api.include_router(part.router)
    api.include_router(overview_router(overviews))
    api.include_router(page_router)
    _serve_documents(api, app)

    answer_with_problems(api)
    api.add_middleware(DirectRoute, route=submitting)
    api.add_middleware(AuthMiddleware, tokens=tokens)
    api.add_middleware(metrics.middleware)
    hide_secrets_from_access_log()
    return api


def _serve_documents(api: FastAPI, app: App) -> None:
    written = cache(lambda: to_json(asyncapi(app), inf_nan_mode="null"))

    @api.get("/asyncapi.json", include_in_schema=False)
    async def asyncapi_document() -> Response:
        return Response(written(), media_type=JSON)

    from_routes = api.openapi
    api.openapi = cache(lambda: complete(from_routes(), app))  # type: ignore[method-assign]
