"""Putting the API together."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from importlib.metadata import version

from fastapi import FastAPI, Response
from fastapi.routing import APIRoute
from fastapi_offline import FastAPIOffline

from inturn.app.app import App
from inturn.broker.urls import configured_url, parse_urls
from inturn.http import callbacks, campaigns, dead, health, hooks, keys, operations
from inturn.http.access import ApiClient
from inturn.http.asyncapi import asyncapi
from inturn.http.auth import AuthMiddleware
from inturn.http.bodies import json_response
from inturn.http.dashboard import OverviewReader, overview_router, page_router
from inturn.http.direct_route import DirectRoute
from inturn.http.metrics import ApiMetrics
from inturn.http.openapi import complete
from inturn.http.problems import answer_with_problems
from inturn.http.redaction import carries_secret, hide_secrets_from_access_log
from inturn.http.submitting import submit_jobs
from inturn.wire.errors import InturnError
from inturn.wire.times import Duration


def create_api(app: App, url: str | None = None, *, token: str | None = None, timeout: Duration = "10s") -> FastAPI:
    """The app's HTTP API and dashboard, to serve or to mount under any prefix. It connects on first use.

    Args:
        url: The broker's. By default INTURN_URL.
        token: What callers send as their bearer token. By default INTURN_TOKEN.
        timeout: How long to wait for the broker's confirm or a worker's answer, before answering 503.
    """
    token = _checked_token(token)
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
    for part in (callbacks, hooks, keys, dead, campaigns, operations, health, metrics):
        api.include_router(part.router)
    api.include_router(overview_router(overviews))
    api.include_router(page_router)
    _serve_documents(api, app)

    answer_with_problems(api)
    api.add_middleware(DirectRoute, route=submitting)
    api.add_middleware(AuthMiddleware, token=token)
    api.add_middleware(metrics.middleware)
    hide_secrets_from_access_log()
    return api


def _checked_token(given: str | None) -> str:
    token = (given or os.environ.get("INTURN_TOKEN", "")).strip()
    if not token:
        raise InturnError(
            "The API needs a token. Set INTURN_TOKEN, for example to the output of `openssl rand -hex 24`."
        )
    if not (token.isascii() and token.isprintable()):
        raise InturnError("The API's token travels in a header, so it must be printable ASCII.")
    return token


def _serve_documents(api: FastAPI, app: App) -> None:
    @api.get("/asyncapi.json", include_in_schema=False)
    async def asyncapi_document() -> Response:
        return json_response(asyncapi(app))

    from_routes = api.openapi
    api.openapi = cache(lambda: complete(from_routes(), app))  # type: ignore[method-assign]
